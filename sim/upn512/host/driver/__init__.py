"""The driver of an xPU in RTL. It sees that xPU's registers and memory, and the manager's messages."""

from .driver import Driver

__all__ = ["Driver"]
