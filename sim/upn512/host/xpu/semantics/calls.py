"""Requests and their replies."""

from itertools import count

from upn512.protocol import RunError
from upn512.protocol.shim import FIELDS
from upn512.protocol.transport import KEY_BITS, Opcode, Segment, Status

from ...interface.hardware import RESPONSES
from ...runtime.loop import Handle
from ..node import Node
from ..transport import Transfer, Transport
from .liveness import Liveness

_OPERATION_BITS = KEY_BITS - FIELDS["source"].bits - 1

_REFUSALS: dict[int, str] = {
    Status.OUTSIDE_REGION: "the access is outside every registered region",
    Status.READ_ONLY: "the region is read-only",
    Status.TOO_SMALL: "the posted buffer is too small",
    Status.GIVEN_UP: "xPU {peer} has given it up after a fault",
}


def landing_key(requester: int, operation: int, *, pulled: bool = False) -> int:
    """The key under which an operation's data lands."""
    return (requester << _OPERATION_BITS | operation % (1 << _OPERATION_BITS)) << 1 | pulled


class Calls:
    """One xPU's operations that await a reply."""

    def __init__(self, node: Node, transport: Transport) -> None:
        self.number = node.number
        self.loop = node.loop
        self.transport = transport
        self.operations = count()
        self._replies: dict[tuple[int, int], Handle[bytes]] = {}
        self.liveness = Liveness(node, transport)
        transport.services[Opcode.REPLY] = self._replied

    def request(
        self, peer: int, opcode: Opcode, operation: int, payload: bytes, priority: int, what: str
    ) -> Transfer:
        """Send a request ahead of bulk data."""
        send = self.transport.send
        return send(peer, operation, payload, opcode=opcode, priority=priority, urgent=True, what=what)

    def reply(self, peer: int, operation: int, status: Status, priority: int, payload: bytes = b"") -> None:
        """Answer a request."""
        sent = self.transport.send(
            peer,
            operation,
            payload,
            status,
            opcode=Opcode.REPLY,
            priority=priority,
            vc=RESPONSES,
            urgent=True,
        )
        self.liveness.work(sent, landing_key(peer, operation))

    def expect_reply(self, peer: int, operation: int, what: str) -> Handle[bytes]:
        """A handle for the reply's payload. It fails if the reply is a refusal."""
        handle = self._replies[peer, operation] = Handle[bytes](self.loop, what)
        handle.then(lambda _: self._replies.pop((peer, operation)))
        return handle

    def call(self, peer: int, opcode: Opcode, payload: bytes, priority: int, what: str) -> Handle[bytes]:
        """Send a request that the target answers at once, and wait for the reply."""
        operation = next(self.operations)
        reply = self.expect_reply(peer, operation, what)
        asked = self.request(peer, opcode, operation, payload, priority, what)
        self.liveness.watch_after(asked, reply, peer, landing_key(self.number, operation))
        return reply

    def _replied(self, source: int, segment: Segment, _priority: int) -> None:
        handle = self._replies.get((source, segment.key))
        if handle is not None and segment.offset == Status.OK:
            handle.finish(segment.payload)
        elif handle is not None:
            cause = _REFUSALS.get(segment.offset, "the request was malformed").format(peer=source)
            handle.fail(RunError(f"{handle.what}: {cause}"))
