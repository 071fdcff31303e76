"""Configuration, opcodes, registers and frame layouts, in plain Python."""

from .config import SwitchConfig
from .errors import InputError, RunError
from .operands import DType, Op

__all__ = ["DType", "InputError", "Op", "RunError", "SwitchConfig"]
