"""Finds, in a measured timeline, what each collective waited for and what waited for it.

A profiler records times, not dependencies. The time in which the xPU stood waiting for a collective is cut
out. All the rest is kept as compute, gaps included, and cut where collectives start or are waited for.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import inf
from typing import NamedTuple

from .job import Program, Task, Transfer

_LEAST_STALL_US = 10.0
"""A shorter gap is the usual one between two kernels."""


class Activity(NamedTuple):
    """Something that ran, in microseconds."""

    start: float
    end: float
    launch: float = -inf
    """When the host asked for it, if that is known."""


class Measured(NamedTuple):
    transfer: Transfer
    activity: Activity
    stream: str


class _Spans:
    """The union of some intervals."""

    def __init__(self, spans: Iterable[tuple[float, float]]) -> None:
        self._starts, self._ends = [-inf], [-inf]
        for start, end in sorted(spans):
            if start <= self._ends[-1]:
                self._ends[-1] = max(end, self._ends[-1])
            else:
                self._starts.append(start)
                self._ends.append(end)
        lengths = (end - start for start, end in zip(self._starts[1:], self._ends[1:], strict=True))
        self._covered = list(accumulate(lengths, initial=0.0))

    def last_before(self, time: float) -> tuple[float, float]:
        """The last one that starts before `time`."""
        index = bisect_left(self._starts, time) - 1
        return self._starts[index], self._ends[index]

    def covered_until(self, time: float) -> float:
        index = bisect_left(self._starts, time) - 1
        return self._covered[index] - max(0.0, self._ends[index] - time)


class Timeline:
    """One rank's `work`, the spans in which its host was `blocked` on the xPU, and its `deadlines`.

    A deadline is a time on the host by which all collectives that it had launched must have ended.
    """

    def __init__(
        self, work: Iterable[Activity], blocked: Iterable[Activity], deadlines: Iterable[float]
    ) -> None:
        self._work = sorted(work)
        self._busy, self._blocked = (_Spans(each[:2] for each in spans) for spans in (self._work, blocked))
        self._deadlines = sorted(deadlines)
        by_launch = sorted((_launched(each), each.end) for each in self._work)
        self._launches = [launch for launch, _ in by_launch]
        self._done = list(accumulate((end for _, end in by_launch), max, initial=-inf))

    def fill(self, program: Program, calls: Sequence[Measured], start: float, end: float) -> None:
        """Give `program` the tasks of the time from `start` to `end`."""
        issued: dict[float, list[int]] = defaultdict(list)
        awaited: dict[float, list[int]] = defaultdict(list)
        stalls = []
        for number, (_, activity, _) in enumerate(calls):
            issued[min(activity.start, self._reached(_launched(activity)))].append(number)
            if (stall := self._stall(activity)) is not None:
                stalls.append((stall, activity.end))
                awaited[activity.end].append(number)
            elif (index := bisect_right(self._deadlines, _launched(activity))) < len(self._deadlines):
                awaited[max(activity.end, self._reached(self._deadlines[index]))].append(number)
        stalled, clock = _Spans(stalls), start
        after: list[int] = []
        tasks: dict[int, int] = {}
        for time in sorted({*issued, *awaited, end}):
            now = time - stalled.covered_until(time)
            after, clock = [program.compute("compute", max(0.0, now - clock), after)], now
            after += [tasks[number] for number in awaited[time] if number in tasks]
            ready = tuple(after)
            for number in issued[time]:
                transfer, _, stream = calls[number]
                tasks[number] = program.add(Task(transfer.name, stream, ready, transfer=transfer))
                after += [tasks[number]] * (number in awaited[time])

    def _reached(self, time: float) -> float:
        """When the xPU had done all that the host had launched by `time`."""
        return max(time, self._done[bisect_left(self._launches, time)])

    def _stall(self, call: Activity) -> float | None:
        """Since when the xPU had been waiting when `call` ended, or None if nothing shows that it waited."""
        idle = self._busy.last_before(call.end)[1]
        if idle > call.end:
            return None
        first, following = (bisect_left(self._work, (time,)) for time in (call.start, call.end))
        wanted = self._work[following].launch if following < len(self._work) else call.end
        since, until = self._blocked.last_before(call.end)
        if until >= call.end:
            wanted = min(wanted, since)
        stall = min(call.end, max(idle, wanted, call.start))
        return stall if first == following or call.end - stall >= _LEAST_STALL_US else None


def _launched(activity: Activity) -> float:
    return activity.start if activity.launch == -inf else min(activity.launch, activity.start)
