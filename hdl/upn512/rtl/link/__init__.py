"""The link layer: MAC, link layer retry and credits."""

from .layouts import EVENTS_LAYOUT, SETTINGS_LAYOUT, STATUS_LAYOUT, free_layout
from .link import Link
from .stream_link import StreamLink

__all__ = ["EVENTS_LAYOUT", "SETTINGS_LAYOUT", "STATUS_LAYOUT", "Link", "StreamLink", "free_layout"]
