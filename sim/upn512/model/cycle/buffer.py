"""An ingress buffer by rules B1 to B7: queues of whole frames, and a count of free cells."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS

from ..class_queues import ClassQueues
from .beats import Beat
from .crossbar import Offer, Turn
from .fairness import Multicast

QUEUE_CYCLES = 2
"""From queueing a frame, or choosing a multicast frame, until the crossbar sees it."""
READ_CYCLES = 3
"""From a start to the first beat."""
DONE_LEAD = 8
"""From `done` to the last beat, in a frame that is long enough."""
LEFT_TO_CREDIT, DROPPED_TO_CREDIT = 2, 4
"""From a frame's last beat, leaving or arriving, to the first of its credits."""


class Arrival(NamedTuple):
    """A beat, and what the parser and the link say beside it."""

    beat: Beat
    outputs: int = 0
    traffic_class: int = 0
    multicast: bool = False
    wanted: bool = False
    """On a last beat: the frame is routed to this buffer."""
    early: bool = False
    charged: bool = False
    flips: int = 0
    """Bits that flip as the beat is stored."""


class BufferOutputs(NamedTuple):
    """One cycle of a buffer's outputs. `bad` is set in a flit from the first damaged beat on."""

    offer: Offer[tuple[Beat, int]]
    in_use: int
    events: frozenset[str]


@dataclass
class _Frame:
    arrivals: list[Arrival] = field(default_factory=list)
    lacking: int = 0
    cut: bool = False
    spilled: bool = False
    ended: int | None = None
    started: int | None = None

    @property
    def route(self) -> Arrival:
        return self.arrivals[-1]


@dataclass
class _Copy:
    """One reading of a frame."""

    frame: _Frame
    start: int
    final: bool
    more: bool = False
    announced: bool = False
    damaged: bool = False


