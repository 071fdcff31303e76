"""The queue of future events."""

import heapq
import itertools
from collections.abc import Callable
from typing import Any


class Clock:
    """Runs actions in the order of their cycles, and within a cycle in the order of asking."""

    def __init__(self) -> None:
        self.now = 0
        self._events: list[tuple[int, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = itertools.count()

    def at(self, cycle: int, action: Callable[..., None], *arguments: Any) -> None:
        """Call `action` in a cycle that has not passed."""
        heapq.heappush(self._events, (cycle, next(self._order), action, arguments))

    def run(self, until: int, stop: Callable[[], object]) -> bool:
        """Run to `until`, or to the end of the first cycle after which `stop` holds, and say if it does."""
        events = self._events
        while not stop():
            if not events or events[0][0] > until:
                self.now = max(self.now, until)
                return False
            self.now = now = events[0][0]
            while events and events[0][0] == now:
                _, _, action, arguments = heapq.heappop(events)
                action(*arguments)
        return True


class Timer:
    """A deadline that may move often. It keeps one event queued, however often it is put off."""

    def __init__(self, clock: Clock, expire: Callable[[], None]) -> None:
        self.deadline: int | None = None
        self._clock = clock
        self._expire = expire
        self._queued: int | None = None

    def set(self, deadline: int | None) -> None:
        """Expire at `deadline` instead, or with None never."""
        self.deadline = None if deadline is None else max(deadline, self._clock.now)
        if self.deadline is not None and (self._queued is None or self.deadline < self._queued):
            self._queued = self.deadline
            self._clock.at(self.deadline, self._look)

    def _look(self) -> None:
        if self._queued != self._clock.now:
            return
        self._queued = None
        if self.deadline == self._clock.now:
            self.deadline = None
            self._expire()
        else:
            self.set(self.deadline)
