"""What the collectives of one rank share."""

from ...interface.messages import GroupInfo, Mismatch
from ..node import Node
from ..transport import Transfers, Unreachable
from .jobs import Dealing

_UNDELIVERED_KEPT = 64


class Membership:
    """An xPU's place in a group: its rank, its slots, and what it has seen of the group's progress."""

    def __init__(self, node: Node, transport: Transfers, group: GroupInfo, slots: Dealing) -> None:
        self.node = node
        self.transport = transport
        self.group = group
        self.rank = group.rank_of[node.number]
        self.sizing = node.setup.sizing(len(group.members), group.slots)
        self.slots = slots
        self.lockstep = not node.setup.hardware.isdisjoint(group.members)
        """With a member in RTL, collectives run one at a time, and data goes only to ranks that called."""
        self.progressed = 0
        """The cycle in which a collective was last called, or came nearer to its end."""
        self.undelivered: dict[int, str] = {}
        """For the latest collectives with a segment that the transport gave up, the cause."""
        self._reported: Mismatch | None = None

    def progress(self) -> None:
        """Note that a collective came nearer to its end."""
        self.progressed = self.node.loop.now

    def report_mismatch(self, number: int) -> None:
        """A slot has frozen, or a segment came from another call (H5)."""
        mismatch = Mismatch(self.group.space, self.slots.binding, number)
        if mismatch != self._reported:
            self._reported = mismatch
            self.node.tell(mismatch)

    def note_undelivered(self, number: int, error: Exception | None) -> None:
        """Keep the cause if a collective's transfer was given up. Its receiver will fall silent."""
        if isinstance(error, Unreachable):
            self.undelivered[number] = error.cause
            if len(self.undelivered) > _UNDELIVERED_KEPT:
                del self.undelivered[min(self.undelivered)]
