"""Schedulers and the data path between ports."""

from .crossbar import Crossbar
from .interface import Geometry

__all__ = ["Crossbar", "Geometry"]
