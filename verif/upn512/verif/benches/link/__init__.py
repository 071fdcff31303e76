"""Tests of the MAC, link layer retry and credits."""

from . import credits, faults, line, packing, pause, retry, traffic
from .environment import BENCH

__all__ = ["BENCH", "credits", "faults", "line", "packing", "pause", "retry", "traffic"]
