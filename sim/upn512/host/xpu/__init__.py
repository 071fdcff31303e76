"""One xPU in Python. It knows its memory, its own links, the frames that reach it, and the manager's word."""

from .xpu import Xpu

__all__ = ["Xpu"]
