"""What `upn run` and the benchmarks of collectives share: options, and how a run is reported."""
