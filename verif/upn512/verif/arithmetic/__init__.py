"""The `arithmetic` suite: the ALU's Verilog against the exact arithmetic and the golden model."""

from .suite import names, run

__all__ = ["names", "run"]
