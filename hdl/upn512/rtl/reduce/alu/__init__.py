"""The exact arithmetic of a reduction engine. docs/arithmetic.md describes it."""

from .alu import Alu

__all__ = ["Alu"]
