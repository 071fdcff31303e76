"""Reductions over plain unicast, with the exact arithmetic done on the xPUs."""

from ...collectives.call import Collective
from ...collectives.sizes import Pieces
from .operation import Phase, Symmetric


class DirectReduction(Symmetric):
    """Operands go straight to the rank that owns their block. In an all-reduce it sends the result back
    to everyone, unless the tensor is so small that all ranks had better reduce all of it.
    """

    def start(self) -> None:
        call, sizing = self.call, self.sizing
        one_shot = call.kind is Collective.ALL_REDUCE and sizing.one_shot(call.nbytes)
        blocks = 1 if one_shot or call.kind is Collective.REDUCE else self.ranks
        size = sizing.direct_segment(-(-call.nbytes // blocks), self.ranks - 1)
        self._pieces = pieces = Pieces(call.elements, call.itemsize, blocks, size)
        self._returns = call.kind is Collective.ALL_REDUCE and not one_shot
        self._operands: dict[int, list[bytes]] = {}
        peers = self.peers
        for piece in range(pieces.per_block):
            if blocks > 1:
                for peer in peers:
                    self._send_operand([peer], piece * blocks + peer)
            elif one_shot or self.rank != call.root:
                self._send_operand(peers if one_shot else [call.root], piece)
        if call.kind is Collective.REDUCE:
            self.call_the_roll()
        self.owed += self._returns * len(peers) * pieces.per_block
        if call.kind is not Collective.REDUCE or self.rank == call.root:
            self.owed += self.ranks * pieces.per_block
            for index in pieces.of_block(self.rank % blocks):
                self.receive(self.rank, Phase.OPERAND, index, self.source[pieces.span(index)].tobytes())

    def _send_operand(self, ranks: list[int], index: int) -> None:
        self.send(ranks, Phase.OPERAND, index, self.source[self._pieces.span(index)])

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        if phase == Phase.RESULT:
            self.store(self._pieces.span(index), data)
        else:
            self._operands.setdefault(index, []).append(data)
            if len(self._operands[index]) == self.ranks:
                result = self.reduce(self._operands.pop(index))
                self.store(
                    self._pieces.span(index) if self._returns else self._pieces.within_block(index), result
                )
                if self._returns:
                    self.send(self.peers, Phase.RESULT, index, result)
        self.settle()
