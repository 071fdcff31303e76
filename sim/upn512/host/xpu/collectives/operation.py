"""What every algorithm has in common: one rank's part in one collective."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any

import numpy as np

from upn512.numerics import numpy_dtype, reduce
from upn512.protocol import Op
from upn512.protocol.operands import widen_code
from upn512.protocol.shim import Computation, Kind

from ...collectives.call import NOTE, Call
from ...collectives.sizes import Pieces
from ...collectives.uneven import UnevenPieces
from ...interface.work import SymmetricWork
from ...runtime.loop import Handle
from ...runtime.memory import Bytes
from ..transport import Transfer
from .jobs import Pulls, Pushes
from .membership import Membership


class Phase(IntEnum):
    """What a segment holds."""

    OPERAND = 0
    RESULT = 1
    CONFIRM = 2
    COUNT = 3
    ROLL_CALL = 4


class Operation:
    """It ends once everything that it is `owed` has come. What it sends is copied, and outlives it."""

    def __init__(self, member: Membership, number: int, call: Call, value: Any = None) -> None:
        self.member = member
        self.number = number
        self.call = call
        self.value = value
        self.node = member.node
        self.group = member.group
        self.rank = member.rank
        self.ranks = member.sizing.ranks
        self.sizing = member.sizing
        self.handle: Handle[Any] = Handle(self.node.loop, lambda: f"{call} on rank {member.rank}")
        self.owed = 0
        self.settled = 0
        self.agreed = False
        self._counted = 0
        self._key = self.group.key(number)
        self._transport = member.transport
        self._transfers: dict[Transfer, None] = {}
        self._present = 0

    @property
    def peers(self) -> list[int]:
        """The other ranks from the next one on, so that no two ranks start with the same."""
        return [(self.rank + step) % self.ranks for step in range(1, self.ranks)]

    @property
    def unsent(self) -> int:
        """The segments that have yet to be given to a link."""
        return sum(transfer.queued for transfer in self._transfers)

    def launch(self) -> None:
        """Start, and take the segments that came before the call."""
        self.owed += 1
        self.start()
        self._transport.expect(self._key, self._take)
        self.settle(delivered=False)

    def start(self) -> None:
        """Count what is owed, and send what needs nothing from other ranks."""
        raise NotImplementedError

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        """Take a segment from a rank that made the same call."""
        raise NotImplementedError

    def conclude(self) -> None:
        """Called when nothing more is owed."""

    def settle(self, *, delivered: bool = True) -> None:
        """One thing less is owed. `delivered` says that the result was waiting for it."""
        self.settled += 1
        self.member.progress()
        counters = self.node.counters
        counters.parts_done += 1
        counters.parts_expected += self.owed - self._counted
        self._counted = self.owed
        if delivered:
            counters.delivered = self.node.loop.now
        if self.settled == self.owed:
            self.conclude()
            self._transport.forget(self._key)
            self.handle.finish(self.value)

    def abort(self, error: Exception) -> None:
        """Fail, and send nothing more."""
        for transfer in list(self._transfers):
            transfer.fail(error)
        self.handle.fail(error)

    def reduce(self, operands: Iterable[bytes | Bytes]) -> Bytes:
        """Reduce on the xPU, with the switch's arithmetic."""
        call = self.call
        rows = np.stack([np.frombuffer(operand, numpy_dtype(call.dtype)) for operand in operands])
        return reduce(rows, call.op, saturate=call.saturate, out_dtype=call.out_dtype).view(np.uint8)

    def widened(self, span: slice) -> slice:
        """The bytes of the result for these bytes of an operand."""
        return slice(span.start * self.call.growth, span.stop * self.call.growth)

    # Segments

    def send(
        self,
        ranks: Iterable[int],
        phase: Phase,
        index: int,
        data: bytes | Bytes = b"",
        *,
        followed: bool = False,
    ) -> None:
        """Send one segment to each of `ranks` by unicast."""
        payload, priority = self.call.note(phase) + bytes(data), self.call.priority
        for rank in ranks:
            xpu = self.group.members[rank]
            self._track(
                self._transport.send(xpu, self._key, payload, index, priority=priority, followed=followed)
            )

    def multicast(
        self,
        phase: Phase,
        index: int,
        data: bytes | Bytes,
        ranks: Iterable[int] | None = None,
        *,
        followed: bool = False,
    ) -> None:
        """Send one segment up once, for the switch to copy to `ranks` or else to all others."""
        xpus = None if ranks is None else [self.group.members[rank] for rank in ranks]
        payload, priority = self.call.note(phase) + bytes(data), self.call.priority
        self._track(
            self._transport.multicast(
                self.group, self._key, payload, index, xpus=xpus, priority=priority, followed=followed
            )
        )

    def _track(self, transfer: Transfer) -> None:
        self._transfers[transfer] = None
        transfer.then(lambda _: self._transfer_ended(transfer))

    def _transfer_ended(self, transfer: Transfer) -> None:
        del self._transfers[transfer]
        self.member.note_undelivered(self.number, transfer.error)

    def _take(self, xpu: int, index: int, payload: bytes) -> None:
        phase = payload[NOTE.size - 1]
        if self.handle.done:
            return
        if not payload.startswith(self.call.note(phase)):
            self.member.report_mismatch(self.number)
        elif phase == Phase.ROLL_CALL:
            self._answer_roll_call()
        else:
            self.receive(self.group.rank_of[xpu], phase, index, payload[NOTE.size :])

    # Making sure that all ranks made the same call

    def call_the_roll(self) -> None:
        """For unicast algorithms in which not every rank hears from every other: agree through rank 0."""
        self.owed += 1 if self.rank else self.ranks - 1
        if self.rank:
            self.send([0], Phase.ROLL_CALL, 0)

    def _answer_roll_call(self) -> None:
        self._present += 1
        if self.rank == 0 and self._present == self.ranks - 1:
            self.send(self.peers, Phase.ROLL_CALL, 0)
        self.settle(delivered=False)

    def agree(self, then: Callable[[], None], pulls: Pulls | None = None) -> None:
        """Push an empty first chunk, which completes when all ranks have made this very call."""
        empty = self.agreement()

        def agreed(_chunk: int, _result: bytes) -> None:
            self.agreed = True
            then()
            self.settle()

        self.owed += 1
        self.member.slots.submit(Pushes(self.number, 1, lambda _: empty, agreed), pulls)

    def agreement(self) -> Computation:
        """That chunk. The engines need not support the call's arithmetic, so its index stands for that."""
        dtype = self.node.config.dtypes[0]
        return self.signature(Kind.PUSH)._replace(op=Op.SUM, dtype=dtype, widen=0, chunk=self.call.arithmetic)

    def signature(self, kind: Kind) -> Computation:
        """A frame with this call in its header. The slots fill in the rest."""
        call = self.call
        return Computation(
            kind,
            target=0,
            source=self.node.port,
            group=self.group.number,
            priority=call.priority,
            op=call.op,
            dtype=call.dtype,
            saturate=call.saturate,
            widen=widen_code(call.out_dtype),
            total_length=call.extent,
            collective=self.number,
            tag=call.tag,
        )


class Symmetric(Operation):
    """A collective from one buffer on each rank to another, or to the same."""

    def __init__(self, member: Membership, work: SymmetricWork) -> None:
        super().__init__(member, work.number, work.call)
        self.source = work.source
        self.target = work.target

    def cut(self, count: int, blocks: int, size: int) -> Pieces | UnevenPieces:
        """`count` elements as `blocks` near-equal blocks, or the call's uneven ones, in pieces of `size`."""
        call = self.call
        if call.counts is None:
            return Pieces(count, call.itemsize, blocks, size)
        return UnevenPieces(call.counts, call.itemsize, size)

    def store(self, span: slice, data: bytes | Bytes) -> None:
        """Write part of the output. `span` counts as if the output had the input's type."""
        self.target[self.widened(span)] = np.frombuffer(data, np.uint8)
