"""Faults that an engine can suffer, now or at a later cycle."""

from dataclasses import dataclass
from enum import IntFlag

from upn512.protocol import InputError


class Direction(IntFlag):
    """Which way along a link."""

    UP = 1
    """From the xPU to the switch."""
    DOWN = 2
    BOTH = 3


def check_error_rate(ber: float) -> None:
    """Refuse what is not a bit error rate. Past one half, a link would only invert its bits."""
    if not 0 <= ber <= 0.5:
        raise InputError(f"a bit error rate must be from 0 to 0.5, not {ber}")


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
        if self.cycles < 1:
            raise InputError(f"a burst lasts at least 1 cycle, not {self.cycles}")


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
        if not 0 < self.down < self.period or self.count < 1:
            raise InputError(
                "a flap is down for part of its period, at least once, not for "
                f"{self.down} of {self.period} cycles, {self.count} times"
            )


@dataclass(frozen=True)
class PlaneDown:
    """A switch loses power: its links are dark and its registers do not answer, until `PlaneUp`."""

    plane: int


@dataclass(frozen=True)
class PlaneUp:
    """A switch that was down comes back, out of reset."""

    plane: int


@dataclass(frozen=True)
class SwitchReset:
    """A switch's `rst` is pulsed. Its links keep their signal."""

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
Fault = LinkFault | PlaneDown | PlaneUp | SwitchReset | Silence | Resume
