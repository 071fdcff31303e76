"""The engines that run a fabric: the Verilated RTL, or the timed golden model."""

from .cluster import Cluster
from .factory import open_fabric

__all__ = ["Cluster", "open_fabric"]
