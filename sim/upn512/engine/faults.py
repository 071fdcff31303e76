"""Faults that an engine can suffer, now or at a later cycle."""

from dataclasses import dataclass
from enum import IntFlag

from upn512.host.runtime.checks import real_number, whole_number
from upn512.host.runtime.timing import LONGEST
from upn512.protocol import InputError
from upn512.protocol.topology import Topology


class Direction(IntFlag):
    """Which way along a link."""

    UP = 1
    """From the xPU to the switch, or on a trunk from the leaf to the spine."""
    DOWN = 2
    BOTH = 3


def check_error_rate(ber: float) -> None:
    """Refuse what is not a bit error rate. Past one half, a link would only invert its bits."""
    real_number("a bit error rate", ber, 0, 0.5)


@dataclass(frozen=True)
class LinkDown:
    """The receiver loses the signal until `LinkUp`."""

    port: int
    plane: int = 0
    direction: Direction = Direction.BOTH


@dataclass(frozen=True)
class LinkUp:
    """Ends a `LinkDown`."""

    port: int
    plane: int = 0
    direction: Direction = Direction.BOTH


@dataclass(frozen=True)
class ErrorRate:
    """From now on each bit flips with probability `ber`."""

    port: int
    ber: float
    plane: int = 0
    direction: Direction = Direction.BOTH

    def __post_init__(self) -> None:
        check_error_rate(self.ber)


@dataclass(frozen=True)
class Burst:
    """For `cycles` cycles each bit flips with probability `ber`, while the signal stays."""

    port: int
    cycles: int
    plane: int = 0
    direction: Direction = Direction.BOTH
    ber: float = 0.5

    def __post_init__(self) -> None:
        check_error_rate(self.ber)
        object.__setattr__(self, "cycles", whole_number("a burst's cycles", self.cycles, 1, LONGEST))


@dataclass(frozen=True)
class Flap:
    """The signal is lost for `down` cycles in every `period`, `count` times."""

    port: int
    down: int
    period: int
    count: int
    plane: int = 0
    direction: Direction = Direction.BOTH

    def __post_init__(self) -> None:
        for name in ("down", "period", "count"):
            object.__setattr__(self, name, whole_number(f"a flap's {name}", getattr(self, name), 0, LONGEST))
        if not 0 < self.down < self.period or self.count < 1:
            raise InputError(
                "a flap is down for part of its period, at least once, not for "
                f"{self.down} of {self.period} cycles, {self.count} times"
            )


@dataclass(frozen=True)
class PlaneDown:
    """A plane loses power: its links are dark and its registers do not answer, until `PlaneUp`."""

    plane: int


@dataclass(frozen=True)
class PlaneUp:
    """A plane that was down comes back, out of reset."""

    plane: int


@dataclass(frozen=True)
class SpineDown:
    """One spine loses power, until `SpineUp`."""

    spine: int
    plane: int = 0


@dataclass(frozen=True)
class SpineUp:
    """A spine that was down comes back, out of reset."""

    spine: int
    plane: int = 0


@dataclass(frozen=True)
class SwitchReset:
    """The `rst` of a plane's switches is pulsed. Their links keep their signal."""

    plane: int = 0


@dataclass(frozen=True)
class Silence:
    """An xPU sends nothing and drops what it receives, on every plane, until `Resume`. Its links stay up."""

    port: int


@dataclass(frozen=True)
class Resume:
    """Ends a `Silence`."""

    port: int


LinkFault = LinkDown | LinkUp | ErrorRate | Burst | Flap
Fault = LinkFault | PlaneDown | PlaneUp | SpineDown | SpineUp | SwitchReset | Silence | Resume


def check_fault(fault: Fault, topology: Topology) -> None:
    """Refuse what is no fault, or strikes a plane, link or direction that does not exist."""
    if not isinstance(fault, Fault):
        raise InputError(f"{fault!r} is not a fault")
    if not isinstance(fault, Silence | Resume):
        topology.checked_plane(fault.plane)
    else:
        topology.checked_xpu_on(fault.port)
    if isinstance(fault, SpineDown | SpineUp):
        topology.checked_spine(fault.spine)
    if isinstance(fault, LinkFault):
        topology.checked_link(fault.port)
        whole_number("a direction", fault.direction, Direction.UP, Direction.BOTH)
