"""Tests of the whole switch."""

from . import forwarding, reduction, robustness, scheduling, smoke
from .environment import BENCH, SwitchEnv

__all__ = ["BENCH", "SwitchEnv", "forwarding", "reduction", "robustness", "scheduling", "smoke"]
