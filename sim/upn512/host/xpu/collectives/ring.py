"""Collectives over plain unicast between neighbours. Each segment is passed on as soon as it arrives."""

from collections.abc import Sequence

import numpy as np

from upn512.numerics import convert, extend_mean, numpy_dtype, reduce
from upn512.protocol import Op
from upn512.protocol.config import ceil_div

from ...collectives.call import Collective
from ...runtime.memory import Bytes
from .operation import Phase, Symmetric


class Ring(Symmetric):
    """A block is reduced on its way from its owner's successor round to its owner, rounded at each hop.
    It is spread from its owner round to the predecessor. A rooted collective has one block, the root's.
    """

    def start(self) -> None:
        call, sizing, rank, ranks = self.call, self.sizing, self.rank, self.ranks
        self._spreads = call.kind not in (Collective.REDUCE, Collective.REDUCE_SCATTER)
        count = call.elements if call.kind.reduces else call.output_count(rank, ranks)
        if call.kind.rooted:
            blocks, size = 1, sizing.stream_segment(call.nbytes * call.growth, 2 * ranks - 3)
        else:
            blocks, size = ranks, sizing.ring_segment(ceil_div(count, ranks) * call.itemsize * call.growth)
        self._pieces = pieces = self.cut(count, blocks, size // call.growth)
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

    def _pieces_of(self, owner: int) -> Sequence[int]:
        if self.call.kind.rooted:
            return self._pieces.of_block(0) if owner == self.call.root else range(0)
        return self._pieces.of_block(owner)

    def _owner(self, index: int) -> int:
        return self.call.root if self.call.kind.rooted else self._pieces.block_of(index)

    def _pass_on(self, phase: Phase, index: int, data: bytes | Bytes) -> None:
        followed = self.call.kind.rooted and index < len(self._pieces) - 1
        self.send(self._next, phase, index, data, followed=followed)

    def _finish_block(self, index: int, data: bytes | Bytes) -> None:
        self.store(self._pieces.span(index) if self._spreads else self._pieces.within_block(index), data)
        if self._spreads and self._next != [self._owner(index)]:
            self._pass_on(Phase.RESULT, index, data)

    def _fold(self, index: int, data: bytes) -> Bytes:
        """Add this rank's operand. A mean travels as the mean so far, which cannot overflow."""
        call, count = self.call, (self.rank - self._owner(index) - 1) % self.ranks
        # Only the first hop carries an operand, and not yet a result's type.
        arrived = np.frombuffer(data, numpy_dtype(call.dtype if count == 1 else call.result_dtype))
        own = self.source[self._pieces.span(index)].view(numpy_dtype(call.dtype))
        partial, operand = (convert(each, call.result_dtype) for each in (arrived, own))
        if call.op is Op.AVG:
            return extend_mean(partial, count, operand, saturate=call.saturate).view(np.uint8)
        return reduce(np.stack([partial, operand]), call.op, saturate=call.saturate).view(np.uint8)

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        if phase == Phase.RESULT:
            self._finish_block(index, data)
        else:
            partial = self._fold(index, data)
            if self._owner(index) == self.rank:
                self._finish_block(index, partial)
            else:
                self._pass_on(Phase.OPERAND, index, partial)
        self.settle()
