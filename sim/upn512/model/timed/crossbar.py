"""A crossbar with a queue for each output: the scheduling rules X1 to X5."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from upn512.model.portsets import next_in_turn, ports_in
from upn512.protocol.config import VCS

from .clock import Clock

SHORTEST_TRANSFER = 7
"""Cycles from one frame to the next through an input or an output, however short the frame."""
PATIENCE = 32
PATIENCE_ACROSS_LANES = 4
"""X4: frames for which a queue may be passed over, and how many of those may be of another VC or class."""

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Job(Generic[T]):
    """A frame that waits for `outputs`, the set of those that it has not yet gone to."""

    item: T
    outputs: int
    vc: int
    traffic_class: int
    beats: int
    cost: int
    """Bytes charged to its class."""


@dataclass(slots=True, eq=False)
class _Queue(Generic[T]):
    key: Hashable
    jobs: deque[Job[T]] = field(default_factory=deque)
    sent_before: int = 0
    foreign_before: int = 0
    """The input's counts of all frames, and of other lanes' frames, when this queue was last served."""


class _Input(Generic[T]):
    def __init__(self, lanes: int) -> None:
        self.queues: dict[Hashable, _Queue[T]] = {}
        """Those that hold a frame, the one served longest ago first."""
        self.heads: dict[int, list[_Queue[T]]] = {}
        """By output: the queues whose first frame wants it."""
        self.sent = 0
        self.sent_in_lane = [0] * lanes
        self.starved: _Queue[T] | None = None


class Crossbar(Generic[T]):
    """Matches free inputs with free outputs. Both are free again `beats` after a match.

    `move(input, job, outputs)` is called at each match. `quanta(output)` gives the bytes that each
    class may send in a round.
    """

    def __init__(
        self,
        clock: Clock,
        ports: int,
        classes: int,
        move: Callable[[int, Job[T], int], None],
        quanta: Callable[[int], Sequence[int]],
    ) -> None:
        self._clock, self._classes, self._move, self._quanta = clock, classes, move, quanta
        everyone = (1 << ports) - 1
        self._inputs = [_Input[T](VCS * classes) for _ in range(ports)]
        self._free_inputs = self._free_outputs = everyone
        self._open = [everyone] * VCS
        self._wanted_by = [0] * ports
        self._last_served = [[-1] * (VCS * classes) for _ in range(ports)]
        self._last_lane = [-1] * ports
        self._allowance = [[0] * classes for _ in range(ports)]

    def offer(self, source: int, key: Hashable, job: Job[T]) -> None:
        """Add a frame to the input's queue of that name."""
        queues = self._inputs[source].queues
        if key in queues:
            queues[key].jobs.append(job)
            return
        queue = _Queue(key, deque([job]))
        self._go_to_the_back(source, queue)
        self._want(source, queue, job.outputs)
        self._match_input(source)

    def withdraw(self, source: int, key: Hashable) -> None:
        """Forget a queue with all that it holds."""
        entry = self._inputs[source]
        if queue := entry.queues.pop(key, None):
            self._unwant(source, queue, queue.jobs[0].outputs)
            if entry.starved is queue:
                entry.starved = None
                self._match_input(source)

    def set_open(self, output: int, vc: int, is_open: bool) -> None:
        """Say whether an output has room for a frame of this VC."""
        self._open[vc] = self._open[vc] & ~(1 << output) | is_open << output
        if is_open:
            self._match_output(output)
            return
        for source in ports_in(self._wanted_by[output] & self._free_inputs):
            if self._inputs[source].starved:
                self._clock.at(self._clock.now, self._match_input, source)

    def _release(self, source: int, outputs: int) -> None:
        self._free_outputs |= outputs
        self._free_inputs |= 1 << source
        # Every other free input can only want the outputs just freed; this one may prefer another.
        wish = self._choose(source)
        wished = 0 if wish is None else wish.jobs[0].outputs
        for output in ports_in(outputs):
            competes = wished >> output & 1
            self._match_output(output, 0 if competes else 1 << source)
        self._match_input(source)

    def _available(self, job: Job[T]) -> int:
        return job.outputs & self._free_outputs & self._open[job.vc]

    def _holding_out_for(self, entry: _Input[T]) -> _Queue[T] | None:
        queue = entry.starved
        return queue if queue and queue.jobs[0].outputs & self._open[queue.jobs[0].vc] else None

    def _choose(self, source: int) -> _Queue[T] | None:
        entry = self._inputs[source]
        starved = self._holding_out_for(entry)
        for queue in (starved,) if starved else entry.queues.values():
            if self._available(queue.jobs[0]):
                return queue
        return None

    def _match_input(self, source: int) -> None:
        while self._free_inputs >> source & 1 and (queue := self._choose(source)):
            self._match_output(next(ports_in(self._available(queue.jobs[0]))))

    def _match_output(self, output: int, excluded: int = 0) -> None:
        """Give a free output to one of the free inputs that want it: by class, then in turn."""
        rivals = self._wanted_by[output] & self._free_inputs & ~excluded
        if not rivals or not self._free_outputs >> output & 1:
            return
        best: dict[int, tuple[int, _Queue[T]]] = {}
        turns = self._last_served[output]
        ports = len(self._inputs)
        for source in ports_in(rivals):
            entry = self._inputs[source]
            starved = self._holding_out_for(entry)
            for queue in entry.heads[output]:
                job = queue.jobs[0]
                if self._open[job.vc] >> output & 1 and starved in (None, queue):
                    lane = job.traffic_class * VCS + job.vc
                    rank = (source - turns[lane] - 1) % ports + (0 if starved else ports)
                    if lane not in best or rank < best[lane][0]:
                        best[lane] = rank, queue
        if best:
            lane = self._next_lane(output, list(best))
            rank, queue = best[lane]
            self._start((rank + turns[lane] + 1) % ports, queue, lane)

    def _next_lane(self, output: int, lanes: list[int]) -> int:
        """X5, as deficit round robin."""
        allowance = self._allowance[output]
        while not (entitled := sum(1 << lane for lane in lanes if allowance[lane // VCS] > 0)):
            for index, quantum in enumerate(self._quanta(output)):
                allowance[index] = min(allowance[index] + quantum, quantum)
        return next_in_turn(entitled, self._last_lane[output])

    def _start(self, source: int, queue: _Queue[T], lane: int) -> None:
        entry, job = self._inputs[source], queue.jobs[0]
        outputs = self._available(job)
        self._free_inputs &= ~(1 << source)
        self._free_outputs &= ~outputs
        for output in ports_in(outputs):
            self._last_served[output][lane], self._last_lane[output] = source, lane
            self._allowance[output][job.traffic_class] -= job.cost
        self._unwant(source, queue, outputs)
        job.outputs &= ~outputs
        entry.sent += 1
        entry.sent_in_lane[lane] += 1
        del entry.queues[queue.key]
        if not job.outputs:
            queue.jobs.popleft()
            if queue.jobs:
                self._want(source, queue, queue.jobs[0].outputs)
        if queue.jobs:
            self._go_to_the_back(source, queue)
        entry.starved = self._find_starved(entry)
        self._clock.at(self._clock.now + max(job.beats, SHORTEST_TRANSFER), self._release, source, outputs)
        self._move(source, job, outputs)

    def _find_starved(self, entry: _Input[T]) -> _Queue[T] | None:
        for queue in entry.queues.values():
            job = queue.jobs[0]
            if job.outputs & self._open[job.vc]:
                foreign = self._foreign(entry, job) - queue.foreign_before
                passed = entry.sent - queue.sent_before
                return queue if passed >= PATIENCE or foreign >= PATIENCE_ACROSS_LANES else None
        return None

    def _foreign(self, entry: _Input[T], job: Job[T]) -> int:
        return entry.sent - entry.sent_in_lane[job.traffic_class * VCS + job.vc]

    def _go_to_the_back(self, source: int, queue: _Queue[T]) -> None:
        entry = self._inputs[source]
        queue.sent_before, queue.foreign_before = entry.sent, self._foreign(entry, queue.jobs[0])
        entry.queues[queue.key] = queue

    def _want(self, source: int, queue: _Queue[T], outputs: int) -> None:
        heads = self._inputs[source].heads
        for output in ports_in(outputs):
            heads.setdefault(output, []).append(queue)
            self._wanted_by[output] |= 1 << source

    def _unwant(self, source: int, queue: _Queue[T], outputs: int) -> None:
        heads = self._inputs[source].heads
        for output in ports_in(outputs):
            heads[output].remove(queue)
            if not heads[output]:
                del heads[output]
                self._wanted_by[output] &= ~(1 << source)
