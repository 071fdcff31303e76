"""What a mixture-of-experts layer is: its routing, its tokens and its right result."""

from .routing import Routing

__all__ = ["Routing"]
