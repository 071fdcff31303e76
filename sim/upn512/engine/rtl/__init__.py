"""The `rtl` engine: the exported Verilog under Verilator, clocked by a loop in C++."""

from .engine import RtlEngine

__all__ = ["RtlEngine"]
