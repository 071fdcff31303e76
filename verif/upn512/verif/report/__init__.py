"""What a run found, as text, JUnit XML and a web page."""
