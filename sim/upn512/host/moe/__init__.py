"""Dispatch, combine and the mixture-of-experts layer. docs/collectives.md describes them."""

from .routing import Routing

__all__ = ["Routing"]
