"""Tests of the whole switch."""

from . import forwarding, line_rate, pause, ram_errors, reduction, robustness, scheduling, smoke, tiers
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
    "tiers",
]
