"""All-gather, broadcast and barrier through the switch: each byte goes up once, and the switch copies it."""

from itertools import accumulate

from upn512.protocol.config import ceil_div

from ...collectives.call import Collective
from .operation import Phase, Symmetric


class Multicast(Symmetric):
    """A segment's index is its offset in the sender's block, so a sender may cut the block as it likes."""

    def start(self) -> None:
        call, sizing = self.call, self.sizing
        rooted = call.kind is Collective.BROADCAST
        counts = call.counts or [
            call.elements * (not rooted or rank == call.root) for rank in range(self.ranks)
        ]
        blocks = [count * call.itemsize for count in counts]
        self._places = list(accumulate(blocks, initial=0))
        self._size = sizing.direct_segment(max(blocks), 1 if rooted else self.ranks - 1)
        self._end, self._sent = blocks[self.rank], 0
        self._expected, self._received = sum(blocks) - self._end, 0
        self._steps = sum(ceil_div(blocks[peer], self._size) for peer in self.peers)
        """The arrivals count as this many things owed."""
        self.owed += self._steps
        self.target[self._places[self.rank] :][: self._end] = self.source[: self._end]
        self.agree(self._send_more)
        if not self.member.lockstep:
            self._send_up_to(sizing.eager_segments(self._size) * self._size)

    @property
    def _segment(self) -> int:
        gathers = self.call.kind is Collective.ALL_GATHER
        return self.sizing.shared_multicast(self._size) if gathers and self.node.shared else self._size

    def _send_more(self) -> None:
        """An all-gather keeps in step with what it receives, which is how fast the switch can copy.

        Running ahead would fill this xPU's ingress buffer, and hold up its other work behind that.
        """
        if self.call.kind is not Collective.ALL_GATHER or not self._expected:
            self._send_up_to(self._end)
            return
        sizing, size, shared = self.sizing, self._segment, self.node.shared
        window = sizing.gather_window(size, shared=shared)
        self._send_up_to(window * size + self._end * self._received // self._expected)
        if not shared and window > sizing.planes * sizing.credited_segments:
            # Credits hold it back sooner than that window would, and do not tie it to the slowest rank.
            self._send_up_to(self._sent + (window - self.unsent) * size)

    def _send_up_to(self, limit: int) -> None:
        size = self._segment
        while self._sent < self._end and (end := min(self._sent + size, self._end)) <= limit:
            self.multicast(Phase.RESULT, self._sent, self.source[self._sent : end], followed=end < self._end)
            self._sent = end

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        start, before = self._places[rank] + index, self._steps_done
        self.store(slice(start, start + len(data)), data)
        self._received += len(data)
        self.member.progress()
        if self.agreed:
            self._send_more()
        for _ in range(self._steps_done - before):
            self.settle()

    @property
    def _steps_done(self) -> int:
        return self._received * self._steps // self._expected
