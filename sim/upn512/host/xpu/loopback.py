"""The test of a link that is held down: largest frames from the xPU to itself, through the switch."""

from collections.abc import Callable

from upn512.protocol.routes import Route, unicast_bytes
from upn512.protocol.transport import Opcode, Segment

from ..interface.messages import LinkChecked
from .node import Node
from .paths import Paths

FRAMES = 8
_SLOWEST = 4
"""The test fails if it takes this many times as long as on a clean link."""


class Loopback:
    """One test. Its time runs from when it is made. It ends with a `LinkChecked`, and a call of `ended`."""

    def __init__(
        self, node: Node, paths: Paths, plane: int, ended: Callable[[], object] | None = None
    ) -> None:
        self._node = node
        self._paths = paths
        self._plane = plane
        self.began = node.loop.now
        self._before = paths.counts(plane)
        self._unsent = self._unreturned = FRAMES
        allowed = _SLOWEST * (FRAMES * node.timing.frame_turn + node.timing.round_trip)
        self._deadline = node.loop.call_later(allowed, self._end)
        self._ended = ended

    def next_frame(self, plane: int) -> bytes | None:
        if not self._unsent:
            return None
        self._unsent -= 1
        segment = Segment(Opcode.LOOPBACK, key=self.began, payload=bytes(unicast_bytes(self._node.config)))
        return self._node.frame(Route((self._node.number,)), 0, segment)

    def returned(self, segment: Segment) -> None:
        """Take a frame that has come back."""
        if segment.key == self.began and self._unreturned > 0:
            self._unreturned -= 1
            if not self._unreturned:
                self._deadline.cancel()
                self._end()

    def _end(self) -> None:
        cycles = None if self._unreturned else self._node.loop.now - self.began
        self._unsent = self._unreturned = 0
        self._node.tell(LinkChecked(self._plane, cycles, self._paths.counts(self._plane).since(self._before)))
        if self._ended is not None:
            self._ended()
