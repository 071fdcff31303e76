"""The xPU's end of the network: loads and stores, DMA, collectives and the transport."""

from .xpu import Xpu

__all__ = ["Xpu"]
