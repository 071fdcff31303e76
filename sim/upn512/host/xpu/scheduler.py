"""An xPU's send scheduler: it keeps every link busy and every queue short."""

from collections import OrderedDict
from typing import Protocol

from upn512.protocol.config import VCS

from ..interface.hardware import REQUESTS, RESPONSES, Links
from .node import Node
from .paths import Paths

HIGH_WATER_BEATS = 64
"""A queue is filled to this when the link begins to take its last frame."""
MOST_PASSED_OVER = 16
"""The frames of higher levels after which a waiting level sends one."""
_BULK = 0
"""The level of priority 0."""


class Source(Protocol):
    """Something with frames to send. A frame is made only when a link has room for it."""

    def next_frame(self, plane: int) -> bytes | None:
        """A frame for this plane, or None to be left alone there until the next `wake`."""


class _Arbiter:
    """The sources of one link and VC. The highest level goes first, and its sources take turns."""

    __slots__ = ("_passed_over", "levels")

    def __init__(self) -> None:
        self.levels: dict[int, OrderedDict[Source, None]] = {}
        self._passed_over: dict[int, int] = {}

    def add(self, source: Source, level: int) -> None:
        if level not in self.levels:
            self.levels[level], self._passed_over[level] = OrderedDict(), 0
        self.levels[level][source] = None

    def take(self, plane: int, lowest: int) -> bytes | None:
        """The next frame of a level from `lowest` up."""
        while levels := [level for level in self.levels if level >= lowest]:
            level = max(levels, key=lambda each: (self._passed_over[each] >= MOST_PASSED_OVER, each))
            ring = self.levels[level]
            while ring:
                source = ring.popitem(last=False)[0]
                frame = source.next_frame(plane)
                if frame is not None:
                    ring[source] = None
                    self._served(level)
                    return frame
            del self.levels[level], self._passed_over[level]
        return None

    def _served(self, level: int) -> None:
        for other in self._passed_over:
            self._passed_over[other] += other < level
        self._passed_over[level] = 0


class Scheduler:
    """Higher priorities go first, and within a priority urgent sources do. Nobody waits for ever.

    A link takes one frame from each VC in turn, which would let only one acknowledgement past each
    large request. So the next request waits here until as many bytes of responses have gone, or all.
    """

    def __init__(self, node: Node, paths: Paths, links: Links) -> None:
        self._node = node
        self.links = links
        self._paths = paths
        self._high_water = HIGH_WATER_BEATS * node.config.beat_bytes
        self._arbiters = [[_Arbiter() for _ in node.planes] for _ in range(VCS)]
        self._first_plane = [0] * VCS
        self._response_bytes = [0 for _ in node.planes]
        """All that each link was ever given."""
        self._requests_resume = [0 for _ in node.planes]
        """The bytes of responses that each link must have taken before its next request."""
        self._awaits_credits = False
        paths.on_change.append(lambda *_: self.refill())

    @property
    def backlog(self) -> bool:
        """Whether frames wait for a link."""
        return any(self.links.backlog(plane, vc) for plane in self._node.planes for vc in range(VCS))

    def wake(
        self, source: Source, vc: int, plane: int | None = None, *, priority: int = 0, urgent: bool = False
    ) -> None:
        """Ask `source` for frames again, on one plane or on all."""
        for each in self._node.planes if plane is None else (plane,):
            self._arbiters[vc][each].add(source, 2 * priority + urgent)
        self.refill()

    def post(self, plane: int, vc: int, frame: bytes) -> None:
        """Queue a small frame ahead of all sources. It is lost if the link is down."""
        if self._paths.is_up(plane):
            self.links.send(plane, vc, frame)
            if vc == RESPONSES:
                self._response_bytes[plane] += len(frame)
                self.refill()

    def refill(self) -> None:
        """Top up the queues before any more time passes."""
        self._node.loop.call_last(self._fill_both)

    def _fill_both(self) -> None:
        self._fill(RESPONSES)
        self._fill(REQUESTS)

    def _fill(self, vc: int) -> None:
        """Deal frames to the planes in turn."""
        links, arbiters, planes = self.links, self._arbiters[vc], self._node.planes
        first = self._first_plane[vc]
        room = {
            plane: self._high_water - links.backlog(plane, vc)
            for plane in (*planes[first:], *planes[:first])
            if arbiters[plane].levels
            and self._paths.is_up(plane)
            and (vc == RESPONSES or self._may_request(plane))
        }
        while room:
            for plane in list(room):
                frame = (
                    arbiters[plane].take(plane, self._lowest_level(plane, vc)) if room[plane] > 0 else None
                )
                if frame is None:
                    del room[plane]
                    continue
                links.send(plane, vc, frame)
                room[plane] -= len(frame)
                self._first_plane[vc] = (plane + 1) % len(planes)
                if vc == RESPONSES:
                    self._response_bytes[plane] += len(frame)
                else:
                    taken = self._response_bytes[plane] - links.backlog(plane, RESPONSES)
                    self._requests_resume[plane] = taken + len(frame)

    def _lowest_level(self, plane: int, vc: int) -> int:
        """Credits belong to a VC, so bulk leaves some unused for the higher priorities."""
        node, kept = self._node, self._node.setup.priority_cells
        if vc == RESPONSES or not kept or _BULK not in self._arbiters[vc][plane].levels:
            return _BULK
        if self.links.status(plane)["tx_credits_vc0"] >= node.config.reserve_cells + kept:
            return _BULK
        if not self._awaits_credits:
            self._awaits_credits = True
            node.loop.call_later(node.timing.frame // 2, self._credits_may_have_come)
        return _BULK + 1

    def _credits_may_have_come(self) -> None:
        self._awaits_credits = False
        self.refill()

    def _may_request(self, plane: int) -> bool:
        waiting = self.links.backlog(plane, RESPONSES)
        return not waiting or self._response_bytes[plane] - waiting >= self._requests_resume[plane]
