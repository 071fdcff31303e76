"""What every algorithm has in common: one rank's part in one collective."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from upn512.numerics import numpy_dtype, reduce
from upn512.protocol.shim import Computation, Kind

from ..loop import Handle
from ..memory import Bytes
from ..transport import Transfer
from .call import NOTE, Call
from .jobs import Pulls, Pushes

if TYPE_CHECKING:
    from .member import Member


class Phase(IntEnum):
    """What a segment holds."""

    OPERAND = 0
    RESULT = 1
    CONFIRM = 2
    COUNT = 3
    ROLL_CALL = 4


class Buffers(NamedTuple):
    """A rank's input and output as bytes, and what its handle returns."""

    source: Bytes
    target: Bytes
    value: Any


class Operation:
    """It ends once everything that it is `owed` has come. What it sends is copied, and outlives it."""

    def __init__(self, member: "Member", call: Call, value: Any = None) -> None:
        self.member = member
        self.call = call
        self.value = value
        self.number = member.next_number()
        self.rank = member.rank
        self.ranks = member.sizing.ranks
        self.sizing = member.sizing
        self.handle: Handle[Any] = Handle(member.network.loop, lambda: f"{call} on rank {member.rank}")
        self.owed = 0
        self.settled = 0
        self.agreed = False
        self._key = member.binding.key(self.number)
        self._transport = member.network.xpus[member.port].transport
        self._transfers: dict[Handle[None], None] = {}
        self._present = 0

    @property
    def peers(self) -> list[int]:
        """The other ranks from the next one on, so that no two ranks start with the same."""
        return [(self.rank + step) % self.ranks for step in range(1, self.ranks)]

    def launch(self) -> Handle[Any]:
        """Start, unless the collective failed before this rank came to it."""
        if self.member.open(self):
            self.owed += 1
            self.start()
            self._transport.expect(self._key, self._take)
            self.settle(delivered=False)
        return self.handle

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
        self.member.note_progress(delivered)
        if self.settled == self.owed:
            self.conclude()
            self._transport.forget(self._key)
            self.member.close(self)
            self.handle.finish(self.value)

    def abort(self, error: Exception) -> None:
        """Fail, and send nothing more."""
        for transfer in list(self._transfers):
            transfer.fail(error)
        self.handle.fail(error)

    def reduce(self, operands: Iterable[bytes | Bytes]) -> Bytes:
        """Reduce on the xPU, with the switch's arithmetic."""
        rows = np.stack([np.frombuffer(operand, numpy_dtype(self.call.dtype)) for operand in operands])
        return reduce(rows, self.call.op, saturate=self.call.saturate).view(np.uint8)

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
        payload, ports = self.call.note(phase) + bytes(data), self.member.binding.members
        for rank in ranks:
            self._track(self._transport.send(ports[rank], self._key, payload, index, followed=followed))

    def multicast(
        self, phase: Phase, index: int, data: bytes | Bytes, ranks: Iterable[int] | None = None
    ) -> None:
        """Send one segment up once, for the switch to copy to `ranks` or else to all others."""
        binding = self.member.binding
        ports = None if ranks is None else [binding.members[rank] for rank in ranks]
        payload = self.call.note(phase) + bytes(data)
        self._track(self._transport.multicast(binding, self._key, payload, index, ports=ports))

    def _track(self, transfer: Transfer) -> None:
        self._transfers[transfer] = None
        transfer.then(self._transfer_ended)

    def _transfer_ended(self, transfer: Handle[None]) -> None:
        # A receiver that is left waiting silences the group, whose supervisor then looks for the cause.
        del self._transfers[transfer]

    def _take(self, port: int, index: int, payload: bytes) -> None:
        phase = payload[NOTE.size - 1]
        if self.handle.done:
            return
        if not payload.startswith(self.call.note(phase)):
            self.member.supervisor.report_mismatch(self.number)
        elif phase == Phase.ROLL_CALL:
            self._answer_roll_call()
        else:
            self.receive(self.member.supervisor.rank_of[port], phase, index, payload[NOTE.size :])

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
        # The engines need not support the call's type, so the chunk's index stands for it.
        dtype = self.member.network.config.dtypes[0]
        empty = self.signature(Kind.PUSH)._replace(dtype=dtype, chunk=self.call.dtype)

        def agreed(_chunk: int, _result: bytes) -> None:
            self.agreed = True
            then()
            self.settle()

        self.owed += 1
        self.member.slots.submit(Pushes(self.number, 1, lambda _: empty, agreed), pulls)

    def signature(self, kind: Kind) -> Computation:
        """A frame with this call in its header. The slots fill in the rest."""
        call = self.call
        return Computation(
            kind,
            target=0,
            source=self.member.port,
            group=self.member.binding.number,
            op=call.op,
            dtype=call.dtype,
            saturate=call.saturate,
            total_length=call.nbytes,
            collective=self.number,
            tag=call.tag,
        )


class Symmetric(Operation):
    """A collective from one buffer on each rank to another, or to the same."""

    def __init__(self, member: "Member", call: Call, buffers: Buffers) -> None:
        super().__init__(member, call, buffers.value)
        self.source = buffers.source
        self.target = buffers.target

    def store(self, span: slice, data: bytes | Bytes) -> None:
        """Write part of the output."""
        self.target[span] = np.frombuffer(data, np.uint8)
