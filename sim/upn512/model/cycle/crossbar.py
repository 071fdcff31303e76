"""Either flat crossbar. Cycle numbers in comments count from the one in which a frame and a free output
are both seen.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Generic, NamedTuple, TypeVar

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS

from ..portsets import ClassTurns, ports_in, set_of
from .fairness import Multicast, RoundRobin, StarvationGuard

STARVATION_LIMIT = 32
_GRANT_TO_DATA = 4

Flit = TypeVar("Flit")


class Offer(NamedTuple, Generic[Flit]):
    """What the sources of one input show."""

    waiting: Sequence[int]
    """For each CoS (class x VCs + VC), the outputs with a frame."""
    multicasts: Sequence[Multicast]
    done: bool
    flit: Flit | None
    last: bool
    more: bool = False
    """With a flit: another frame follows under the same grant."""


class Room(NamedTuple):
    """What the sink of one output shows, each as a set."""

    vcs: int
    classes: int
    blocked: int = 0


class Turn(NamedTuple):
    """What an input tells its sources."""

    probe: tuple[int, int] | None = None
    """The output and CoS of the queue that may start in the next cycle."""
    start: bool = False
    start_multicast: int = 0
    served: int = 0
    idle: bool = False


class Delivery(NamedTuple, Generic[Flit]):
    """What an output shows."""

    free: bool
    origin: int | None = None
    flit: Flit | None = None


class _Note(NamedTuple):
    """Cycle 0: what could go."""

    outputs: int = 0
    traffic_class: int = 0
    by_vc: Sequence[int] = ()
    by_multicast: Sequence[int] = ()
    urgent_source: int | None = None


@dataclass
class _Attempt:
    """A request, from cycle 2 until it has won or lost."""

    source: int
    outputs: int
    traffic_class: int
    urgent: bool = False
    on_bus: bool = False
    cycle: int = 2


class _Input:
    def __init__(self, guard: StarvationGuard, vcs: int, cos_count: int) -> None:
        self.guard, self.vcs, self.cos_count = guard, vcs, cos_count
        self.turn = Turn()
        self.attempt: _Attempt | None = None
        self._note = _Note()
        self._next_output, self._next_vc, self._next_multicast = RoundRobin(), RoundRobin(), RoundRobin()
        self._bus_first = self._sending = self._finished = False
        self._started: tuple[int, int] | None = None
        self._awaited = self._lost = 0
        """X7: the classes with a frame worth waiting for, and those that have lost since the last start."""

    @property
    def idle(self) -> bool:
        return self.attempt is None and not self._sending

    @property
    def wants_bus(self) -> bool:
        return self.idle and any(self._note.by_multicast) and (self._bus_first or not self._note.outputs)

    def step(
        self,
        offer: Offer[Flit],
        opened: Sequence[int],
        eligible: Sequence[int],
        blocked: Sequence[int],
        owns_bus: bool,
        won: int,
    ) -> None:
        attempt, started, probe = self.attempt, None, None
        idle = self.idle and self._note.urgent_source is None and not self._awaited
        lost = self._lost
        if self.idle:
            self.attempt = self._launch()
        elif attempt is None:
            self._sending = not self._finished
        elif attempt.cycle == 4:
            self.attempt, self._sending = None, bool(won)
            started = (attempt.source, won) if won else None
            lost = 0 if won else lost | 1 << attempt.traffic_class
        elif attempt.cycle == 2 and attempt.on_bus and not owns_bus:
            self.attempt, self._bus_first = None, False
        else:
            self._bus_first = not attempt.on_bus
            attempt.cycle += 1
            if attempt.cycle == 4 and attempt.source < self.cos_count:
                probe = attempt.outputs.bit_length() - 1, attempt.source
        self._finished = offer.done
        self._note = self._could_go(offer, opened, eligible)
        living = self._takers(offer, [~outputs for outputs in blocked], eligible)
        self._awaited, self._lost = self._classes(offer, *living) & ~1, lost
        self.guard.step(offer.waiting, offer.multicasts, eligible, blocked, self._started)
        self._started = started
        self.turn = self._start(*started) if started else Turn(probe, idle=idle)

    def _takers(
        self, offer: Offer[Flit], by_vc: Sequence[int], by_class: Sequence[int]
    ) -> tuple[list[int], list[int]]:
        """For each CoS and each multicast source, its outputs that are in the sets of its VC and class."""
        return (
            [ports & by_vc[k % self.vcs] & by_class[k // self.vcs] for k, ports in enumerate(offer.waiting)],
            [frame.ports & by_vc[frame.vc] & by_class[frame.traffic_class] for frame in offer.multicasts],
        )

    def _classes(self, offer: Offer[Flit], by_cos: Sequence[int], by_multicast: Sequence[int]) -> int:
        unicast = set_of(cos // self.vcs for cos, ports in enumerate(by_cos) if ports)
        frames = zip(offer.multicasts, by_multicast, strict=True)
        return unicast | set_of(frame.traffic_class for frame, ports in frames if ports)

    def _could_go(self, offer: Offer[Flit], opened: Sequence[int], eligible: Sequence[int]) -> _Note:
        if self.guard.urgent:
            ports, vc, traffic_class = self.guard.frame
            outputs = ports & opened[vc] & eligible[traffic_class]
            return _Note(outputs, traffic_class, urgent_source=self.guard.source)
        by_cos, by_multicast = self._takers(offer, opened, eligible)
        claiming = self._classes(offer, by_cos, by_multicast) | self._awaited & ~self._lost
        top = max(0, claiming.bit_length() - 1)
        by_vc = by_cos[top * self.vcs : (top + 1) * self.vcs]
        frames = zip(offer.multicasts, by_multicast, strict=True)
        by_multicast = [ports if frame.traffic_class == top else 0 for frame, ports in frames]
        return _Note(reduce(or_, by_vc), top, by_vc, by_multicast)

    def _launch(self) -> _Attempt | None:
        """Cycle 1."""
        note = self._note
        if self.wants_bus:
            multicast = self._next_multicast.choose(
                set_of(i for i, ports in enumerate(note.by_multicast) if ports)
            )
            outputs = note.by_multicast[multicast]
            return _Attempt(self.cos_count + multicast, outputs, note.traffic_class, on_bus=True)
        if not note.outputs:
            return None
        self._next_output.last = output = self._next_output.choose(note.outputs)
        if note.urgent_source is not None:
            return _Attempt(note.urgent_source, 1 << output, note.traffic_class, urgent=True)
        vc = self._next_vc.choose(set_of(vc for vc, ports in enumerate(note.by_vc) if ports >> output & 1))
        return _Attempt(note.traffic_class * self.vcs + vc, 1 << output, note.traffic_class)

    def _start(self, source: int, won: int) -> Turn:
        """Cycle 5."""
        if source < self.cos_count:
            self._next_vc.last = source % self.vcs
            return Turn(start=True, served=won)
        self._next_multicast.last = source - self.cos_count
        return Turn(start_multicast=1 << source - self.cos_count, served=won)


class _Output(Generic[Flit]):
    def __init__(self) -> None:
        self.open = 0
        self.holder: int | None = None
        self.granting = False
        self.shown: Delivery[Flit] = Delivery(True)
        self._asking: Mapping[int, int] = {}
        self._turns = ClassTurns()
        self._streams: dict[int, int] = {}
        """The input whose first beat enters in each coming cycle."""
        self._source: int | None = None

    def step(self, now: int, asking: Mapping[int, int], room: int, offers: Sequence[Offer[Flit]]) -> None:
        self.granting = self.holder is None and bool(self._asking)
        if self.granting:
            self.holder = self._turns.grant(self._asking)
            self._streams[now + 1 + _GRANT_TO_DATA] = self.holder
        elif self.holder is not None and offers[self.holder].done:
            self.holder = None
        self._asking = asking
        self.open = room if self.holder is None else 0

        source = self._streams.pop(now, self._source)
        self.shown = Delivery(self.holder is None, source, None if source is None else offers[source].flit)
        self._source = None if source is None or offers[source].last else source


class CrossbarModel(Generic[Flit]):
    """Matches inputs to outputs, and passes each flit on untouched."""

    def __init__(
        self, config: SwitchConfig, *, forwarding: bool, starvation_limit: int = STARVATION_LIMIT
    ) -> None:
        self.vcs, multicasts = (VCS, VCS + 1) if forwarding else (1, 0)
        self.classes = config.traffic_classes
        cos_count, ports, spans = self.vcs * self.classes, config.ports, config.port_spans
        self.inputs = [
            _Input(
                StarvationGuard(spans, self.vcs, cos_count, multicasts, starvation_limit), self.vcs, cos_count
            )
            for _ in range(ports)
        ]
        self._outputs: list[_Output[Flit]] = [_Output() for _ in range(ports)]
        self._next_on_bus = RoundRobin()
        self._bus_owner: int | None = None
        self._now = 0

    def step(
        self, offers: Sequence[Offer[Flit]], rooms: Sequence[Room]
    ) -> tuple[list[Turn], list[Delivery[Flit]]]:
        shown = [one.turn for one in self.inputs], [output.shown for output in self._outputs]
        opened = by_bit([output.open for output in self._outputs], self.vcs)
        eligible = by_bit([room.classes for room in rooms], self.classes)
        blocked = by_bit([room.blocked for room in rooms], self.vcs)
        won = [0] * len(self.inputs)
        for port, output in enumerate(self._outputs):
            if output.granting and output.holder is not None:
                won[output.holder] |= 1 << port

        for output, asking, room in zip(self._outputs, self._requests(), rooms, strict=True):
            output.step(self._now, asking, room.vcs, offers)
        owner = self._bus_owner
        wanting = set_of(port for port, one in enumerate(self.inputs) if one.wants_bus)
        self._bus_owner = self._next_on_bus.choose(wanting) if wanting else None
        if owner is not None:
            self._next_on_bus.last = owner
        for port, (one, offer) in enumerate(zip(self.inputs, offers, strict=True)):
            one.step(offer, opened, eligible, blocked, port == owner, won[port])
        self._now += 1
        return shown

    def _requests(self) -> list[dict[int, int]]:
        """Cycle 2: the inputs that ask for each output, by class; only the urgent ones if there are any."""
        everyone: list[dict[int, int]] = [defaultdict(int) for _ in self.inputs]
        urgent: list[dict[int, int]] = [defaultdict(int) for _ in self.inputs]
        for port, one in enumerate(self.inputs):
            attempt = one.attempt
            if attempt and attempt.cycle == 2 and (not attempt.on_bus or port == self._bus_owner):
                for output in ports_in(attempt.outputs):
                    (urgent if attempt.urgent else everyone)[output][attempt.traffic_class] |= 1 << port
        return [first or rest for first, rest in zip(urgent, everyone, strict=True)]


def by_bit(values: Sequence[int], bits: int) -> list[int]:
    """For each bit, the set of ports whose value has it."""
    return [sum((value >> bit & 1) << port for port, value in enumerate(values)) for bit in range(bits)]
