"""Requests and their replies, and the deadline of whoever waits for another xPU."""

from itertools import count
from typing import Any

from upn512.protocol import RunError
from upn512.protocol.shim import FIELDS
from upn512.protocol.transport import Opcode, Segment, Status

from ..fabric import RESPONSES
from ..loop import Handle
from ..transport import KEY_BITS, Transfer, Unreachable
from ..xpu import Xpu

_OPERATION_BITS = KEY_BITS - FIELDS["source"].bits - 1

_REFUSALS: dict[int, str] = {
    Status.OUTSIDE_REGION: "the access is outside every registered region",
    Status.READ_ONLY: "the region is read-only",
    Status.TOO_SMALL: "the posted buffer is too small",
}


def landing_key(requester: int, operation: int, *, pulled: bool = False) -> int:
    """The key under which an operation's data lands."""
    return (requester << _OPERATION_BITS | operation % (1 << _OPERATION_BITS)) << 1 | pulled


class Calls:
    """One xPU's operations that await a reply."""

    def __init__(self, xpu: Xpu) -> None:
        self.xpu = xpu
        self.loop = xpu.network.loop
        self.numbers = count()
        self._replies: dict[tuple[int, int], Handle[bytes]] = {}
        self._watched: dict[Handle[Any], tuple[int, int]] = {}
        self._watching = False
        xpu.transport.services[Opcode.REPLY] = self._replied

    def request(
        self, port: int, opcode: Opcode, operation: int, payload: bytes, priority: int, what: str
    ) -> Transfer:
        """Send a request ahead of bulk data."""
        send = self.xpu.transport.send
        return send(port, operation, payload, opcode=opcode, priority=priority, urgent=True, what=what)

    def reply(self, port: int, operation: int, status: Status, priority: int, payload: bytes = b"") -> None:
        """Answer a request."""
        send = self.xpu.transport.send
        send(
            port,
            operation,
            payload,
            status,
            opcode=Opcode.REPLY,
            priority=priority,
            vc=RESPONSES,
            urgent=True,
        )

    def expect_reply(self, port: int, operation: int, what: str) -> Handle[bytes]:
        """A handle for the reply's payload. It fails if the reply is a refusal."""
        handle = self._replies[port, operation] = Handle[bytes](self.loop, what)
        handle.then(lambda _: self._replies.pop((port, operation)))
        return handle

    def call(self, port: int, opcode: Opcode, payload: bytes, priority: int, what: str) -> Handle[bytes]:
        """Send a request that the target answers at once, and wait for the reply."""
        operation = next(self.numbers)
        reply = self.expect_reply(port, operation, what)
        self.watch_after(self.request(port, opcode, operation, payload, priority, what), reply, port)
        return reply

    def watch_after(self, sent: Handle[Any], handle: Handle[Any], port: int) -> None:
        """Fail `handle` with `sent`; once that has gone through, `watch` it."""
        sent.then(lambda _: handle.fail(sent.error) if sent.error else self.watch(handle, port))

    def watch(self, handle: Handle[Any], port: int) -> None:
        """Fail `handle` if xPU `port` falls silent for so long that it must have given up, or stopped."""
        if not handle.done:
            self._watched[handle] = port, self.loop.now
            handle.then(self._watched.pop)
            self._look_later()

    def _look_later(self) -> None:
        if self._watched and not self._watching:
            self._watching = True
            self.loop.call_later(self.xpu.network.timing.retry, self._look)

    def _look(self) -> None:
        network, heard = self.xpu.network, self.xpu.transport.heard
        for handle, (port, since) in self._watched.items():
            if self.loop.now - max(since, heard.get(port, 0)) >= 2 * network.timing.timeout:
                handle.fail(Unreachable(handle.what, network.manager.explain(port, self.xpu.port)))
        self._watching = False
        self._look_later()

    def _replied(self, source: int, segment: Segment, _priority: int) -> None:
        handle = self._replies.get((source, segment.key))
        if handle is not None and segment.offset == Status.OK:
            handle.finish(segment.payload)
        elif handle is not None:
            handle.fail(
                RunError(f"{handle.what}: {_REFUSALS.get(segment.offset, 'the request was malformed')}")
            )
