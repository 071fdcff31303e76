"""Reductions by pull: an owner asks its slot to fetch the operands, and gets their reduction."""

import struct
from collections.abc import Iterator

from upn512.protocol.config import ceil_div
from upn512.protocol.shim import Computation, Kind

from ...collectives.call import Collective
from .jobs import Advance
from .operation import Operation, Phase, Symmetric
from .slots import python_slots

_ADVANCE = struct.Struct(">IHHI")


class Pulling(Operation):
    """Owners pull once all ranks have agreed. A rank ends only when every owner has confirmed that it
    is done, because until then it may be asked for an operand again (H3).
    """

    paused = False
    """Whether this rank's own requests are held back."""

    def begin_pulls(self, requests: Iterator[Computation], count: int, most_slots: int) -> None:
        """Start this rank's part, with the `count` chunks that it owns."""
        self.most_slots = most_slots
        self._requests = requests
        self._unpulled = count
        self._early: list[tuple[int, Computation]] = []
        self._advances: list[tuple[int, Advance]] = []
        self.owed += count + (self.ranks - 1) * len(self._confirmation())
        self.agree(self._on_agreement, self)

    def operand(self, plane: int, pull: Computation) -> bytes | None:
        """What a PULL asks for, or None if `asked` will be called for it again later."""
        raise NotImplementedError

    def use_result(self, chunk: int, result: bytes) -> None:
        """Take the result of one of this rank's own chunks."""
        raise NotImplementedError

    def request(self, chunk: int, length: int) -> Computation:
        """A request that has yet to say whom to pull."""
        return self.signature(Kind.REQUEST)._replace(chunk=chunk, length=length, destination=self.node.port)

    def next_request(self) -> Computation | None:
        return next(self._requests, None) if self.agreed and not self.paused else None

    def pulled(self, chunk: int, result: bytes) -> None:
        self.use_result(chunk, result)
        self._unpulled -= 1
        self._confirm_if_done()
        self.settle()

    def asked(self, plane: int, pull: Computation) -> None:
        # An answer before the agreement's result has come could let its slot move on and forget it.
        if not self.agreed:
            self._early.append((plane, pull))
        elif (operand := self.operand(plane, pull)) is not None:
            python_slots(self.member).answer(plane, pull, operand)

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        self._advances += [(rank, Advance(*fields)) for fields in _ADVANCE.iter_unpack(data)]
        self.settle(delivered=False)

    def conclude(self) -> None:
        self.member.slots.end_pulls(self._advances)

    def _on_agreement(self) -> None:
        for plane, pull in self._early:
            self.asked(plane, pull)
        self._confirm_if_done()

    def _confirm_if_done(self) -> None:
        if not self._unpulled:
            for index, part in enumerate(self._confirmation()):
                self.multicast(Phase.CONFIRM, index, part)

    def _confirmation(self) -> list[bytes]:
        """As many segments as would hold every slot of the switch, so that all ranks know their number."""
        packed = [_ADVANCE.pack(*advance) for advance in self.member.slots.advances()]
        step = self.sizing.largest_segment // _ADVANCE.size
        segments = ceil_div(self.sizing.planes * self.node.config.slots, step)
        return [b"".join(packed[index * step :][:step]) for index in range(segments)]


class PullReduction(Pulling, Symmetric):
    """Each rank pulls one block from the whole group, and passes it on to whoever else needs it."""

    def start(self) -> None:
        call = self.call
        size = min(self.sizing.chunk(call.nbytes * call.growth), self.sizing.largest_segment) // call.growth
        self._chunks = chunks = self.cut(call.elements, self.ranks, size)
        own = chunks.of_block(self.rank)
        self._keeps = call.kind is not Collective.REDUCE or self.rank == call.root
        if self._keeps and call.kind is not Collective.REDUCE_SCATTER:
            self.owed += len(chunks) - len(own)
        requests = (
            self.request(chunk, len(self.source[chunks.span(chunk)]))._replace(whole_group=True)
            for chunk in own
        )
        self.begin_pulls(requests, len(own), self.sizing.pull_slots)

    def operand(self, plane: int, pull: Computation) -> bytes:
        return self.source[self._chunks.span(pull.chunk)].tobytes()

    def use_result(self, chunk: int, result: bytes) -> None:
        if self.call.kind is Collective.REDUCE_SCATTER:
            self.store(self._chunks.within_block(chunk), result)
        elif self._keeps:
            self.store(self._chunks.span(chunk), result)
        else:
            self.send([self.call.root], Phase.RESULT, chunk, result)
        if self.call.kind is Collective.ALL_REDUCE:
            self.multicast(Phase.RESULT, chunk, result)

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        if phase == Phase.CONFIRM:
            super().receive(rank, phase, index, data)
        else:
            self.store(self._chunks.span(index), data)
            self.settle()
