"""The link layer: MAC, link layer retry and credits."""

from .layouts import EVENTS_LAYOUT, SETTINGS_LAYOUT, STATUS_LAYOUT, free_layout

__all__ = ["EVENTS_LAYOUT", "SETTINGS_LAYOUT", "STATUS_LAYOUT", "free_layout"]
