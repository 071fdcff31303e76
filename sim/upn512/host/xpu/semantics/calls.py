"""Requests and their replies."""

from collections import defaultdict, deque
from itertools import count

from upn512.protocol import RunError
from upn512.protocol.transport import OPERATION_BITS, TAG_BITS, Opcode, Segment, Status

from ...interface.hardware import RESPONSES
from ...runtime.loop import Handle
from ..node import Node
from ..transport import Transfer, Transfers
from .liveness import Liveness

_TAGS = 1 << TAG_BITS
_REFUSALS: dict[int, str] = {
    Status.OUTSIDE_REGION: "the access is outside every registered region",
    Status.READ_ONLY: "the region is read-only",
    Status.TOO_SMALL: "the posted buffer is too small",
    Status.GIVEN_UP: "xPU {peer} has given it up after a fault",
    Status.MEMORY_ERROR: "the memory of xPU {peer} reported an error",
}


def refusal(what: str, status: int, peer: int) -> RunError:
    """The error of an operation that `peer` has answered with `status`."""
    return RunError(f"{what}: {_REFUSALS.get(status, 'the request was malformed').format(peer=peer)}")


class Calls:
    """One xPU's operations that await a reply."""

    def __init__(self, node: Node, transport: Transfers) -> None:
        self.number = node.number
        self._ports = node.setup.topology.ports
        self.loop = node.loop
        self.transport = transport
        self.config = node.config
        self.hardware = node.setup.hardware
        self.operations = (number % (1 << OPERATION_BITS) for number in count())
        self._tags: dict[int, set[int]] = defaultdict(set)
        self._untagged: dict[int, deque[Handle[int]]] = defaultdict(deque)
        self._replies: dict[tuple[int, int], Handle[bytes]] = {}
        self.liveness = Liveness(node, transport)
        transport.services |= {Opcode.REPLY: self._replied, Opcode.RESPONSES: self._replied}

    def key(self, requester: int, operation: int, *, pulled: bool = False) -> int:
        """Where an operation's data lands. It names the requester by its port, as hardware does."""
        return (self._ports[requester] << OPERATION_BITS | operation % (1 << OPERATION_BITS)) << 1 | pulled

    def reserve(self, peer: int) -> Handle[int]:
        """A number for an operation whose data lands, until `release`. Hardware has 16 for a peer."""
        handle = Handle[int](self.loop, f"xPU {self.number} waits for a free landing with xPU {peer}")
        if self.hardware.isdisjoint((self.number, peer)):
            handle.finish(next(self.operations))
        else:
            self._untagged[peer].append(handle)
            self._give_tags(peer)
        return handle

    def release(self, peer: int, operation: int) -> None:
        """Undo a `reserve`."""
        if peer in self._tags:
            self._tags[peer].remove(operation % _TAGS)
            self._give_tags(peer)

    def _give_tags(self, peer: int) -> None:
        tags, waiting = self._tags[peer], self._untagged[peer]
        while waiting and len(tags) < _TAGS:
            operation = next(number for number in self.operations if number % _TAGS not in tags)
            tags.add(operation % _TAGS)
            waiting.popleft().finish(operation)

    def request(
        self, peer: int, opcode: Opcode, operation: int, payload: bytes, priority: int, what: str
    ) -> Transfer:
        """Send a request ahead of bulk data."""
        send = self.transport.send
        return send(peer, operation, payload, opcode=opcode, priority=priority, urgent=True, what=what)

    def reply(
        self,
        peer: int,
        operation: int,
        status: Status,
        priority: int,
        payload: bytes = b"",
        opcode: Opcode = Opcode.REPLY,
    ) -> None:
        """Answer a request."""
        sent = self.transport.send(
            peer,
            operation,
            payload,
            status,
            opcode=opcode,
            priority=priority,
            vc=RESPONSES,
            urgent=True,
        )
        self.liveness.work(sent, self.key(peer, operation))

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
        self.liveness.watch_after(asked, reply, peer, self.key(self.number, operation))
        return reply

    def _replied(self, source: int, segment: Segment, _priority: int) -> None:
        handle = self._replies.get((source, segment.key))
        if handle is not None and segment.offset == Status.OK:
            handle.finish(segment.payload)
        elif handle is not None:
            handle.fail(refusal(handle.what, segment.offset, source))
