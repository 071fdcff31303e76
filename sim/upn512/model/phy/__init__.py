"""The golden model of the physical layer, written from the rules of docs/phy.md."""

from .line import LineReceiver, LineSender

__all__ = ["LineReceiver", "LineSender"]
