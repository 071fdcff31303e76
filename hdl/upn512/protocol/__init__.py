"""Configuration, opcodes, registers and frame layouts, in plain Python."""

from .config import SwitchConfig
from .errors import InputError, RunError
from .operands import DType, Op
from .presets import PRESETS, Preset, find_preset

__all__ = ["PRESETS", "DType", "InputError", "Op", "Preset", "RunError", "SwitchConfig", "find_preset"]
