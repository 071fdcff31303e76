"""What the engines share: the passing of time, the fault schedule, taps and link statistics."""

import heapq
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, NamedTuple, Self

from upn512.host.interface.hardware import Arrival
from upn512.host.runtime.checks import whole_number
from upn512.protocol import InputError, RunError, SwitchConfig
from upn512.protocol.config import VCS
from upn512.protocol.link import LINK_SETTINGS
from upn512.protocol.topology import Topology

from . import faults
from .faults import Direction, Fault
from .sizing import sizing_warnings
from .tap import FaultSeen, Tap, TapEvent

RESET_CYCLES = 4
"""How long `SwitchReset` holds `rst`."""
BUS_TIMEOUT = 1 << 16
"""Cycles after which a register access counts as unanswered."""
LONGEST_FRAME = 1 << 22
"""What `send` accepts: far more than any switch does, so that giants can be tried."""

_NEVER = 1 << 62
_SETTING_BITS = {setting.name: setting.bits for setting in LINK_SETTINGS}


class LinkUsage(NamedTuple):
    """What one direction of a link has carried, replays included."""

    wire_bytes: int
    """Frames with preamble and FCS."""
    busy_cycles: int
    """Cycles that those frames and their gaps took."""
    frames: int


class BusAnswer(NamedTuple):
    """How a register access ended."""

    refused: bool
    value: int


@dataclass
class _Channel:
    """The faults that lie on one direction of a link."""

    ber: float
    down: bool = False
    flaps: int = 0
    bursts: list[float] = field(default_factory=list)


