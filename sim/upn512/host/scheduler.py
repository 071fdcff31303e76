"""An xPU's send scheduler: it keeps every link busy and every queue short."""

from collections import OrderedDict
from typing import TYPE_CHECKING, Protocol

from upn512.protocol.config import VCS

from .fabric import REQUESTS, RESPONSES

if TYPE_CHECKING:
    from .network import Network

HIGH_WATER_BEATS = 64
"""A queue is filled to this when the link begins to take its last frame."""


class Source(Protocol):
    """Something with frames to send. A frame is made only when a link has room for it."""

    def next_frame(self, plane: int) -> bytes | None:
        """A frame for this plane, or None to be left alone there until the next `wake`."""


_Ring = OrderedDict[Source, None]


class Scheduler:
    """Sources take turns frame by frame on each link and VC, urgent ones before the others.

    A link takes one frame from each VC in turn, which would let only one acknowledgement past each
    large request. So requests are held here until as many bytes of responses have gone, or all.
    """

    def __init__(self, network: "Network", port: int) -> None:
        self._network = network
        self._port = port
        self._planes = range(network.fabric.planes)
        self._high_water = HIGH_WATER_BEATS * network.config.beat_bytes
        self._rings = [[(_Ring(), _Ring()) for _ in self._planes] for _ in range(VCS)]
        self._first_plane = [0] * VCS
        self._owed_to_responses = [0] * len(self._planes)
        self._requests_turn: set[int] = set()

    def wake(self, source: Source, vc: int, plane: int | None = None, *, urgent: bool = False) -> None:
        """Ask `source` for frames again, on one plane or on all."""
        for each in self._planes if plane is None else (plane,):
            self._rings[vc][each][not urgent][source] = None
        self._network.hungry[self._port, vc] = None

    def post(self, plane: int, vc: int, frame: bytes) -> None:
        """Queue a small frame ahead of all sources. It is lost if the link is down."""
        if self._network.up[plane][self._port]:
            self._network.fabric.send(plane, self._port, vc, frame)
            if vc == RESPONSES:
                self._owed_to_responses[plane] -= len(frame)

    def drained(self, plane: int, vc: int) -> None:
        """A queue has run empty."""
        self._network.hungry[self._port, vc] = None
        if vc == RESPONSES and any(self._rings[REQUESTS][plane]):
            if self._owed_to_responses[plane] <= 0:
                self._requests_turn.add(plane)
            self._network.hungry[self._port, REQUESTS] = None

    def fill(self, vc: int) -> None:
        """Top up the queues of one VC, dealing frames to the planes in turn."""
        fabric, port, rings = self._network.fabric, self._port, self._rings[vc]
        first = self._first_plane[vc]
        room = {
            plane: self._high_water - fabric.backlog(plane, port, vc)
            for plane in (*self._planes[first:], *self._planes[:first])
            if any(rings[plane])
            and self._network.up[plane][port]
            and (vc == RESPONSES or self._may_request(plane))
        }
        while room:
            for plane in list(room):
                frame = self._take(rings[plane], plane) if room[plane] > 0 else None
                if frame is None:
                    del room[plane]
                else:
                    fabric.send(plane, port, vc, frame)
                    room[plane] -= len(frame)
                    owed = self._owed_to_responses
                    owed[plane] = len(frame) if vc == REQUESTS else owed[plane] - len(frame)
                    self._first_plane[vc] = (plane + 1) % len(self._planes)

    def _may_request(self, plane: int) -> bool:
        if plane in self._requests_turn:
            self._requests_turn.remove(plane)
            return True
        return not self._network.fabric.backlog(plane, self._port, RESPONSES)

    @staticmethod
    def _take(rings: tuple[_Ring, _Ring], plane: int) -> bytes | None:
        for ring in rings:
            while ring:
                source = ring.popitem(last=False)[0]
                frame = source.next_frame(plane)
                if frame is not None:
                    ring[source] = None
                    return frame
        return None
