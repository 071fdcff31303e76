"""The xPU under back-pressure on every AXI channel: alone, and with its driver among golden xPUs."""

from . import bare  # First, since they give a mutant's verdict soonest.

# isort: split
from . import accesses, collectives, errors, transfers
from .bench import BENCH

__all__ = ["BENCH", "accesses", "bare", "collectives", "errors", "transfers"]
