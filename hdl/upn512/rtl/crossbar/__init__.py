"""Schedulers and the data path between ports."""

from .crossbar import Crossbar
from .interface import Geometry, Sink, Source

__all__ = ["Crossbar", "Geometry", "Sink", "Source"]
