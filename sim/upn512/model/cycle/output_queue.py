"""An output queue by rules Q1 to Q4."""

from collections import deque
from collections.abc import Sequence

from upn512.protocol import SwitchConfig
from upn512.protocol.config import OUTPUT_QUEUE_RUNS, PATHS, VCS

from .beats import Beat
from .crossbar import Delivery, Room
from .tiled import Carried

STORE_CYCLES = 2
"""From a beat's arrival until it can be chosen. It leaves in the cycle after that."""
ENGINE_SPACING = 7

Flit = tuple[Beat, int]
_Run = deque[tuple[int, Carried[Flit]]]


class OutputQueueModel:
    """The queue before a link, or without `forwarding` the one before an engine."""

    def __init__(self, config: SwitchConfig, *, forwarding: bool) -> None:
        self.config = config
        self.runs: list[deque[_Run]] = [deque() for _ in range(VCS if forwarding else 1)]
        """For each VC, oldest first. A run holds each beat with the cycle from which it can be chosen."""
        self._spacing = 1 if forwarding else ENGINE_SPACING
        self._arriving: list[_Run | None] = [None] * PATHS
        self._now = self._room = self._last_vc = self._next_start = 0
        self._inside = False
        self._leaving: Carried[Flit] | None = None

    def step(
        self, paths: Sequence[Carried[Flit] | None], free: bool, sink: Room
    ) -> tuple[Room, Delivery[Flit]]:
        """What the crossbar sees, and what the sink sees."""
        leaving, room = self._leaving, self._room
        free &= not leaving or room == (1 << len(self.runs)) - 1
        self._room = sum(
            (sum(map(len, runs)) < self.config.output_queue_beats and len(runs) < OUTPUT_QUEUE_RUNS) << vc
            for vc, runs in enumerate(self.runs)
        )
        self._leaving = self._take(sink.vcs)
        for path, carried in enumerate(paths):
            if carried:
                self._store(path, carried)
        self._now += 1
        delivery = Delivery(free, leaving.origin, leaving.flit) if leaving else Delivery(free)
        return sink._replace(vcs=room), delivery

    def _store(self, path: int, carried: Carried[Flit]) -> None:
        beat, run = carried.flit[0], self._arriving[path]
        if run is None:
            run = deque()
            self.runs[beat.vc % len(self.runs)].append(run)
        run.append((self._now + STORE_CYCLES, carried))
        self._arriving[path] = None if beat.last and not carried.more else run

    def _take(self, room: int) -> Carried[Flit] | None:
        if not self._inside:
            ready = [
                vc
                for vc, runs in enumerate(self.runs)
                if room >> vc & 1 and runs and runs[0] and runs[0][0][0] <= self._now
            ]
            if not ready or self._now < self._next_start:
                return None
            self._last_vc = min(ready, key=lambda vc: vc == self._last_vc)
            self._next_start = self._now + self._spacing
        runs = self.runs[self._last_vc]
        _, carried = runs[0].popleft()
        self._inside = not carried.flit[0].last
        if not self._inside and not carried.more:
            runs.popleft()
        return carried
