"""An xPU's end of the transport."""

from upn512.protocol.ethernet import ETHERNET_FIELDS
from upn512.protocol.transport import Opcode, Segment, decode_numbers

from ...interface.hardware import Arrival
from ..node import Node
from ..paths import Paths
from ..scheduler import Scheduler
from .inbox import Inbox
from .outbox import Outbox
from .transfers import Transfers


class Transport(Transfers):
    """The transport of a Python xPU."""

    def __init__(self, node: Node, paths: Paths, scheduler: Scheduler) -> None:
        self._inbox = Inbox(node, paths, scheduler)
        self._outbox = Outbox(node, paths, scheduler)
        super().__init__(node, self._outbox)

    def take(self, arrival: Arrival, segment: Segment) -> None:
        """Take a segment from a link."""
        opcode = segment.opcode
        source = self._node.setup.topology.xpu_on.get(ETHERNET_FIELDS["source"].read(arrival.frame))
        if source is None:
            self._node.counters.strays += 1
        elif opcode >= Opcode.DATA:
            if not self.landings.is_open(segment.key):
                # A freed group's multicast may reach an xPU that its floor was not meant for.
                segment = segment._replace(floor=0)
            if self._inbox.accept(source, arrival, segment):
                self.deliver(source, segment, ETHERNET_FIELDS["priority"].read(arrival.frame))
        elif opcode == Opcode.ACK:
            self._outbox.acknowledged(source, decode_numbers(segment.payload), marked=bool(segment.offset))
        elif opcode == Opcode.LOST:
            self._outbox.lost(source, decode_numbers(segment.payload), segment.key)
        elif opcode == Opcode.PROBE:
            self._inbox.probed(source, arrival, segment)
        else:
            self._node.counters.strays += 1
