"""Reliable, exactly-once transfers between xPUs. docs/transport.md gives the rules."""

from .transfer import Transfer, Unreachable
from .transport import Transport

__all__ = ["Transfer", "Transport", "Unreachable"]
