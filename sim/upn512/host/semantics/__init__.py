"""Memory, message and tensor semantics, on top of the transport."""

from .device import Device, Stream
from .messages import Message
from .target import Signal

__all__ = ["Device", "Message", "Signal", "Stream"]
