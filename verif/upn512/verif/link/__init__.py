"""Benches for the link block, and the regression suite `link`: long random runs with faults."""

from .soak import names, run

__all__ = ["names", "run"]
