"""What the semantics and the collectives see of the transport, whether it is Python or hardware."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

import numpy as np

from upn512.protocol import InputError, RunError
from upn512.protocol.routes import Route, unicast_bytes
from upn512.protocol.shim import MAX_LISTED
from upn512.protocol.transport import MAX_TRANSFER_BYTES, Opcode, Segment

from ...interface.hardware import REQUESTS
from ...interface.messages import GroupInfo
from ...runtime.loop import Handle, What
from ...runtime.memory import Data, as_bytes, writable_bytes
from ..node import Node
from .landing import Landings, OnSegment
from .transfer import FlowKey, Transfer


class Sender(Protocol):
    """The sending half of a transport."""

    @property
    def idle(self) -> bool:
        """Whether nothing waits to be sent or acknowledged."""

    def queue(self, key: FlowKey, transfer: Transfer) -> None:
        """Take a transfer that has bytes ready."""

    def leave(self, group: GroupInfo) -> None:
        """Fail the multicasts of a group that was freed."""


class Transfers:
    """Every segment of a transfer is delivered once, in any order, or the transfer fails with the cause.

    Data is read as it is sent, so it must stay unchanged until its transfer ends.
    """

    def __init__(self, node: Node, outbox: Sender) -> None:
        self._node = node
        self._number = node.number
        self.outbox = outbox
        self.landings = Landings()
        self.expect = self.landings.expect
        self.forget = self.landings.forget
        self.segment_bytes = unicast_bytes(node.config)
        self.services: dict[int, Callable[[int, Segment, int], object]] = {}
        """Who gets the segments of each opcode after `DATA`, with their source xPU and priority."""

    def send(
        self,
        peer: int,
        key: int,
        data: Data,
        offset: int = 0,
        *,
        priority: int = 0,
        ready: int | None = None,
        opcode: Opcode = Opcode.DATA,
        vc: int = REQUESTS,
        urgent: bool = False,
        followed: bool = False,
        what: What | None = None,
    ) -> Transfer:
        """Send `data` to `offset` in the landing buffer `key` of one xPU.

        With `ready`, only that many bytes go until `Transfer.release`. An `urgent` transfer has a
        window of its own, and passes the others. A `followed` one is a piece of a stream: it is
        acknowledged with later pieces, and the last must not be `followed`.
        """
        queue = partial(self.outbox.queue, FlowKey(peer, None, vc, priority, urgent))
        if peer == self._number and peer not in self._node.setup.hardware:
            queue = partial(self._deliver_locally, priority)
        what = what or (lambda: f"xPU {self._number} sends to xPU {peer}")
        transfer = self._new(queue, Route((peer,)), Segment(opcode, key=key, offset=offset), data, what)
        transfer.followed = followed
        transfer.release(len(transfer.data) if ready is None else ready)
        return transfer

    def multicast(
        self,
        group: GroupInfo,
        key: int,
        data: Data,
        offset: int = 0,
        *,
        xpus: Iterable[int] | None = None,
        priority: int = 0,
        followed: bool = False,
    ) -> Transfer:
        """Send `data` up once, for the switch to copy to `xpus`, or else to all other members."""
        listed = xpus is not None
        if xpus is None:
            xpus = (xpu for xpu in group.members if xpu != self._number)
        route = Route(tuple(dict.fromkeys(xpus)), group.number, listed)
        if listed and len(route.xpus) > MAX_LISTED:
            raise InputError(f"a frame lists at most {MAX_LISTED} xPUs, not {len(route.xpus)}")
        queue = partial(self.outbox.queue, FlowKey(None, group, REQUESTS, priority, False))
        what = f"xPU {self._number} multicasts in group {group.number}"
        transfer = self._new(queue, route, Segment(Opcode.DATA, key=key, offset=offset), data, what)
        transfer.followed = followed
        if route.xpus:
            transfer.release(len(transfer.data))
        else:
            transfer.finish(None)
        return transfer

    def receive(
        self,
        key: int,
        buffer: Data,
        on_segment: OnSegment | None = None,
        what: What | None = None,
        source: int | None = None,
    ) -> Handle[None]:
        """Fill `buffer` with the segments of `key`. Failing the handle stops that.

        Hardware needs to know their `source`.
        """
        view = writable_bytes(buffer)
        left = len(view)
        handle: Handle[None] = Handle(self._node.loop, what or f"xPU {self._number} waits for {left} bytes")

        def land(sender: int, offset: int, payload: bytes) -> None:
            nonlocal left
            if offset + len(payload) > len(view):
                handle.fail(RunError(f"{handle.what}: xPU {sender} sent more than the buffer holds"))
            if handle.done:
                return
            view[offset : offset + len(payload)] = np.frombuffer(payload, np.uint8)
            left -= len(payload)
            if on_segment is not None:
                on_segment(sender, offset, payload)
            if not left:
                self.forget(key)
                handle.finish(None)

        self.expect(key, land)
        handle.then(lambda ended: ended.error and self.forget(key, late=True))
        return handle

    def leave(self, group: GroupInfo) -> None:
        """Fail the multicasts of a group that was freed, and discard what still comes for it."""
        self.landings.close(group.space)
        self.outbox.leave(group)

    def _new(
        self, queue: Callable[[Transfer], None], route: Route, first: Segment, data: Data, what: What
    ) -> Transfer:
        view = as_bytes(data)
        if first.offset + len(view) > MAX_TRANSFER_BYTES:
            raise InputError(f"a transfer ends within {MAX_TRANSFER_BYTES} bytes")
        return Transfer(self._node.loop, what, queue, route, first, view)

    def deliver(self, source: int, segment: Segment, priority: int) -> None:
        """Pass on a new segment."""
        if segment.opcode == Opcode.DATA:
            self.landings.land(segment.key, source, segment.offset, segment.payload)
        elif segment.opcode in self.services:
            self.services[segment.opcode](source, segment, priority)
        else:
            self._node.counters.strays += 1

    def _deliver_locally(self, priority: int, transfer: Transfer) -> None:
        """The ready bytes of a transfer to this xPU itself cross no link."""
        loop, first, end = self._node.loop, transfer.first, transfer.ready
        size = transfer.segment_bytes(self._node.config)
        for start in range(transfer.sent, max(end, 1), size):
            payload = transfer.data[start : min(end, start + size)].tobytes()
            segment = first._replace(offset=first.offset + start, payload=payload)
            loop.call_soon(self.deliver, self._number, segment, priority)
        transfer.sent = end
        if end == len(transfer.data):
            loop.call_soon(transfer.finish, None)
