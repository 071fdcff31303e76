"""When each task of a job runs. Transfers that are in flight together share their xPU's links and memory."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from upn512.protocol import InputError
from upn512.workloads.jobs import Job, Program, Transfer
from upn512.workloads.jobs.job import SEND

from .costs import Cost
from .meetings import Place

Plan = Mapping[Transfer, Cost]
"""An algorithm for each transfer."""

_FULL = 1 - 1e-9


class Times(NamedTuple):
    """In microseconds, for each task of one program."""

    starts: list[float]
    ends: list[float]


def schedule(job: Job, plan: Plan, meetings: Sequence[Sequence[Place]] = ()) -> list[Times]:
    """The times of each program's tasks."""
    clock = _Clock()
    ranks = [_Rank(program, plan, clock) for program in job.programs]
    for places in meetings:
        meeting = _Meeting(len(places), [])
        for number, index in places:
            ranks[number].meetings[index] = meeting
    for rank in ranks:
        rank.begin()
    clock.run()
    for program, rank in zip(job.programs, ranks, strict=True):
        if stuck := rank.unfinished():
            raise InputError(
                f"rank {program.rank} never gets to run {program.tasks[stuck[0]].name[:60]!r}: the "
                "dependencies form a cycle, or the ranks call their collectives in different orders"
            )
    return [rank.times for rank in ranks]


def fair_rates(uses: Sequence[Sequence[float]]) -> list[float]:
    """The speed of each flow, up to 1, its speed alone. All speed up alike until a resource is full."""
    rates, rising = [0.0] * len(uses), set(range(len(uses)))
    taken = [0.0] * len(uses[0])
    while rising:
        demands = [sum(column) for column in zip(*(uses[flow] for flow in rising), strict=True)]
        step = min((1 - used) / demand for used, demand in zip(taken, demands, strict=True) if demand)
        step = min(step, 1 - rates[min(rising)])
        taken = [used + step * demand for used, demand in zip(taken, demands, strict=True)]
        for flow in list(rising):
            rates[flow] += step
            blocked = any(use and used >= _FULL for use, used in zip(uses[flow], taken, strict=True))
            if blocked or rates[flow] >= _FULL:
                rising.remove(flow)
    return rates


class _Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._due: list[tuple[float, int, Callable[[int], None], int]] = []
        self._order = count()

    def later(self, us: float, callback: Callable[[int], None], argument: int) -> None:
        heapq.heappush(self._due, (self.now + us, next(self._order), callback, argument))

    def run(self) -> None:
        while self._due:
            self.now, _, callback, argument = heapq.heappop(self._due)
            callback(argument)


@dataclass
class _Meeting:
    missing: int
    waiting: list[tuple[Callable[[int], None], int]]


@dataclass
class _Flow:
    cost: Cost
    left_us: float
    """Of streaming, at its speed alone."""
    rate: float = 1.0


class _Rank:
    def __init__(self, program: Program, plan: Plan, clock: _Clock) -> None:
        self._tasks, self._plan, self._clock = program.tasks, plan, clock
        self.times = Times([0.0] * len(self._tasks), [-1.0] * len(self._tasks))
        self.meetings: dict[int, _Meeting] = {}
        self._missing = [len(task.after) for task in self._tasks]
        self._followers: list[list[int]] = [[] for _ in self._tasks]
        for index, task in enumerate(self._tasks):
            for earlier in task.after:
                self._followers[earlier].append(index)
        self._streams: dict[str, deque[int]] = defaultdict(deque)
        self._flows: dict[int, _Flow] = {}
        self._shared_at = 0.0
        self._sharings = 0

    def begin(self) -> None:
        for index, missing in enumerate(self._missing):
            if not missing:
                self._arrive(index)

    def unfinished(self) -> list[int]:
        return [index for index, end in enumerate(self.times.ends) if end < 0]

    def _arrive(self, index: int) -> None:
        meeting, transfer = self.meetings.get(index), self._tasks[index].transfer
        if meeting is None:
            self._queue(index)
            return
        if transfer and transfer.name == SEND:
            self._queue(index)
        else:
            meeting.waiting.append((self._queue, index))
        meeting.missing -= 1
        if not meeting.missing:
            for queue, waiting in meeting.waiting:
                queue(waiting)

    def _queue(self, index: int) -> None:
        stream = self._streams[self._tasks[index].stream]
        stream.append(index)
        if len(stream) == 1:
            self._start(index)

    def _start(self, index: int) -> None:
        task = self._tasks[index]
        self.times.starts[index] = self._clock.now
        if task.transfer is None:
            self._clock.later(task.us, self._end, index)
        elif (cost := self._plan[task.transfer]).busy_us:
            self._advance()
            self._flows[index] = _Flow(cost, cost.busy_us)
            self._share()
        else:
            self._clock.later(cost.latency_us, self._end, index)

    def _end(self, index: int) -> None:
        self.times.ends[index] = self._clock.now
        stream = self._streams[self._tasks[index].stream]
        stream.popleft()
        if stream:
            self._start(stream[0])
        for follower in self._followers[index]:
            self._missing[follower] -= 1
            if not self._missing[follower]:
                self._arrive(follower)

    def _advance(self) -> None:
        for flow in self._flows.values():
            flow.left_us = max(0.0, flow.left_us - flow.rate * (self._clock.now - self._shared_at))
        self._shared_at = self._clock.now

    def _share(self) -> None:
        """Set the rates anew, and wake when the first flow has streamed."""
        self._sharings += 1
        if flows := list(self._flows.values()):
            rates = fair_rates([flow.cost.uses for flow in flows]) if len(flows) > 1 else [1.0]
            for flow, rate in zip(flows, rates, strict=True):
                flow.rate = rate
            self._clock.later(min(flow.left_us / flow.rate for flow in flows), self._streamed, self._sharings)

    def _streamed(self, sharing: int) -> None:
        if sharing == self._sharings:
            self._advance()
            index = min(self._flows, key=lambda each: self._flows[each].left_us / self._flows[each].rate)
            self._clock.later(self._flows.pop(index).cost.latency_us, self._end, index)
            self._share()
