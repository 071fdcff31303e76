"""The crossbar of a switch with `tile_ports`."""

from .crossbar import TiledCrossbar

__all__ = ["TiledCrossbar"]
