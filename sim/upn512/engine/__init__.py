"""The engines that run a fabric: the Verilated RTL, or the timed golden model."""

from .factory import open_fabric

__all__ = ["open_fabric"]
