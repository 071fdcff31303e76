"""Groups of options that `upn run` and the benchmarks share, and the library objects that they describe."""
