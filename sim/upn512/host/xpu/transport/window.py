"""How much a flow may have unacknowledged."""

from math import inf

from upn512.protocol.routes import Route, unicast_bytes

from ...collectives.sizes import ACK_CYCLES
from ...interface.setup import Setup

FRAME_OVERHEAD = 128
"""What a frame costs in a window beside its payload: a small one still takes a cell of buffer."""
_FIRST_WINDOW = 0.6
"""Of a round trip's bytes. On short links that fills an idle path, and is less than an ingress buffer."""
_ASKED_SHARE = 0.25
_ASKED_FRAMES = 3
"""A flow asks for an acknowledgement after that share of its window, or at the latest after these frames."""
_TRUNK_FRAMES = 9
"""What each trunk adds to the round trip that counts as unqueued. A full link keeps frames waiting at
every switch, and a flow that took those for congestion would lose to the others."""
_QUEUED_FRAMES = 2
_QUEUED_DISPATCH_FRAMES = 5
_QUEUED_STREAM_FRAMES = 8
"""The frames that a flow aims to keep waiting in each switch. A stream that is passed on as it comes
needs more, since the acknowledgements that run against it wait behind a frame at every step."""
_BROADCAST_FRAMES = 24
"""The window to a group's address, with one more for each member. Every member acknowledges a quarter
window at a time, and each acknowledgement takes the crossbar from a multicast, so they must be rare."""


class Window:
    """What the flow delivers in an unqueued round trip, plus a few frames.

    So a flow alone fills its links, while one into a crowded port leaves its ingress buffer free for others.
    """

    __slots__ = (
        "_asked",
        "_batch",
        "_bytes",
        "_ceiling",
        "_frames",
        "_pipe",
        "_round_trip",
        "_unasked",
        "in_flight",
    )

    def __init__(self, setup: Setup) -> None:
        planes = 1 if setup.balance == "flowlet" else setup.topology.planes
        self._round_trip = setup.timing.round_trip + setup.timing.trunks * _TRUNK_FRAMES * setup.timing.frame
        self._pipe = planes * self._round_trip * setup.config.beat_bytes
        """What the links that the flow may use at once carry in a round trip."""
        self._frames = planes * (unicast_bytes(setup.config) + FRAME_OVERHEAD)
        """A largest frame on each of those links."""
        self._asked = setup.config.hops * _ASKED_FRAMES * self._frames
        """An acknowledgement costs each switch on its way a turn, so across trunks they are rarer."""
        idle_pipe = planes * setup.timing.idle_round_trip * setup.config.beat_bytes
        self._bytes = max(
            self._pipe * _FIRST_WINDOW, idle_pipe + min(idle_pipe / 3, _ASKED_FRAMES * self._frames)
        )
        self._batch = max(0, planes * ACK_CYCLES * setup.config.beat_bytes - 2 * self._frames)
        """What a wide port adds to its window, and to the bytes between two requests."""
        self._ceiling = inf
        """What the switches' marks have left of the window (T13)."""
        self._unasked = 0
        self.in_flight = 0

    def is_open(self, route: Route) -> bool:
        """Whether another segment may go."""
        return self.in_flight < self._limit(route)

    def sent(self, route: Route, cost: int, *, last: bool) -> bool:
        """Count a segment. Returns whether it should ask for an acknowledgement."""
        self.in_flight += cost
        self._unasked += cost
        batch = min(self._bytes * _ASKED_SHARE, self._asked) + self._batch
        batch = min(batch, self._ceiling * _ASKED_SHARE)
        if last or self._unasked >= (self._limit(route) * _ASKED_SHARE if route.broadcast else batch):
            self._unasked = 0
        return not self._unasked

    def acknowledged(self, route: Route, cost: int, cycles: int, *, followed: bool, marked: bool) -> None:
        """Take out a segment whose acknowledgement took `cycles`."""
        if marked:
            self._ceiling = max(self._frames, self._limit(route) - cost / 2)
        else:
            self._ceiling += self._frames * cost / self._ceiling
        self.in_flight -= cost
        frames = _QUEUED_FRAMES if route.group is None else _QUEUED_DISPATCH_FRAMES
        if followed:
            frames = _QUEUED_STREAM_FRAMES
        unqueued = min(1.0, self._round_trip / max(1, cycles))
        aim = min((self._bytes + self._batch) * unqueued, self._pipe) + frames * self._frames
        self._bytes += (aim - self._bytes) * min(1.0, 2 * cost / self._bytes)

    def _limit(self, route: Route) -> float:
        if route.broadcast:
            return self._pipe + (_BROADCAST_FRAMES + len(route.xpus)) * self._frames
        return min(self._bytes + self._batch, self._ceiling)