class BufferModel:
    """The frame buffer, or without `forwarding` the contribution buffer."""

    def __init__(self, config: SwitchConfig, *, forwarding: bool) -> None:
        self.config, self.forwarding = config, forwarding
        self.vcs = VCS if forwarding else 1
        self.capacity = self.free = VCS * config.credits + config.max_frame_cells * forwarding
        self.kept = False
        """It kept a frame in the last step."""
        self.released: list[tuple[int, int]] = []
        """The VC and the credits of a frame that left in the last step."""
        self._now = 0
        self._free_before = self.free
        self._arriving = _Frame()
        self._queues: dict[tuple[int, int], deque[tuple[int, _Frame]]] = defaultdict(deque)
        """By output and CoS. Each frame has the cycle from which it shows."""
        self._multicasts = [ClassQueues[_Frame]() for _ in range(VCS * forwarding)]
        self._offered: dict[int, tuple[int, _Frame]] = {}
        self._probed: tuple[int, int] | None = None
        self._run_began, self._run_goes_on = 0, -1
        """The cycles in which the latest run began, and in which its next frame starts."""
        self._run_queue: deque[tuple[int, _Frame]] = deque()
        self._copies: deque[_Copy] = deque()
        self._last_cut: _Frame | None = None
        self._holds_rejected = False
        self._events: set[str] = set()

    def step(self, arrival: Arrival | None, turn: Turn) -> BufferOutputs:
        events, self._events, self.released = self._events, set(), []
        more = bool(self._copies) and self._copies[0].more
        flit, done = self._read(events), self._done()
        offer = Offer(
            self._waiting(), self._offers(), done, flit, bool(flit and flit[0].last), bool(flit) and more
        )
        shown = BufferOutputs(offer, self.capacity - self._free_before, frozenset(events))
        may_cut, self._free_before, self.kept = self._may_cut(), self.free, False
        self._serve(turn)
        if arrival:
            self._write(arrival, may_cut)
        self._now += 1
        return shown

    def held(self) -> Iterable[str]:
        """What has not left yet."""
        yield from (f"output {port}, CoS {cos}" for (port, cos), queue in self._queues.items() if queue)
        yield from (
            f"multicast, VC {vc}" for vc, rest in enumerate(self._multicasts) if rest or vc in self._offered
        )
        yield from (f"started in cycle {copy.start} after reset" for copy in self._copies)

    def _cells(self, frame: _Frame) -> int:
        return self.config.cells(len(frame.arrivals) * self.config.beat_bytes)

    def _may_cut(self) -> bool:
        """B4."""
        before = self._last_cut
        on_its_way = before is None or (
            before.started is not None
            and before.ended is not None
            and self._now >= max(before.started, before.ended) + 2
        )
        has_room = self._free_before >= self.config.max_frame_cells
        return self.forwarding and has_room and on_its_way and not (self.kept or self._holds_rejected)

    def _write(self, arrival: Arrival, may_cut: bool) -> None:
        """B1."""
        frame = self._arriving
        frame.arrivals.append(arrival)
        frame.spilled |= self._cells(frame) > self.free
        if arrival.early and may_cut:
            frame.cut, self._last_cut = True, frame
            self._events.add("cut_through_frames")
            self._enqueue(frame)
        if not arrival.beat.last:
            return
        frame.ended, self._arriving = self._now, _Frame()
        self.kept = frame.cut or (arrival.wanted and not frame.spilled)
        if self.kept:
            self.free -= self._cells(frame)
            if frame.cut:
                self._holds_rejected = not arrival.charged
            else:
                self._enqueue(frame)
        elif arrival.wanted:
            self._events.add("drop_overflow")

    def _enqueue(self, frame: _Frame) -> None:
        """B2."""
        route = frame.route
        if route.multicast:
            frame.lacking = route.outputs
            self._multicasts[route.beat.vc].add(frame, route.traffic_class)
        else:
            cos = route.traffic_class * self.vcs + route.beat.vc % self.vcs
            self._queues[route.outputs.bit_length() - 1, cos].append((self._now + QUEUE_CYCLES, frame))

    def _waiting(self) -> tuple[int, ...]:
        waiting = [0] * self.vcs * self.config.traffic_classes
        for (port, cos), queue in self._queues.items():
            if queue and queue[0][0] <= self._now:
                waiting[cos] |= 1 << port
        return tuple(waiting)

    def _offers(self) -> list[Multicast]:
        offers = [Multicast() for _ in self._multicasts]
        for vc, (shows, frame) in self._offered.items():
            if shows <= self._now:
                offers[vc] = Multicast(frame.lacking, vc, frame.route.traffic_class)
        return offers

    def _serve(self, turn: Turn) -> None:
        """B3."""
        if turn.start:
            assert self._probed is not None, "a start follows a probe"
            self._run_queue, self._run_began = self._queues[self._probed], self._now
        if turn.start or self._now == self._run_goes_on:
            self._start_next_of_run()
        self._probed = turn.probe
        started = [vc for vc in self._offered if turn.start_multicast >> vc & 1]
        for vc in started:
            _, frame = self._offered[vc]
            frame.lacking &= ~turn.served
            self._copies.append(_Copy(frame, self._now, final=not frame.lacking))
            if not frame.lacking:
                del self._offered[vc]
        for vc in started or range(len(self._multicasts)):
            if self._multicasts[vc] and vc not in self._offered:
                self._offered[vc] = self._now + QUEUE_CYCLES, self._multicasts[vc].take()
                break

    def _start_next_of_run(self) -> None:
        """B7."""
        now, queue = self._now, self._run_queue
        _, frame = queue.popleft()
        frame.started, beats = now, len(frame.arrivals)
        in_time = frame.ended is not None and now + beats < self._run_began + self.config.run_beats
        more = self.forwarding and bool(self.config.tile_ports and queue) and in_time
        self._run_goes_on = now + max(beats, 2) if more else -1
        self._copies.append(_Copy(frame, now, final=True, more=more, announced=more))

    def _done(self) -> bool:
        if not self._copies or (copy := self._copies[-1]).announced or copy.frame.ended is None:
            return False
        last_beat = copy.start + READ_CYCLES + len(copy.frame.arrivals) - 1
        earliest = max(copy.start, copy.frame.ended) + READ_CYCLES if copy.frame.cut else copy.start + 1
        copy.announced = self._now >= max(last_beat - DONE_LEAD, earliest)
        return copy.announced

    def _read(self, events: set[str]) -> tuple[Beat, int] | None:
        """B3 and B6."""
        if not self._copies or (index := self._now - self._copies[0].start - READ_CYCLES) < 0:
            return None
        copy = self._copies[0]
        arrival = copy.frame.arrivals[index]
        beat, flips = arrival.beat, arrival.flips * self.config.ecc
        if flips:
            events.add("ecc_corrected" if flips == 1 else "ecc_failed")
        copy.damaged |= flips > 1
        if beat.last:
            self._copies.popleft()
            if copy.final:
                self._release(copy.frame)
        return beat._replace(bad=copy.damaged or (beat.last and not arrival.wanted)), arrival.traffic_class

    def _release(self, frame: _Frame) -> None:
        self.free += self._cells(frame)
        if frame.route.charged:
            self.released.append((frame.route.beat.vc, self._cells(frame)))
        else:
            self._holds_rejected = False


class CreditReturnModel:
    """B5: the credits that a port owes its link, which go back one a cycle on each VC."""

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        self._now = self._beats = 0
        self._owed = [0] * VCS
        self._due: dict[int, Counter[int]] = defaultdict(Counter)

    @property
    def owes(self) -> bool:
        return any(self._owed) or bool(self._due)

    def step(self, arrival: Arrival | None, buffers: Iterable[BufferModel]) -> int:
        """The VCs that get a credit back. The buffers have taken this cycle's step."""
        kept = False
        for buffer in buffers:
            kept |= buffer.kept
            for vc, cells in buffer.released:
                self._due[self._now + LEFT_TO_CREDIT][vc] += cells
        if arrival:
            self._beats = 1 if arrival.beat.first else self._beats + 1
            if arrival.beat.last and arrival.charged and not kept:
                cells = self.config.cells(self._beats * self.config.beat_bytes)
                self._due[self._now + DROPPED_TO_CREDIT][arrival.beat.vc] += cells
        for vc, cells in self._due.pop(self._now, Counter()).items():
            self._owed[vc] += cells
        freed = sum(bool(owed) << vc for vc, owed in enumerate(self._owed))
        self._owed = [max(0, owed - 1) for owed in self._owed]
        self._now += 1
        return freed
