"""Area and timing, from Yosys and nextpnr."""

from .flow import TARGETS, Synthesis, synthesise
from .netlist import Area, CriticalPath

__all__ = ["TARGETS", "Area", "CriticalPath", "Synthesis", "synthesise"]
