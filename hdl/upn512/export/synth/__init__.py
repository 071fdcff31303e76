"""Area and timing, from Yosys, nextpnr and OpenSTA."""

from .asic import LIBERTY_BYTES
from .flow import TARGETS, liberty_files, synthesise
from .netlist import Area, CriticalPath
from .result import Synthesis

__all__ = ["LIBERTY_BYTES", "TARGETS", "Area", "CriticalPath", "Synthesis", "liberty_files", "synthesise"]
