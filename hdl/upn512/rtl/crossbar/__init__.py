"""Schedulers and the data path between ports."""

from upn512.protocol import SwitchConfig

from .crossbar import Crossbar
from .interface import Geometry, PathSink, Sink, Source
from .starvation_guard import STARVATION_LIMIT
from .tiled import TiledCrossbar

__all__ = ["Crossbar", "Geometry", "PathSink", "Sink", "Source", "TiledCrossbar", "build_crossbar"]


def build_crossbar(
    config: SwitchConfig, *, forwarding: bool = True, starvation_limit: int = STARVATION_LIMIT
) -> Crossbar | TiledCrossbar:
    """The crossbar that a configuration asks for."""
    kind = TiledCrossbar if config.tile_ports else Crossbar
    return kind(config, forwarding=forwarding, starvation_limit=starvation_limit)
