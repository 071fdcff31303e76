"""All-gather, broadcast, all-to-all and barrier by unicast, in one hop."""

from itertools import product

from ...collectives.call import Algo, Collective
from ...collectives.sizes import Pieces
from ...runtime.memory import Bytes
from .operation import Phase, Symmetric
from .pairwise import Pairwise


class Copying(Symmetric):
    """A segment's index says where it lands, so nothing depends on the order of arrival.

    As an all-to-all by `switch`, it also agrees on the call in a slot.
    """

    def start(self) -> None:
        call, sizing = self.call, self.sizing
        in_switch, rooted = call.algo.in_switch, call.kind is Collective.BROADCAST
        blocks = self.ranks if call.kind is Collective.ALL_TO_ALL else 1
        self._block = call.nbytes // blocks
        size = sizing.direct_segment(self._block, self.ranks - 1)
        self._pieces = Pieces(call.elements, call.itemsize, blocks, size)
        count = 0 if in_switch and not call.elements else self._pieces.per_block
        sends = not rooted or self.rank == call.root
        self.owed += count * (int(not sends) if rooted else self.ranks - 1)
        if sends:
            start = self.rank * self._block if blocks > 1 else 0
            self.target[self._place(self.rank) :][: self._block] = self.source[start:][: self._block]
        pieces = range(count * sends)
        self._eager = sizing.eager_segments(size) if in_switch else count
        self._pairwise = None
        if not rooted and (call.algo is Algo.RING or sizing.goes_pairwise(self._block)):
            self._pairwise = Pairwise(self, [Phase.RESULT], count, size, self._segment)
        if in_switch:
            self.agree(lambda: self._send(pieces[self._eager :]))
        self._send(pieces[: self._eager])
        if rooted:
            self.call_the_roll()

    def _place(self, sender: int) -> int:
        return 0 if self.call.kind is Collective.BROADCAST else sender * self._block

    def _data(self, peer: int, piece: int) -> Bytes:
        blocks = self._pieces.blocks
        return self.source[self._pieces.span(piece * blocks + peer % blocks)]

    def _segment(self, _phase: Phase, peer: int, piece: int) -> tuple[int, Bytes] | None:
        return (piece, self._data(peer, piece)) if self.agreed or piece < self._eager else None

    def _send(self, pieces: range) -> None:
        if self._pairwise:
            self._pairwise.advance()
        else:
            for piece, peer in product(pieces, self.peers):
                self.send([peer], Phase.RESULT, piece, self._data(peer, piece))

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        self.store(self._pieces.span(index * self._pieces.blocks, -self._place(rank)), data)
        if self._pairwise:
            self._pairwise.advance(1)
        self.settle()
