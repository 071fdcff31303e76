"""Tests of the whole switch."""

from . import forwarding, line_rate, pause, ram_errors, reduction, robustness, scheduling, smoke
from .environment import BENCH, SwitchEnv

__all__ = [
    "BENCH",
    "SwitchEnv",
    "forwarding",
    "line_rate",
    "pause",
    "ram_errors",
    "reduction",
    "robustness",
    "scheduling",
    "smoke",
]
