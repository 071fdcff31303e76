"""One package for each design under test. Each has a `BENCH`, on which importing it registers its tests."""

BENCHES = ("switch", "parser", "crossbar", "contribution", "alu", "engine")
