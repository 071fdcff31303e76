"""A flow: the transfers to one destination in one class, cut into segments within a window."""

from collections import deque
from collections.abc import Callable, Iterator

from upn512.protocol.routes import Route
from upn512.protocol.transport import KEY_BITS

from ..node import Node
from ..paths import Paths
from ..scheduler import Scheduler
from .transfer import FlowKey, Transfer
from .window import FRAME_OVERHEAD, Window

_TURN_BYTES = 1 << 16
"""What a transfer may send before the next one of its group has a turn."""

Launch = Callable[["Flow", Transfer, int, bytes, int, bool], bytes]
"""Makes a segment's frame, given its flow, transfer, start, payload and plane, and whether to ask."""


class Flow:
    """The scheduler's source for one `FlowKey`. Groups take turns by the segment."""

    __slots__ = (
        "_launch",
        "_node",
        "_paths",
        "_plane",
        "_queues",
        "_scheduler",
        "_turn",
        "key",
        "window",
    )

    def __init__(self, key: FlowKey, node: Node, paths: Paths, scheduler: Scheduler, launch: Launch) -> None:
        self.key = key
        self.window = Window(node.setup)
        self._node = node
        self._paths = paths
        self._scheduler = scheduler
        self._launch = launch
        self._queues: dict[int, deque[Transfer]] = {}
        """By the space of their keys, in the order of the turns."""
        self._turn = 0
        self._plane = 0

    def __iter__(self) -> Iterator[Transfer]:
        return (transfer for queue in self._queues.values() for transfer in queue)

    def add(self, transfer: Transfer) -> None:
        """Queue a transfer that has bytes ready."""
        transfer.queued = True
        self._queues.setdefault(transfer.first.key >> KEY_BITS, deque()).append(transfer)
        self.wake()

    def wake(self) -> None:
        """Have the scheduler ask for frames."""
        if self._queues:
            self._scheduler.wake(self, self.key.vc, priority=self.key.priority, urgent=self.key.urgent)

    def head(self) -> Transfer | None:
        """The transfer whose turn it is."""
        while self._queues:
            space, queue = next(iter(self._queues.items()))
            while queue and queue[0].done:
                queue.popleft()
            if queue:
                return queue[0]
            del self._queues[space]
        return None

    def next_frame(self, plane: int) -> bytes | None:
        """The next segment's frame, if the window is open and this plane should carry it."""
        transfer = self.head()
        if transfer is None or not self.window.is_open(transfer.route):
            return None
        if not self._suits(plane, transfer.route):
            return None
        self._plane = plane
        start, payload = transfer.sent, self._cut(transfer)
        last = not (self._queues or transfer.followed)
        ack_now = self.window.sent(transfer.route, len(payload) + FRAME_OVERHEAD, last=last)
        return self._launch(self, transfer, start, payload, plane, ack_now)

    def _suits(self, plane: int, route: Route) -> bool:
        planes = self._paths.to(route.xpus)
        if self._node.setup.balance == "flowlet" and self.window.in_flight and self._plane in planes:
            return plane == self._plane
        # With no plane in common, a multicast goes anyway and unicast repairs reach the rest.
        return plane in planes or (not planes and route.group is not None)

    def _cut(self, transfer: Transfer) -> bytes:
        start, space = transfer.sent, transfer.first.key >> KEY_BITS
        transfer.sent = min(transfer.ready, start + transfer.segment_bytes(self._node.config))
        transfer.queued = transfer.sent < transfer.ready
        self._turn += transfer.sent - start
        queue = self._queues.pop(space)
        if not transfer.queued:
            queue.popleft()
            self._turn = 0
        elif self._turn >= _TURN_BYTES:
            queue.rotate(-1)
            self._turn = 0
        if queue:
            self._queues[space] = queue
        return transfer.data[start : transfer.sent].tobytes()
