"""Tests of the MAC, link layer retry and credits."""

from . import retry, traffic
from .environment import BENCH

__all__ = ["BENCH", "retry", "traffic"]
