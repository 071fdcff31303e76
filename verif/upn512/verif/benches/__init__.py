"""One package for each design under test. Each has a `BENCH`, on which importing it registers its tests."""

BENCHES = ("parser", "crossbar", "contribution")
