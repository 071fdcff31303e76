"""Memory, message and tensor semantics, on top of the transport."""

from .semantics import Semantics

__all__ = ["Semantics"]
