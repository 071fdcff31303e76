"""Transfers, and the flows that cut them into segments within a window."""

from typing import TYPE_CHECKING, NamedTuple

from upn512.protocol import RunError
from upn512.protocol.transport import Segment

from ..loop import Handle, Loop, What
from ..memory import Bytes
from .framing import Route

if TYPE_CHECKING:
    from ..manager import Binding
    from .outbox import Outbox

_TURN_BYTES = 1 << 16
"""What a transfer may send before the next one in its flow has a turn."""
_FIRST_WINDOW = 0.6
"""Of a round trip's bytes: enough for an idle path, and less than an ingress buffer."""
_ASKED_SHARE = 0.25
"""Of the window: what a flow sends between two requests for an acknowledgement."""
_QUEUED_FRAMES = 2
_QUEUED_DISPATCH_FRAMES = 5
_QUEUED_STREAM_FRAMES = 8
"""The frames that a flow aims to keep waiting in each switch. A stream that is passed on as it comes
needs more, since the acknowledgements that run against it wait behind a frame at every step."""
_BROADCAST_FRAMES = 24
"""The window to a group's address, with one more for each member. Every member acknowledges a quarter
window at a time, and each acknowledgement takes the crossbar from a multicast, so they must be rare."""
FRAME_OVERHEAD = 128
"""What a frame costs in a window beside its payload: a small one still takes a cell of buffer."""


class Unreachable(RunError):
    """An operation failed because an xPU could not be reached."""

    def __init__(self, what: str, cause: str) -> None:
        super().__init__(what, cause)
        self.cause = cause

    def __str__(self) -> str:
        return ": ".join(self.args)


class Lane(NamedTuple):
    """What the transfers of one flow share: a destination port or else a group, and their treatment."""

    port: int | None
    group: "Binding | None"
    vc: int
    priority: int
    urgent: bool


class Transfer(Handle[None]):
    """Bytes on their way. It ends when every receiver has acknowledged them all."""

    __slots__ = ("data", "first", "flow", "followed", "queued", "ready", "route", "sent", "unacknowledged")

    def __init__(
        self, loop: Loop, what: What, flow: "Flow", route: Route, first: Segment, data: Bytes
    ) -> None:
        super().__init__(loop, what)
        self.flow = flow
        self.route = route
        self.first = first
        """The opcode, key and offset of the first segment."""
        self.data = data
        self.ready = 0
        self.sent = 0
        self.unacknowledged = 0
        self.queued = False
        self.followed = False
        """Whether it is a piece of a stream, whose later pieces will ask for its acknowledgement."""

    def release(self, ready: int) -> None:
        """Let the first `ready` bytes go."""
        self.ready = max(self.ready, min(ready, len(self.data)))
        if not self.done and not self.queued and (self.ready > self.sent or not len(self.data)):
            self.flow.add(self)

    def cancel(self) -> None:
        """Send no more, and fail. Segments that have left may still arrive."""
        if not self.done:
            self.fail(RunError(f"cancelled: {self.what}"))


class Packet:
    """A segment that some receiver has not acknowledged."""

    __slots__ = ("cost", "first_sent", "receivers", "segment", "transfer")

    def __init__(self, transfer: Transfer, segment: Segment, now: int) -> None:
        self.transfer = transfer
        self.segment = segment
        self.cost = len(segment.payload) + FRAME_OVERHEAD
        self.receivers = len(transfer.route.ports)
        self.first_sent = now


class Flow:
    """The source of one lane's frames.

    The window is what the flow delivers in an unqueued round trip, plus a few frames. So a flow alone
    fills its links, while one into a crowded port leaves its ingress buffer free for others.
    """

    __slots__ = ("_in_flight", "_outbox", "_plane", "_turn", "_unasked", "_window", "lane", "transfers")

    def __init__(self, outbox: "Outbox", lane: Lane) -> None:
        self._outbox = outbox
        self.lane = lane
        self.transfers: dict[Transfer, None] = {}
        self._window = outbox.pipe_bytes * _FIRST_WINDOW
        self._in_flight = 0
        self._unasked = 0
        self._turn = 0
        self._plane = 0

    def add(self, transfer: Transfer) -> None:
        """Queue a transfer that has bytes ready."""
        if transfer.route.ports:
            transfer.queued = True
            self.transfers[transfer] = None
            self._outbox.activate(self)
        else:
            self._outbox.loop_back(transfer)

    def head(self) -> Transfer | None:
        """The transfer whose turn it is."""
        while self.transfers:
            transfer = next(iter(self.transfers))
            if not transfer.done:
                return transfer
            del self.transfers[transfer]
        return None

    def next_frame(self, plane: int) -> bytes | None:
        """The next segment's frame, if the window is open and this plane should carry it."""
        transfer = self.head()
        if transfer is None:
            return None
        window = self._window
        if transfer.route.broadcast:
            frames = _BROADCAST_FRAMES + len(transfer.route.ports)
            window = self._outbox.pipe_bytes + frames * self._outbox.frames_bytes
        if self._in_flight >= window or not self._suits(plane, transfer.route):
            return None
        start, payload = transfer.sent, self._cut(transfer)
        self._plane = plane
        self._in_flight += len(payload) + FRAME_OVERHEAD
        self._unasked += len(payload) + FRAME_OVERHEAD
        ack_now = self._unasked >= window * _ASKED_SHARE or not (self.transfers or transfer.followed)
        if ack_now:
            self._unasked = 0
        return self._outbox.launch(transfer, start, payload, plane, ack_now)

    def settle(self, packet: Packet, now: int) -> None:
        """Take a packet that needs no more acknowledgements out of the window."""
        outbox = self._outbox
        self._in_flight -= packet.cost
        frames = _QUEUED_FRAMES if self.lane.group is None else _QUEUED_DISPATCH_FRAMES
        if packet.transfer.followed:
            frames = _QUEUED_STREAM_FRAMES
        unqueued = min(1.0, outbox.timing.round_trip / max(1, now - packet.first_sent))
        aim = min(self._window * unqueued, outbox.pipe_bytes) + frames * outbox.frames_bytes
        self._window += (aim - self._window) * min(1.0, 2 * packet.cost / self._window)
        if self.transfers:
            outbox.activate(self)

    def _suits(self, plane: int, route: Route) -> bool:
        planes = self._outbox.planes_to(route.ports)
        if self._outbox.flowlets and self._in_flight and self._plane in planes:
            return plane == self._plane
        # With no plane in common, a multicast goes anyway and unicast repairs reach the rest.
        return plane in planes or (not planes and route.group is not None)

    def _cut(self, transfer: Transfer) -> bytes:
        start = transfer.sent
        transfer.sent = min(transfer.ready, start + transfer.route.segment_bytes(self._outbox.config))
        self._turn += transfer.sent - start
        transfer.queued = transfer.sent < transfer.ready
        if not transfer.queued or self._turn >= _TURN_BYTES:
            self._turn = 0
            del self.transfers[transfer]
            if transfer.queued:
                self.transfers[transfer] = None
        return transfer.data[start : transfer.sent].tobytes()
