"""Benchmarks, sweeps and plots."""
