"""The transport of an RTL xPU, as the semantics and the collectives see it."""

from upn512.protocol import RunError
from upn512.protocol.transport import Opcode, Segment
from upn512.protocol.xpu.rings import Event, Work

from ..runtime.loop import Handle, What
from ..runtime.memory import Data, writable_bytes
from ..xpu.node import Node
from ..xpu.transport import OnSegment, Transfers
from .outbox import DriverOutbox, cause_of
from .rings import TRANSFERS, Completion, Rings, Ticket


class DriverTransfers(Transfers):
    """Data from a known source lands by DMA. Any other comes through the mailbox."""

    def __init__(self, node: Node, outbox: DriverOutbox, rings: Rings) -> None:
        super().__init__(node, outbox)
        self._rings = rings

    def receive(
        self,
        key: int,
        buffer: Data,
        on_segment: OnSegment | None = None,
        what: What | None = None,
        source: int | None = None,
    ) -> Handle[None]:
        if source is None:
            return super().receive(key, buffer, on_segment, what)
        view, port = writable_bytes(buffer), self._node.setup.topology.ports[source]
        handle: Handle[None] = Handle(
            self._node.loop, what or f"xPU {self._number} waits for {len(view)} bytes"
        )

        def landed(completion: Completion) -> None:
            if completion.status:
                handle.fail(RunError(f"{handle.what}: {cause_of(completion.status, self._number)}"))
            handle.finish(None)

        def ended(_: Handle[None]) -> None:
            if handle.error is None:
                ticket.release()
            else:
                self.forget(key, late=True)
                self.cancel(ticket, key, port)

        ticket = self._rings.ticket(landed)
        fields = {"target": ticket.map(view), "length": len(view), "expected": len(view)}
        self._rings.post(TRANSFERS, work=Work.LAND, cookie=ticket.cookie, key=key, peer=port, **fields)
        handle.then(ended)
        return handle

    def cancel(self, held: Ticket, key: int, port: int = 0) -> None:
        """Take a landing away, and then release the ticket that holds its buffer."""

        def cancelled(_: Completion) -> None:
            held.release()
            ticket.release()

        ticket = self._rings.ticket(cancelled)
        self._rings.post(TRANSFERS, work=Work.CANCEL, cookie=ticket.cookie, key=key, peer=port)

    def take(self, source: int, mail: Completion) -> None:
        """Take a segment that the hardware has left to software."""
        opcode = Opcode.FENCE if mail.event == Event.FENCE else mail.opcode
        self.deliver(
            source, Segment(opcode, key=mail.key, offset=mail.offset, payload=mail.mail), mail.priority
        )
