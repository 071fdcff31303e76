"""Reliable, exactly-once transfers between xPUs. docs/transport.md gives the rules."""

from .endpoint import Transport
from .flow import Transfer, Unreachable
from .landing import KEY_BITS

__all__ = ["KEY_BITS", "Transfer", "Transport", "Unreachable"]
