"""The switch, in Amaranth."""

from .switch import Switch

__all__ = ["Switch"]
