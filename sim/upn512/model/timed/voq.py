"""What waits at one input of a crossbar, and which of it the input asks for next: X1, X3, X4, X7 and X8."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from upn512.model.class_queues import ClassQueues
from upn512.model.portsets import next_in_turn
from upn512.protocol.config import VCS

STARVATION_LIMIT = 32
OTHER_COS_COST = 8
"""X4: a frame of another VC or class counts this many times towards `STARVATION_LIMIT`."""
REPLIES = VCS
"""The multicast source after those of the two VCs."""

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

    @property
    def cos(self) -> int:
        return self.traffic_class * VCS + self.vc


class Request(NamedTuple, Generic[T]):
    """One attempt. `source` is a CoS, or after those a multicast source."""

    source: int
    job: Job[T]
    outputs: int
    urgent: bool = False


class Input(Generic[T]):
    """A queue for each output and CoS (VC and class), and the multicast sources."""

    def __init__(self, cos_count: int) -> None:
        self.cos_count = cos_count
        self.multicasts: list[deque[Job[T]]] = [deque() for _ in range(REPLIES + 1)]
        """What each multicast source offers: one frame of each VC, and every reply."""
        self._behind = [ClassQueues[Job[T]]() for _ in range(VCS)]
        """For each VC, the multicast frames that are not yet on offer."""
        self._lost: set[int] = set()
        """The classes that have lost a request since the last start."""
        self._queues: dict[tuple[int, int], deque[Job[T]]] = {}
        self._waiting: dict[int, int] = {}
        """For each CoS in use, the outputs that it has frames for."""
        self.last_output = self._last_vc = self._last_multicast = -1
        self._multicast_first = False
        self._watched, self._age = (-1, 0), 0

    def add(self, job: Job[T]) -> None:
        """Queue a unicast frame."""
        self._queues.setdefault((job.cos, job.outputs.bit_length() - 1), deque()).append(job)
        self._waiting[job.cos] = self._waiting.get(job.cos, 0) | job.outputs

    def holds(self, cos: int, outputs: int) -> bool:
        """Whether a unicast frame of this CoS waits for one of `outputs`."""
        return bool(self._waiting.get(cos, 0) & outputs)

    def add_multicast(self, job: Job[T]) -> None:
        """Queue a multicast frame."""
        self._behind[job.vc].add(job, job.traffic_class)
        self._offer_next(job.vc)

    def _offer_next(self, vc: int) -> None:
        if self._behind[vc] and not self.multicasts[vc]:
            self.multicasts[vc].append(self._behind[vc].take())

    def wanted(self) -> int:
        """The outputs that it could ask for."""
        outputs = 0
        for ports in self._waiting.values():
            outputs |= ports
        for jobs in self.multicasts:
            for job in jobs:
                outputs |= job.outputs
        return outputs

    def request(
        self, takers: Sequence[int], alive: Sequence[int], eligible: Sequence[int]
    ) -> Request[T] | None:
        """What to ask for, given the outputs that can take each CoS now, and each VC and class at all."""
        job = self._watched_job() if self._age >= STARVATION_LIMIT else None
        if job and job.outputs & alive[job.vc] & eligible[job.traffic_class]:
            if outputs := job.outputs & takers[job.cos]:
                return Request(self._watched[0], job, 1 << self._next_output(outputs), urgent=True)
            return None
        top = self._top_class(takers, alive, eligible)
        by_vc = [self._waiting.get(cos, 0) & takers[cos] for cos in range(top * VCS, (top + 1) * VCS)]
        outputs = by_vc[0] | by_vc[1]
        if (self._multicast_first or not outputs) and (request := self._request_multicast(takers, top)):
            self._multicast_first = False
            return request
        if not outputs:
            return None
        self._multicast_first, output = True, self._next_output(outputs)
        ready = (by_vc[0] >> output & 1) | (by_vc[1] >> output & 1) << 1
        cos = top * VCS + next_in_turn(ready, self._last_vc)
        return Request(cos, self._queues[cos, output][0], 1 << output)

    def lose(self, request: Request[T]) -> None:
        """Other inputs have won the request's outputs."""
        self._lost.add(request.job.traffic_class)

    def start(self, request: Request[T], won: int, alive: Sequence[int]) -> None:
        """The frame goes to the outputs `won`."""
        source, job = request.source, request.job
        watched = self._watched_job()
        if watched is None or not watched.outputs & alive[watched.vc]:
            watched = self._watch_next(alive)
        job.outputs &= ~won
        self._lost.clear()
        if source < self.cos_count:
            self._last_vc = job.vc
            self.take(source, won)
        else:
            self._last_multicast = source - self.cos_count
            if not job.outputs:
                self.multicasts[self._last_multicast].remove(job)
                self._offer_next(job.vc)
        if source == self._watched[0] and (watched is job or source >= self.cos_count):
            self._watch_next(alive)
        else:
            self._age += 1 if source == self._watched[0] else OTHER_COS_COST

    def take(self, cos: int, output_set: int) -> Job[T] | None:
        """Remove the head of the queue for the one output in this set, if it has any."""
        key = cos, output_set.bit_length() - 1
        if key not in self._queues:
            return None
        job = self._queues[key].popleft()
        job.outputs = 0
        if not self._queues[key]:
            del self._queues[key]
            self._waiting[cos] &= ~output_set
            if not self._waiting[cos]:
                del self._waiting[cos]
        return job

    def _next_output(self, outputs: int) -> int:
        self.last_output = next_in_turn(outputs, self.last_output)
        return self.last_output

    def _top_class(self, takers: Sequence[int], alive: Sequence[int], eligible: Sequence[int]) -> int:
        """X7: the highest class with a frame that can go, or that is worth waiting for."""
        top = 0
        offers = [(job.cos, job.outputs) for jobs in self.multicasts for job in jobs if job.traffic_class]
        for cos, outputs in (*self._waiting.items(), *offers):
            index, vc = divmod(cos, VCS)
            if index > top and outputs & (
                takers[cos] if index in self._lost else alive[vc] & eligible[index]
            ):
                top = index
        return top

    def _request_multicast(self, takers: Sequence[int], traffic_class: int) -> Request[T] | None:
        for step in range(1, len(self.multicasts) + 1):
            multicast = (self._last_multicast + step) % len(self.multicasts)
            for job in self.multicasts[multicast]:
                if job.traffic_class == traffic_class and (outputs := job.outputs & takers[job.cos]):
                    return Request(self.cos_count + multicast, job, outputs)
        return None

    def _watched_job(self) -> Job[T] | None:
        source = self._watched[0]
        jobs = (
            self._queues.get(self._watched)
            if source < self.cos_count
            else self.multicasts[source - self.cos_count]
        )
        return jobs[0] if jobs else None

    def _watch_next(self, alive: Sequence[int]) -> Job[T] | None:
        """Move the watch on to the next queue that has a frame for a living output."""
        source, output = self._watched
        places = [(self.cos_count + multicast, 0) for multicast, jobs in enumerate(self.multicasts) if jobs]
        for cos, ports in self._waiting.items():
            if ports := ports & alive[cos % VCS]:
                places += [(cos, next_in_turn(ports, -1)), (cos, next_in_turn(ports, output))]
        later = [place for place in places if place > (source, output)]
        self._watched, self._age = min(later or places, default=self._watched), 0
        return self._watched_job()
