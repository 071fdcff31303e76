"""All-gather, broadcast, all-to-all and barrier, in one hop: through the switch's multicast, or direct."""

from ...collectives.call import Collective
from ...collectives.sizes import Pieces
from .operation import Phase, Symmetric

_EAGER_SEGMENTS = 2
"""What a rank sends on each plane before it knows that the receivers have mapped their buffers."""


class Copying(Symmetric):
    """A segment's index says where it lands, so nothing depends on the order of arrival."""

    def start(self) -> None:
        call, sizing = self.call, self.sizing
        in_switch = call.algo.in_switch
        blocks = self.ranks if call.kind is Collective.ALL_TO_ALL else 1
        self._block = call.nbytes // blocks
        copies = 1 if in_switch and call.kind is Collective.BROADCAST else self.ranks - 1
        self._pieces = Pieces(
            call.elements, call.itemsize, blocks, sizing.direct_segment(self._block, copies)
        )
        count = 0 if in_switch and not call.elements else self._pieces.per_block
        sends = call.kind is not Collective.BROADCAST or self.rank == call.root
        self.owed += count * (int(not sends) if call.kind is Collective.BROADCAST else self.ranks - 1)
        if sends:
            start = self.rank * self._block if blocks > 1 else 0
            self.target[self._place(self.rank) :][: self._block] = self.source[start:][: self._block]
        pieces = range(count if sends else 0)
        if in_switch:
            eager = _EAGER_SEGMENTS * sizing.planes + sizing.hop // sizing.largest_segment
            self.agree(lambda: self._send_pieces(pieces[eager:]))
            self._send_pieces(pieces[:eager])
        else:
            self._send_pieces(pieces)
            if call.kind is Collective.BROADCAST:
                self.call_the_roll()

    def _place(self, sender: int) -> int:
        return 0 if self.call.kind is Collective.BROADCAST else sender * self._block

    def _send_pieces(self, pieces: range) -> None:
        peers = self.peers
        for piece in pieces:
            if self.call.kind is Collective.ALL_TO_ALL:
                for peer in peers:
                    self.send(
                        [peer], Phase.RESULT, piece, self.source[self._pieces.span(piece * self.ranks + peer)]
                    )
            elif self.call.algo.in_switch:
                self.multicast(Phase.RESULT, piece, self.source[self._pieces.span(piece)])
            else:
                self.send(peers, Phase.RESULT, piece, self.source[self._pieces.span(piece)])

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        self.store(self._pieces.span(index * self._pieces.blocks, -self._place(rank)), data)
        self.settle()