class Engine(ABC):
    """The switches of each plane, and a link to each port. It can be measured, tapped and broken."""

    name: ClassVar[str]

    def __init__(self, config: SwitchConfig, planes: int, link_delay: int, ber: float) -> None:
        self.config = config
        self.planes = planes
        self.topology = Topology.of(config, planes)
        """Every port has a link, whether or not a cluster puts an xPU on it."""
        self.link_delay = link_delay
        self.now = 0
        self.first_offered: int | None = None
        """The cycle of the first `send` since the statistics began."""
        self.seconds_simulating = 0.0
        """Time spent in the simulator itself, as against in the hosts."""
        self.warnings = sizing_warnings(config, link_delay)
        """Buffers that are too small for line rate over these links."""
        self._channels = {key: _Channel(ber) for key in self._each_channel()}
        self._planes_down: set[int] = set()
        self._spines_down: set[int] = set()
        self._down: set[int] = set()
        """The switches without power. Those of all planes are numbered in one row, as `_unit` does."""
        self.silent: set[int] = set()
        """The ports whose xPUs are under a `Silence`."""
        self.applied: list[FaultSeen] = []
        """The faults that have taken effect."""
        self._resets = [0] * planes * self.topology.switches
        self._agenda: list[tuple[int, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._after_first_frame: list[tuple[int, Fault]] = []
        self._taps: list[Tap] = []
        self._usage_before: dict[tuple[int, int, Direction], LinkUsage] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Frames and time

    def send(self, plane: int, port: int, vc: int, frame: bytes) -> None:
        """Queue a frame, without FCS, at an xPU."""
        self._check_queue(plane, port, vc)
        if not 0 < len(frame) <= LONGEST_FRAME:
            raise InputError(f"a frame has from 1 to {LONGEST_FRAME} bytes, not {len(frame)}")
        self.note_offer()
        if port not in self.silent:
            self._enqueue(plane, port, vc, bytes(frame))

    def note_offer(self) -> None:
        """An xPU has been given something to send. The first time starts the statistics and the faults."""
        if self.first_offered is None:
            self.first_offered = self.now
            waiting, self._after_first_frame = self._after_first_frame, []
            for delay, fault in waiting:
                self.inject(fault, self.now + delay)

    def run(self, until: int, low_water: int = 0) -> list[Arrival]:
        """Run to cycle `until` or to the first thing that hosts must hear of, and return what arrived."""
        while not self._advance(min(until, self._next_due()), low_water) and self.now < until:
            self._act_on_due()
        self._act_on_due()
        return self._take_arrivals()

    def read(self, plane: int, address: int, switch: int = 0) -> int:
        """Read a register. Raises `RunError` if the switch refuses or does not answer."""
        return self._access(plane, switch, address, None)

    def write(self, plane: int, address: int, value: int, switch: int = 0) -> None:
        """Write a register. Raises `RunError` if the switch refuses or does not answer."""
        if not 0 <= value < 1 << 32:
            raise InputError(f"a register word has 32 bits, so it cannot hold {value}")
        self._access(plane, switch, address, value)

    def irq(self, plane: int, switch: int = 0) -> bool:
        """The level of a switch's `irq` pin."""
        unit = self._unit(plane, switch)
        return self._irq(unit) and unit not in self._down

    def configure_link(self, plane: int, port: int, settings: Mapping[str, int]) -> None:
        """Change `LINK_SETTINGS` at the xPU's end of a link."""
        self._check_queue(plane, port)
        for name, value in settings.items():
            if name not in _SETTING_BITS:
                raise InputError(f"{name!r} is not one of the link settings {', '.join(_SETTING_BITS)}")
            if not 0 <= value < 1 << _SETTING_BITS[name]:
                raise InputError(f"{name} has {_SETTING_BITS[name]} bits, so it cannot hold {value}")
        self._configure_link(plane, port, {name: int(value) for name, value in settings.items()})

    def _access(self, plane: int, switch: int, address: int, value: int | None) -> int:
        unit = self._unit(plane, switch)
        if not 0 <= address < 1 << 32:
            raise InputError(f"an address has 32 bits, so it cannot be {address:#x}")
        what = f"the {'read of' if value is None else 'write to'} {address:#x}"
        resets, deadline, answer = self._resets[unit], self.now + BUS_TIMEOUT, None
        if unit not in self._down:
            self._begin_access(unit, address, value)
            try:
                while answer is None and self._resets[unit] == resets and self.now < deadline:
                    answer = self._await_access(min(deadline, self._next_due()))
                    self._act_on_due()
            finally:
                self._end_access()
        if answer is None:
            raise RunError(f"{self.topology.name(switch)} of plane {plane} did not answer {what}")
        if answer.refused:
            raise RunError(f"{self.topology.name(switch)} of plane {plane} refused {what}")
        return answer.value

    # Statistics and taps

    def usage(self, plane: int, port: int, direction: Direction) -> LinkUsage:
        """What one direction of a link has carried since the statistics began."""
        self._check_queue(plane, 0 if port in self.topology.trunks else port)
        if direction not in (Direction.UP, Direction.DOWN):
            raise InputError("usage is counted for one direction at a time")
        total = self._usage(plane, port, direction)
        before = self._usage_before.get((plane, port, direction), LinkUsage(0, 0, 0))
        return LinkUsage(*(new - old for new, old in zip(total, before, strict=True)))

    @property
    def wire_bytes(self) -> int:
        """Bytes in frames, with preambles and replays, over both directions of all links."""
        return sum(self.usage(*key).wire_bytes for key in self._channels)

    def restart_statistics(self) -> None:
        """Begin `usage`, `wire_bytes` and `first_offered` afresh."""
        self.first_offered = None
        self._usage_before = {key: self._usage(*key) for key in self._channels}

    def tap(self, listener: Tap) -> None:
        """Report frames, control words and faults to `listener`. A frame is reported by its end."""
        self._taps.append(listener)
        self._start_tapping()

    def _report(self, event: TapEvent) -> None:
        for listener in self._taps:
            listener(event)

    # Faults

    def inject(self, fault: Fault, at: int | None = None, *, from_first_frame: bool = False) -> None:
        """Apply a fault now, at cycle `at`, or `at` cycles after the first frame is offered."""
        faults.check_fault(fault, self.topology)
        at = None if at is None else whole_number("a fault's cycle", at, 0, _NEVER)
        if from_first_frame:
            if self.first_offered is None:
                self._after_first_frame.append((at or 0, fault))
                return
            at = self.first_offered + (at or 0)
        self._at(max(at or 0, self.now), partial(self._apply, fault))
        self._act_on_due()

    def _apply(self, fault: Fault) -> None:
        self.applied.append(FaultSeen(self.now, fault))
        self._report(self.applied[-1])
        match fault:
            case faults.PlaneDown(plane) | faults.PlaneUp(plane):
                (self._planes_down.add if isinstance(fault, faults.PlaneDown) else self._planes_down.discard)(
                    plane
                )
                self._update_power(plane)
            case faults.SpineDown(spine, plane) | faults.SpineUp(spine, plane):
                unit = self._unit(plane, self.topology.leaves + spine)
                (self._spines_down.add if isinstance(fault, faults.SpineDown) else self._spines_down.discard)(
                    unit
                )
                self._update_power(plane)
            case faults.SwitchReset(plane):
                for switch in range(self.topology.switches):
                    self._pulse_reset(self._unit(plane, switch))
            case faults.Silence(port):
                self.silent.add(port)
                self._set_deaf(port, True)
                for plane in range(self.planes):
                    self.discard(plane, port)
            case faults.Resume(port):
                self.silent.discard(port)
                self._set_deaf(port, False)
            case _:
                for direction in Direction(fault.direction):
                    self._apply_to_channel(fault, (fault.plane, fault.port, direction))

    def _apply_to_channel(self, fault: faults.LinkFault, key: tuple[int, int, Direction]) -> None:
        channel = self._channels[key]

        def end_burst(ber: float) -> None:
            channel.bursts.remove(ber)
            self._update_channel(key)

        def flap(shape: faults.Flap, edge: int) -> None:
            falling = edge % 2 == 0
            channel.flaps += 1 if falling else -1
            self._update_channel(key)
            if edge + 1 < 2 * shape.count:
                wait = shape.down if falling else shape.period - shape.down
                self._at(self.now + wait, partial(flap, shape, edge + 1))

        match fault:
            case faults.LinkDown() | faults.LinkUp():
                channel.down = isinstance(fault, faults.LinkDown)
            case faults.ErrorRate():
                channel.ber = fault.ber
            case faults.Burst():
                channel.bursts.append(fault.ber)
                self._at(self.now + fault.cycles, partial(end_burst, fault.ber))
            case faults.Flap():
                flap(fault, 0)
        self._update_channel(key)

    def _update_channel(self, key: tuple[int, int, Direction]) -> None:
        channel = self._channels[key]
        dark = channel.down or channel.flaps > 0 or self._upper_unit(*key[:2]) in self._down
        self._set_channel(*key, dark, max([channel.ber, *channel.bursts]))

    def _update_power(self, plane: int) -> None:
        changed = {
            unit
            for unit in (self._unit(plane, switch) for switch in range(self.topology.switches))
            if (unit in self._down) != (plane in self._planes_down or unit in self._spines_down)
        }
        self._down ^= changed
        for unit in sorted(changed):
            self._pulse_reset(unit)
        for key in self._each_channel(plane):
            if self._upper_unit(*key[:2]) in changed:
                self._update_channel(key)

    def _pulse_reset(self, unit: int) -> None:
        self._resets[unit] += 1
        self._reset_switch(unit)

    def _unit(self, plane: int, switch: int) -> int:
        self._check_queue(plane, 0)
        if not 0 <= switch < (count := self.topology.switches):
            raise InputError(
                f"there is no switch {switch}: those of a plane are numbered from 0 to {count - 1}"
            )
        return plane * count + switch

    def _upper_unit(self, plane: int, port: int) -> int:
        topology = self.topology
        return self._unit(
            plane, (topology.spine_end if port in topology.trunks else topology.end)(port).switch
        )

    def _at(self, cycle: int, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (cycle, next(self._order), action))

    def _next_due(self) -> int:
        return self._agenda[0][0] if self._agenda else _NEVER

    def _act_on_due(self) -> None:
        while self._agenda and self._agenda[0][0] <= self.now:
            heapq.heappop(self._agenda)[2]()

    def _each_channel(self, plane: int | None = None) -> Iterator[tuple[int, int, Direction]]:
        planes = range(self.planes) if plane is None else (plane,)
        return itertools.product(planes, range(self.topology.links), (Direction.UP, Direction.DOWN))

    def _check_queue(self, plane: int, port: int, vc: int = 0) -> None:
        if 0 <= plane < self.planes and 0 <= port < self.topology.radix and 0 <= vc < VCS:
            return
        places = (("plane", plane, self.planes), ("port", port, self.topology.radix), ("VC", vc, VCS))
        name, value, count = next(place for place in places if not 0 <= place[1] < place[2])
        raise InputError(f"there is no {name} {value}: they are numbered from 0 to {count - 1}")

    # What each engine supplies

    @abstractmethod
    def close(self) -> None:
        """Release the simulator, and finish the waves."""

    @abstractmethod
    def backlog(self, plane: int, port: int, vc: int) -> int:
        """Bytes in a queue that the link has not begun to take."""

    @abstractmethod
    def discard(self, plane: int, port: int) -> None:
        """Empty an xPU's queues of frames that the link has not begun to take."""

    @abstractmethod
    def drained(self) -> list[tuple[int, int, int]]:
        """The (plane, port, vc) of the queues whose backlog fell to the low water since the last call."""

    @abstractmethod
    def hold_requests(self, plane: int, port: int, hold: bool) -> None:
        """Keep back, or return again, the credits of the requests that an xPU receives."""

    @abstractmethod
    def link_status(self, plane: int, port: int) -> dict[str, int]:
        """`LINK_STATUS` at the xPU's end of a link."""

    @abstractmethod
    def link_counters(self, plane: int, port: int) -> dict[str, int]:
        """Counts of `LINK_EVENTS` at the xPU's end of a link."""

    @abstractmethod
    def phy_status(self, plane: int, port: int) -> dict[str, int]:
        """The counters and flags of the PHY at the xPU's end of a link. Without a PHY there are none."""

    @abstractmethod
    def _irq(self, unit: int) -> bool: ...

    @abstractmethod
    def _enqueue(self, plane: int, port: int, vc: int, frame: bytes) -> None: ...

    @abstractmethod
    def _advance(self, until: int, low_water: int) -> bool:
        """Move `now` on to `until`. Stop early and return true once hosts have something to hear."""

    @abstractmethod
    def _take_arrivals(self) -> list[Arrival]: ...

    @abstractmethod
    def _begin_access(self, unit: int, address: int, value: int | None) -> None: ...

    @abstractmethod
    def _await_access(self, until: int) -> BusAnswer | None:
        """Move `now` on to `until`, or to the answer if that is sooner."""

    @abstractmethod
    def _end_access(self) -> None:
        """Leave the bus idle, answered or not."""

    @abstractmethod
    def _configure_link(self, plane: int, port: int, settings: Mapping[str, int]) -> None: ...

    @abstractmethod
    def _usage(self, plane: int, port: int, direction: Direction) -> LinkUsage: ...

    @abstractmethod
    def _start_tapping(self) -> None: ...

    @abstractmethod
    def _set_channel(self, plane: int, port: int, direction: Direction, dark: bool, ber: float) -> None: ...

    @abstractmethod
    def _reset_switch(self, unit: int) -> None:
        """Hold `rst` for `RESET_CYCLES` from now."""

    @abstractmethod
    def _set_deaf(self, port: int, deaf: bool) -> None:
        """Drop, or deliver again, what an xPU receives."""
