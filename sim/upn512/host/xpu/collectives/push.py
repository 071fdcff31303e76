"""Reductions by push: every rank sends each chunk to a slot, and the switch sends the result on."""

from upn512.protocol.shim import TO_GROUP, Computation, Kind

from ...collectives.call import Collective
from .demand import slot_factor
from .jobs import Pushes
from .operation import Symmetric


class PushReduction(Symmetric):
    """A chunk's result comes after its operand was copied, so the output may be the input."""

    def start(self) -> None:
        call = self.call
        blocks = self.ranks if call.kind is Collective.REDUCE_SCATTER else 1
        size = self.sizing.chunk(call.nbytes * call.growth) // call.growth
        self._chunks = self.cut(call.elements, blocks, size)
        self._header = self.signature(Kind.PUSH)
        self.owed += len(self._chunks)
        pushes = Pushes(self.number, len(self._chunks), self._contribution, self._reduced, slot_factor(call))
        self.member.slots.submit(pushes)

    def _destination(self, chunk: int) -> int:
        if self.call.kind is Collective.ALL_REDUCE:
            return TO_GROUP
        rank = self.call.root if self.call.kind is Collective.REDUCE else self._chunks.block_of(chunk)
        return self.group.ports[rank]

    def _contribution(self, chunk: int) -> Computation:
        operand = self.source[self._chunks.span(chunk)].tobytes()
        return self._header._replace(chunk=chunk, destination=self._destination(chunk), payload=operand)

    def _reduced(self, chunk: int, result: bytes) -> None:
        if self._destination(chunk) in (TO_GROUP, self.node.port):
            self.store(self._chunks.within_block(chunk), result)
        self.settle()
