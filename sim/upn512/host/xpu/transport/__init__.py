"""Reliable, exactly-once transfers between xPUs. docs/transport.md gives the rules."""

from .landing import OnSegment
from .transfer import FlowKey, Transfer, Unreachable
from .transfers import Transfers
from .transport import Transport

__all__ = ["FlowKey", "OnSegment", "Transfer", "Transfers", "Transport", "Unreachable"]
