"""A rank of a Python xPU, which takes the switch's replies itself."""

from upn512.protocol import InputError
from upn512.protocol.shim import Computation, Kind

from ...interface.hardware import Arrival
from ...interface.messages import Bind, GroupInfo
from ..node import Node
from ..paths import Paths
from ..scheduler import Scheduler
from ..transport import Transfers
from .member import Member
from .membership import Membership
from .retries import Retries
from .slots import Slots


class PythonMember(Member):
    """A `Member` with its slots and their retries."""

    def __init__(
        self, node: Node, paths: Paths, scheduler: Scheduler, transport: Transfers, group: GroupInfo
    ) -> None:
        self.slots = Slots(node, scheduler, group)
        super().__init__(Membership(node, transport, group, self.slots))
        self._retries = Retries(self._membership, self.slots, paths)

    def bind(self, message: Bind) -> None:
        super().bind(message)
        self._retries.bound()

    def links_returned(self, plane: int, xpus: set[int]) -> None:
        """These xPUs' links to a plane may be used again."""
        if plane in self.slots.epochs and not xpus.isdisjoint(self.group.rank_of):
            self._retries.links_returned(plane, self._node.number in xpus)

    def take(self, arrival: Arrival) -> None:
        """Take a frame from an engine."""
        try:
            reply = Computation.decode(arrival.frame)
        except InputError:
            self._node.counters.strays += 1
            return
        if reply.epoch != self.slots.epochs.get(arrival.plane):
            return
        if reply.kind is Kind.ERROR:
            self._membership.report_mismatch(reply.collective)
        elif reply.kind is Kind.PULL:
            self.slots.pull(arrival.plane, reply)
        elif (state := self.slots.awaiting(arrival.plane, reply)) is None:
            return
        elif reply.kind is Kind.MISSING:
            self._note_missing(reply.payload)
            self._retries.missing(state)
        else:
            self._retries.answered(state)
            self._membership.progress()
            self._node.progress()
            self.slots.finish(state, reply.payload)

    def _look(self) -> None:
        self._retries.look()
        super()._look()
