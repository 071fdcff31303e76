"""The switch, in Amaranth."""
