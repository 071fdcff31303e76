"""Reductions over plain unicast, with the exact arithmetic done on the xPUs."""

from itertools import chain, zip_longest

from upn512.protocol.config import ceil_div

from ...collectives.call import Collective
from ...runtime.memory import Bytes
from .operation import Phase, Symmetric
from .pairwise import Pairwise


class DirectReduction(Symmetric):
    """Operands go straight to the rank that owns their block. In an all-reduce it sends the result back
    to everyone, unless the tensor is so small that all ranks had better reduce all of it.
    """

    def start(self) -> None:
        call, sizing = self.call, self.sizing
        one_shot = call.kind is Collective.ALL_REDUCE and sizing.one_shot(call.nbytes)
        blocks = 1 if one_shot or call.kind is Collective.REDUCE else self.ranks
        block = ceil_div(call.nbytes, blocks)
        self._returns = call.kind is Collective.ALL_REDUCE and not one_shot
        growth = call.growth if self._returns else 1
        size = sizing.direct_segment(block * growth, self.ranks - 1) // growth
        self._pieces = pieces = self.cut(call.elements, blocks, size)
        self._own = pieces.of_block(self.rank % blocks)
        self._operands: dict[int, list[bytes]] = {}
        self._reduced: set[int] = set()
        self._pairwise = None
        if blocks > 1 and call.counts is None and sizing.goes_pairwise(block):
            phases = [Phase.OPERAND, Phase.RESULT][: 1 + self._returns]
            self._pairwise = Pairwise(self, phases, len(self._own), size, self._segment)
            self._pairwise.advance()
        elif call.kind is not Collective.REDUCE or self.rank != call.root:
            self._send_operands([call.root] if call.kind is Collective.REDUCE else self.peers)
        if call.kind is Collective.REDUCE:
            self.call_the_roll()
        self.owed += self._returns * (len(pieces) - len(self._own))
        if call.kind is not Collective.REDUCE or self.rank == call.root:
            self.owed += self.ranks * len(self._own)
            for index in self._own:
                self.receive(self.rank, Phase.OPERAND, index, self.source[pieces.span(index)].tobytes())

    def _send_operands(self, owners: list[int]) -> None:
        pieces = self._pieces
        each = ([(owner, index) for index in pieces.of_block(owner % pieces.blocks)] for owner in owners)
        for owner, index in filter(None, chain.from_iterable(zip_longest(*each))):
            self.send([owner], Phase.OPERAND, index, self.source[pieces.span(index)])

    def _segment(self, phase: Phase, peer: int, piece: int) -> tuple[int, Bytes] | None:
        if phase == Phase.OPERAND:
            index = piece * self.ranks + peer
            return index, self.source[self._pieces.span(index)]
        index = piece * self.ranks + self.rank
        return (
            (index, self.target[self.widened(self._pieces.span(index))]) if index in self._reduced else None
        )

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
                self._reduced.add(index)
                if self._returns and not self._pairwise:
                    more = len(self._reduced) < len(self._own)
                    self.send(self.peers, Phase.RESULT, index, result, followed=more)
        if self._pairwise:
            self._pairwise.advance(rank != self.rank)
        self.settle()
