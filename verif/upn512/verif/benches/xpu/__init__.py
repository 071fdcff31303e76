"""The xPU with its driver, under back-pressure on every AXI channel, against golden xPUs."""

from . import accesses, collectives, errors, transfers
from .bench import BENCH

__all__ = ["BENCH", "accesses", "collectives", "errors", "transfers"]
