"""One rank of a group: its open collectives, the switch's replies to it, and its retries."""

from typing import TYPE_CHECKING

from upn512.protocol import InputError, RunError
from upn512.protocol.shim import Computation, Kind, decode_bitmap

from ..fabric import Arrival
from .call import Call, Collective
from .operation import Operation
from .slots import Lane, Slots

if TYPE_CHECKING:
    from .supervisor import Supervisor


class Member:
    """Collectives are matched across ranks by the order of the calls."""

    def __init__(self, supervisor: "Supervisor", rank: int) -> None:
        self.supervisor = supervisor
        self.network = supervisor.network
        self.binding = supervisor.binding
        self.sizing = supervisor.sizing
        self.rank = rank
        self.port = self.binding.members[rank]
        self.slots = Slots(self.network, self.binding, self.port)
        self.operations: dict[int, Operation] = {}
        self.calls = 0
        self.missed: dict[int, RunError] = {}
        """The collectives that failed before this rank called them."""
        self._heard = 0
        self._probed: Lane | None = None
        """The lane whose repeat the switch has not answered."""
        self._suspect_until = -1
        """Frames sent up to this cycle may be lost, since a probe found a loss or no answer."""
        self._repeated_all = False
        self.network.xpus[self.port].on_computation[self.binding.number] = self._take

    def check(self, call: Call, *, reduces: bool) -> None:
        """Refuse a call that this group or these switches cannot serve."""
        if self.binding.freed:
            raise InputError(f"group {self.binding.number} has been freed")
        if call.algo.in_switch and call.kind is not Collective.DISPATCH and not self.sizing.slots:
            raise InputError(
                f"group {self.binding.number} has no slots, which {call.kind} by {call.algo} needs"
            )
        if call.algo.in_switch and reduces and call.dtype not in self.network.config.dtypes:
            raise InputError(f"this switch was generated without {call.dtype.label}")

    def next_number(self) -> int:
        self.calls += 1
        return self.calls - 1

    def open(self, operation: Operation) -> bool:
        """Enter a collective, or fail it at once if the others have given it up."""
        if operation.number in self.missed:
            operation.abort(self.missed.pop(operation.number))
            return False
        self.operations[operation.number] = operation
        self.supervisor.watch()
        return True

    def close(self, operation: Operation) -> None:
        del self.operations[operation.number]

    def fail(self, number: int, error: RunError) -> None:
        """Give up a collective, whether this rank has finished it, is in it, or has yet to call it."""
        self.slots.drop(number)
        self.network.xpus[self.port].transport.forget(self.binding.key(number), late=True)
        if number in self.operations:
            self.operations.pop(number).abort(error)
        elif number >= self.calls:
            self.missed[number] = error

    def note_progress(self, delivered: bool) -> None:
        now = self.network.loop.now
        self.supervisor.progressed = now
        if delivered:
            self.supervisor.delivered = now

    def _take(self, arrival: Arrival) -> None:
        try:
            reply = Computation.decode(arrival.frame)
        except InputError:
            reply = None
        if reply is None or reply.kind is Kind.DISPATCH:
            self.network.stats.strays += 1
        elif reply.epoch != self.slots.epochs.get(arrival.plane):
            return
        elif reply.kind is Kind.ERROR:
            self.supervisor.report_mismatch(reply.collective)
        elif reply.kind is Kind.PULL:
            self.slots.pull(arrival.plane, reply)
        elif (lane := self.slots.awaiting(arrival.plane, reply)) is not None:
            self._take_reply(lane, reply)

    def _take_reply(self, lane: Lane, reply: Computation) -> None:
        assert lane.sent is not None
        self._heard = self.network.loop.now
        if reply.kind is Kind.MISSING:
            self.supervisor.note_missing(decode_bitmap(reply.payload))
            if lane is self._probed:
                # Nothing of this rank's was lost there: the slot waits for another.
                self.forget_retries()
            return
        if lane is self._probed:
            self._probed = None
            self.network.stats.e2e_retries += lane.sent.kind is Kind.PUSH
        self._repeated_all = False
        self.note_progress(delivered=False)
        self.slots.finish(lane, reply.payload)

    def forget_retries(self) -> None:
        self._heard = self.network.loop.now
        self._probed, self._suspect_until, self._repeated_all = None, -1, False

    def retry(self, quiet: int) -> bool:
        """Act if the slots have said nothing for `quiet` cycles. Returns whether they need a new binding.

        First one frame goes again, as a probe: a slot that has it already replies with MISSING, and
        then nothing else is sent. Otherwise something was lost, and all that is as old goes again.
        """
        now, stats = self.network.loop.now, self.network.stats
        oldest = next(iter(self.slots.unanswered), None)
        if oldest is None or oldest.sent is None or now - max(self._heard, oldest.sent_at) < quiet:
            return False
        if self._repeated_all:
            return True
        self._heard = now
        if oldest.sent_at <= self._suspect_until or oldest.sent.kind is Kind.REQUEST:
            lanes = list(self.slots.unanswered)
            stats.e2e_retries += len(lanes)
            self._probed, self._repeated_all = (oldest if oldest.sent.kind is Kind.REQUEST else None), True
        else:
            lanes = [oldest]
            stats.probes += 1
            self._probed, self._suspect_until = oldest, now
        self.slots.repeat(lanes)
        return False
