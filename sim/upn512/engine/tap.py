"""What a tap on the links reports. Everything is seen where it is sent, before errors."""

from collections.abc import Callable
from typing import NamedTuple

from .faults import Direction, Fault


class FrameSeen(NamedTuple):
    """A frame that occupied a link from `cycle` to `end`."""

    cycle: int
    end: int
    plane: int
    port: int
    direction: Direction
    vc: int
    sequence: int | None
    """None outside link retry."""
    frame: bytes
    """Without FCS."""
    poisoned: bool
    damaged: bool
    """Errors or a lost signal hit it on the way."""
    replay: bool


class ControlSeen(NamedTuple):
    """A control word of the link layer."""

    cycle: int
    plane: int
    port: int
    direction: Direction
    kind: str
    value: int


class FaultSeen(NamedTuple):
    """An injected fault took effect."""

    cycle: int
    fault: Fault


TapEvent = FrameSeen | ControlSeen | FaultSeen
Tap = Callable[[TapEvent], None]
