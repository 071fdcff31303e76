"""Collectives over plain unicast between neighbours. Each segment is passed on as soon as it arrives."""

from upn512.protocol.config import ceil_div

from ...collectives.call import Collective
from ...collectives.sizes import Pieces
from ...runtime.memory import Bytes
from .operation import Phase, Symmetric


class Ring(Symmetric):
    """A block is reduced on its way from its owner's successor round to its owner, rounded at each hop.
    It is spread from its owner round to the predecessor. A rooted collective has one block, the root's.
    """

    def start(self) -> None:
        call, sizing, rank, ranks = self.call, self.sizing, self.rank, self.ranks
        self._spreads = call.kind not in (Collective.REDUCE, Collective.REDUCE_SCATTER)
        count = call.elements if call.kind.reduces else call.kind.output_count(call.elements, ranks)
        if call.kind.rooted:
            blocks, size = 1, sizing.stream_segment(call.nbytes, 2 * ranks - 3)
        else:
            blocks, size = ranks, sizing.ring_segment(ceil_div(count, ranks) * call.itemsize)
        self._pieces = pieces = Pieces(count, call.itemsize, blocks, size)
        self._next = [(rank + 1) % ranks]
        if call.kind.reduces:
            first = self._pieces_of((rank - 1) % ranks)
            self.owed += len(pieces) - len(first)
            for index in first:
                if ranks == 1:
                    self._finish_block(index, self.reduce([self.source[pieces.span(index)]]))
                else:
                    self._pass_on(Phase.OPERAND, index, self.source[pieces.span(index)])
        else:
            for index in self._pieces_of(rank):
                self._finish_block(index, self.source[pieces.within_block(index)])
        if self._spreads:
            self.owed += len(pieces) - len(self._pieces_of(rank))
        if call.kind.rooted:
            self.call_the_roll()

    def _pieces_of(self, owner: int) -> range:
        if self.call.kind.rooted:
            return self._pieces.of_block(0) if owner == self.call.root else range(0)
        return self._pieces.of_block(owner)

    def _owner(self, index: int) -> int:
        return self.call.root if self.call.kind.rooted else index % self.ranks

    def _pass_on(self, phase: Phase, index: int, data: bytes | Bytes) -> None:
        followed = self.call.kind.rooted and index < len(self._pieces) - 1
        self.send(self._next, phase, index, data, followed=followed)

    def _finish_block(self, index: int, data: bytes | Bytes) -> None:
        self.store(self._pieces.span(index) if self._spreads else self._pieces.within_block(index), data)
        if self._spreads and self._next != [self._owner(index)]:
            self._pass_on(Phase.RESULT, index, data)

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        if phase == Phase.RESULT:
            self._finish_block(index, data)
        else:
            partial = self.reduce([data, self.source[self._pieces.span(index)]])
            if self._owner(index) == self.rank:
                self._finish_block(index, partial)
            else:
                self._pass_on(Phase.OPERAND, index, partial)
        self.settle()
