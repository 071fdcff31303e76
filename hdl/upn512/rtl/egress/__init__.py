"""Traffic classes before a link."""

from .egress import Egress

__all__ = ["Egress"]
