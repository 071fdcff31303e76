"""The reduction engine."""

from .engine import Engine

__all__ = ["Engine"]
