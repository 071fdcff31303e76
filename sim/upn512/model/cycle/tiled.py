"""Either crossbar of a switch with tiles, by rules X9 to X12.

Cycle numbers in comments count from the one in which an input sees both a frame and an open output.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from upn512.protocol import SwitchConfig
from upn512.protocol.config import PATHS, VCS

from ..portsets import ClassTurns, ports_in, set_of, skip_ahead
from .crossbar import STARVATION_LIMIT, Flit, Offer, Room, Turn, by_bit
from .fairness import Multicast, RoundRobin, StarvationGuard

_REQUEST_TO_GRANT = _GRANT_TO_PROBE = _DONE_TO_RELEASE = 2
_GRANT_TO_DATA, _DATA_CYCLES = 6, 3
_GRANT_TO_NEW_TURN = 3
_CLOSED_CYCLES, _REFUSING_CYCLES = 2, 3


class Carried(NamedTuple, Generic[Flit]):
    """A beat on a path."""

    origin: int
    flit: Flit
    more: bool


class PathDelivery(NamedTuple, Generic[Flit]):
    """What an output shows."""

    free: bool
    paths: tuple[Carried[Flit] | None, ...]


class _View(NamedTuple):
    """Sets of outputs, for each VC or class."""

    open: Sequence[int]
    eligible: Sequence[int]
    blocked: Sequence[int]

    def takers(self, frame: Multicast) -> int:
        return frame.ports & self.open[frame.vc] & self.eligible[frame.traffic_class]

    def worth_a_wait(self, frame: Multicast) -> bool:
        return bool(frame.ports & ~self.blocked[frame.vc] & self.eligible[frame.traffic_class])


class _Choice(NamedTuple):
    """`frame` holds the outputs among which the input looks for a taker."""

    source: int
    column: int
    frame: Multicast
    urgent: bool = False


@dataclass
class Attempt:
    """A request, until it has won or lost."""

    source: int
    outputs: int
    traffic_class: int
    urgent: bool
    made: int


class _Input:
    def __init__(
        self, number: int, config: SwitchConfig, vcs: int, multicasts: int, starvation_limit: int
    ) -> None:
        self._number = number
        self._vcs, self._cos_count, self._spans = vcs, vcs * config.traffic_classes, config.port_spans
        self.guard = StarvationGuard(self._spans, vcs, self._cos_count, multicasts, starvation_limit)
        self.turn = Turn()
        self.attempt: Attempt | None = None
        self._movable: list[Multicast] = []
        """Cycle 0: for each source, the outputs that could take a frame of it."""
        self._choice: _Choice | None = None
        self._awaited = self._lost = 0
        self._sending = False
        self._started: tuple[int, int] | None = None
        self._next_source, self._next_column = RoundRobin(), RoundRobin()
        self._next_output = [RoundRobin() for _ in self._spans]

    def step(self, now: int, offer: Offer[Flit], view: _View, earlier: _View, won: int) -> None:
        frames = [Multicast(ports, *divmod(cos, self._vcs)[::-1]) for cos, ports in enumerate(offer.waiting)]
        frames += offer.multicasts
        attempt, choice, idle = self.attempt, self._choice, self.attempt is None and not self._sending
        self._choice = self._choose()
        self.turn = Turn(idle=idle and not (choice and choice.urgent) and not self._awaited)
        self.guard.step(offer.waiting, offer.multicasts, view.eligible, view.blocked, self._started)
        self._started = None
        if idle and choice:
            self.attempt = self._ask(now, choice, frames[choice.source], view, earlier)
        elif attempt and now == attempt.made + _REQUEST_TO_GRANT + _GRANT_TO_PROBE:
            self._learn(attempt, won)
        elif attempt and now == attempt.made + _REQUEST_TO_GRANT + 1 and attempt.source < self._cos_count:
            self.turn = Turn((attempt.outputs.bit_length() - 1, attempt.source))
        self._sending &= not offer.done
        self._movable = [frame._replace(ports=view.takers(frame)) for frame in frames]
        self._awaited = set_of(frame.traffic_class for frame in frames if view.worth_a_wait(frame)) & ~1

    def _choose(self) -> _Choice | None:
        """Cycle 1."""
        guard = self.guard
        if guard.urgent:
            ports = guard.frame.ports << self._spans[guard.column].start
            return _Choice(guard.source, guard.column, guard.frame._replace(ports=ports), urgent=True)
        movable = {source: frame for source, frame in enumerate(self._movable) if frame.ports}
        top = (
            set_of(f.traffic_class for f in movable.values()) | self._awaited & ~self._lost
        ).bit_length() - 1
        ready = {
            self._place(source): source for source, frame in movable.items() if frame.traffic_class == top
        }
        if not ready:
            return None
        source = ready[self._next_source.choose(set_of(ready))]
        size = len(self._spans[0])
        column = self._next_column.choose(set_of(port // size for port in ports_in(movable[source].ports)))
        return _Choice(source, column, movable[source]._replace(ports=set_of(self._spans[column])))

    def _place(self, source: int) -> int:
        """A class's VCs take turns with the multicast sources."""
        return source % self._vcs if source < self._cos_count else source - self._cos_count + self._vcs

    def _ask(
        self, now: int, choice: _Choice, frame: Multicast, view: _View, earlier: _View
    ) -> Attempt | None:
        """Cycle 2."""
        outputs = view.takers(frame) if choice.urgent else view.takers(frame) & earlier.takers(frame)
        if frame[1:] != choice.frame[1:] or not outputs & choice.frame.ports:
            return None
        if choice.urgent or choice.source < self._cos_count:
            output = self._next_output[choice.column].choose(outputs & choice.frame.ports)
            outputs = 1 << output
            if not choice.urgent:
                self._next_column.last, self._next_output[choice.column].last = choice.column, output
        if not choice.urgent:
            self._next_source.last = self._place(choice.source)
        return Attempt(choice.source, outputs, frame.traffic_class, choice.urgent, now)

    def _learn(self, attempt: Attempt, won: int) -> None:
        """Cycle 6."""
        self.attempt, self._sending = None, bool(won)
        self._lost = 0 if won else self._lost | 1 << attempt.traffic_class
        if won:
            multicast = attempt.source - self._cos_count
            self._started = attempt.source, won
            self.turn = Turn(None, multicast < 0, 0 if multicast < 0 else 1 << multicast, won)
        elif attempt.source < self._cos_count and not attempt.urgent:
            output, size = attempt.outputs.bit_length() - 1, len(self._spans[0])
            self._next_output[output // size].last = skip_ahead(output, self._number, size)


class _Output(Generic[Flit]):
    def __init__(self, number: int) -> None:
        self.status = Room(0, 0)
        self.refused = self.contested = False
        """In the last step: a request met rule X11; one lost to another."""
        self._number = number
        self._holders: list[int | None] = [None] * PATHS
        self._turns = ClassTurns()
        self._new_turns: dict[int, tuple[int, int]] = {}
        self._lost_at = -_REFUSING_CYCLES - 1
        self._eligible = deque([0] * 3, maxlen=3)
        self._coming: list[dict[int, int]] = [{} for _ in range(PATHS)]
        self._senders: list[int | None] = [None] * PATHS
        self._leaving: deque[tuple[Carried[Flit] | None, ...]] = deque([(None,) * PATHS] * _DATA_CYCLES)

    def deliver(self, now: int, offers: Sequence[Offer[Flit]]) -> PathDelivery[Flit]:
        entering: list[Carried[Flit] | None] = []
        for path, coming in enumerate(self._coming):
            sender = coming.pop(now, self._senders[path])
            if sender is None or (flit := offers[sender].flit) is None:
                self._senders[path] = sender
                entering.append(None)
                continue
            offer = offers[sender]
            self._senders[path] = None if offer.last and not offer.more else sender
            entering.append(Carried(sender, flit, offer.more))
        self._leaving.append(tuple(entering))
        return PathDelivery(self._holders == [None] * PATHS, self._leaving.popleft())

    def decide(self, now: int, attempts: dict[int, Attempt], done: int, room: Room) -> int | None:
        """Cycle 4: the input that wins, if any."""
        if turn := self._new_turns.pop(now, None):
            self._turns.served(*turn)
        asking: dict[int, int] = defaultdict(int)
        for source, attempt in attempts.items():
            if attempt.outputs >> self._number & 1:
                asking[attempt.traffic_class] |= 1 << source
        count, winner = sum(inputs.bit_count() for inputs in asking.values()), None
        free = [path for path, holder in enumerate(self._holders) if holder is None]
        self._holders = [None if holder is None or done >> holder & 1 else holder for holder in self._holders]
        self.refused, self.contested = bool(count) and now <= self._lost_at + _REFUSING_CYCLES, False
        if count and not self.refused:
            if free:
                self._new_turns[now + _GRANT_TO_NEW_TURN] = _, winner = self._turns.choose(asking)
                self._holders[free[0]] = self._coming[free[0]][now + _GRANT_TO_DATA] = winner
            if count > 1 or not free:
                self._lost_at, self.contested = now, True
        is_open = None in self._holders and now >= self._lost_at + _CLOSED_CYCLES
        self._eligible.append(room.classes)
        lately = self._eligible[0] | self._eligible[1] | self._eligible[2]
        self.status = Room(room.vcs * is_open, lately, room.blocked)
        return winner


class TiledCrossbarModel(Generic[Flit]):
    """Matches inputs to the paths of outputs, and passes each flit on untouched."""

    def __init__(
        self, config: SwitchConfig, *, forwarding: bool, starvation_limit: int = STARVATION_LIMIT
    ) -> None:
        self.vcs, multicasts = (VCS, VCS + 1) if forwarding else (1, 0)
        self.classes = config.traffic_classes
        self.inputs = [
            _Input(port, config, self.vcs, multicasts, starvation_limit) for port in range(config.ports)
        ]
        self.outputs: list[_Output[Flit]] = [_Output(port) for port in range(config.ports)]
        self._views = deque([self._view()] * 3, maxlen=3)
        self._dones = deque([0] * _DONE_TO_RELEASE)
        self._wins = deque([[0] * config.ports] * _GRANT_TO_PROBE)
        self._now = 0

    def step(
        self, offers: Sequence[Offer[Flit]], rooms: Sequence[Room]
    ) -> tuple[list[Turn], list[PathDelivery[Flit]]]:
        now = self._now
        shown = [one.turn for one in self.inputs], [output.deliver(now, offers) for output in self.outputs]
        next_view, done, wins = self._view(), self._dones.popleft(), [0] * len(self.inputs)
        attempts = {
            source: one.attempt
            for source, one in enumerate(self.inputs)
            if one.attempt and now == one.attempt.made + _REQUEST_TO_GRANT
        }
        for port, (output, room) in enumerate(zip(self.outputs, rooms, strict=True)):
            if (winner := output.decide(now, attempts, done, room)) is not None:
                wins[winner] |= 1 << port
        for one, offer, won in zip(self.inputs, offers, self._wins.popleft(), strict=True):
            one.step(now, offer, self._views[-1], self._views[0], won)
        self._views.append(next_view)
        self._wins.append(wins)
        self._dones.append(set_of(port for port, offer in enumerate(offers) if offer.done))
        self._now += 1
        return shown

    def _view(self) -> _View:
        by_field = zip(*(output.status for output in self.outputs), strict=True)
        return _View(*map(by_bit, by_field, (self.vcs, self.classes, self.vcs)))
