"""The faults of a scenario."""

from random import Random
from typing import NamedTuple

from upn512.engine import faults
from upn512.engine.faults import Direction, Fault

TIMEOUT = 24_000
BUSY_CYCLES = 4000
"""Operations start, and faults strike, within this time."""
REPLAY_LIMIT = 3
"""Low, so that a short burst flushes a link."""
_FLUSHING_CYCLES = 8000
KINDS = ("burst", "flush", "flap", "link", "plane", "reset", "rank")


class Incident(NamedTuple):
    """A fault at `cycle`. `repair` undoes it, after `lasts` cycles or else when the operations have ended."""

    kind: str
    cycle: int
    fault: Fault
    repair: Fault | None = None
    lasts: int | None = None

    @property
    def plane(self) -> int | None:
        """The plane that it strikes, or None for all."""
        return getattr(self.fault, "plane", None)


def draw_incident(rng: Random, ports: int, planes: int) -> Incident:
    """One fault of any kind."""
    kind, cycle = rng.choice(KINDS), rng.randrange(BUSY_CYCLES)
    port, plane = rng.randrange(ports), rng.randrange(planes)
    way = rng.choice((Direction.UP, Direction.DOWN, Direction.BOTH))
    # A repair at about the timeout finds some hosts still trying, while others have given up.
    near_timeout = rng.randrange(TIMEOUT * 3 // 4, TIMEOUT * 3 // 2)
    lasts = rng.choice((None, near_timeout, rng.randrange(1, 300), rng.randrange(300, 6000)))
    match kind:
        case "burst":
            burst = faults.Burst(port, rng.randrange(1, 1500), plane, way, rng.choice((1e-4, 1e-2, 0.5)))
            return Incident(kind, cycle, burst)
        case "flush":
            return Incident(kind, cycle, faults.Burst(port, _FLUSHING_CYCLES, plane, way))
        case "flap":
            down = rng.choice((rng.randrange(1, 100), rng.randrange(100, 3500)))
            flap = faults.Flap(port, down, down + rng.randrange(1, 1500), rng.randint(1, 3), plane, way)
            return Incident(kind, cycle, flap)
        case "link":
            return Incident(kind, cycle, faults.LinkDown(port, plane, way), faults.LinkUp(port, plane), lasts)
        case "plane":
            return Incident(kind, cycle, faults.PlaneDown(plane), faults.PlaneUp(plane), lasts)
        case "reset":
            return Incident(kind, cycle, faults.SwitchReset(plane))
        case _:
            return Incident(kind, cycle, faults.Silence(port), faults.Resume(port), lasts)


def duration(incident: Incident) -> int | None:
    """Cycles until the fault is over by itself, or None if it stays."""
    match incident.fault:
        case faults.Burst(cycles=cycles):
            return cycles
        case faults.Flap(period=period, count=count):
            return period * count
        case faults.SwitchReset():
            return 0
    return incident.lasts
