"""The golden model: docs/protocol.md as plain Python, independent of the RTL."""

from .bus import BusError
from .parser import Verdict
from .switch import Departure, SwitchModel

__all__ = ["BusError", "Departure", "SwitchModel", "Verdict"]
