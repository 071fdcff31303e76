"""Fairness in a crossbar: taking turns, and the watch that keeps a queue from being passed over for ever."""

from collections.abc import Sequence
from typing import NamedTuple

from ..portsets import next_in_turn

OTHER_COS_COST = 8


class Multicast(NamedTuple):
    """A frame for a set of outputs."""

    ports: int = 0
    vc: int = 0
    traffic_class: int = 0


class RoundRobin:
    """Chooses the first member after the one served last."""

    def __init__(self) -> None:
        self.last = -1

    def choose(self, members: int) -> int:
        return next_in_turn(members, self.last)


class StarvationGuard:
    """X4 at one input. It visits each queue, then each multicast source, and stays while that has a frame.

    It sees a source one cycle late, and judges it one cycle later still. With tiles it goes through one
    column after the other, and `frame` counts outputs from the start of that `column`.
    """

    def __init__(
        self, spans: Sequence[range], vcs: int, cos_count: int, multicasts: int, starvation_limit: int
    ) -> None:
        self._ports, self._vcs, self._cos_count, self._multicasts, self._starvation_limit = (
            len(spans[0]),
            vcs,
            cos_count,
            multicasts,
            starvation_limit,
        )
        self._spans = spans
        self.source = self.column = 0
        self.frame = Multicast()
        self.urgent = False
        self._port = self._age = self._stayed = 0
        self._cos_waits = self._alive = self._allowed = self._leaving = False

    def step(
        self,
        waiting: Sequence[int],
        multicasts: Sequence[Multicast],
        eligible: Sequence[int],
        blocked: Sequence[int],
        started: tuple[int, int] | None,
    ) -> None:
        """`started` is the source and the outputs of a frame that starts in this cycle."""
        source, watched, leaving, starved = (
            self.source,
            self.frame,
            self._leaving,
            self._age >= self._starvation_limit,
        )
        is_queue, first = source < self._cos_count, self._spans[self.column].start

        def part(outputs: int) -> int:
            return outputs >> first & (1 << self._ports) - 1

        served = started is not None and started[0] == source and bool(part(started[1]) & watched.ports)
        self._leaving = not leaving and self._stayed >= 2 and (served or not self._alive)
        self.urgent = starved and self._allowed and not leaving
        reachable = watched.ports & ~part(blocked[watched.vc])
        self._alive, self._allowed = bool(reachable), bool(reachable & part(eligible[watched.traffic_class]))

        if is_queue:
            self.frame = Multicast(
                part(waiting[source]) & 1 << self._port, source % self._vcs, source // self._vcs
            )
        else:
            offer = multicasts[source - self._cos_count]
            self.frame = offer._replace(ports=part(offer.ports))
        self._stayed += 1
        if leaving:
            self._age = self._stayed = 0
            self._port += 1
            if not self._cos_waits or self._port == self._ports:
                self._port, self.source = 0, (source + 1) % (self._cos_count + self._multicasts)
                self.column = (self.column + (self.source == 0)) % len(self._spans)
        elif started and not starved:
            self._age += 1 if is_queue and started[0] == source else OTHER_COS_COST
        self._cos_waits = is_queue and bool(part(waiting[source]))
