"""An xPU's end of the transport."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from upn512.protocol import InputError, RunError
from upn512.protocol.ethernet import ETHERNET_FIELDS
from upn512.protocol.routes import Route, unicast_bytes
from upn512.protocol.shim import MAX_LISTED
from upn512.protocol.transport import MAX_TRANSFER_BYTES, Opcode, Segment, decode_numbers

from ...interface.hardware import REQUESTS, Arrival
from ...interface.messages import GroupInfo
from ...runtime.loop import Handle, What
from ...runtime.memory import Data, as_bytes, writable_bytes
from ..node import Node
from ..paths import Paths
from ..scheduler import Scheduler
from .inbox import Inbox
from .landing import Landings, OnSegment
from .outbox import Outbox
from .transfer import FlowKey, Transfer


class Transport:
    """Every segment of a transfer is delivered once, in any order, or the transfer fails with the cause.

    Data is read as it is sent, so it must stay unchanged until its transfer ends.
    """

    def __init__(self, node: Node, paths: Paths, scheduler: Scheduler) -> None:
        self._node = node
        self._number = node.number
        self._inbox = Inbox(node, paths, scheduler)
        self.outbox = Outbox(node, paths, scheduler)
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
        if peer == self._number:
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
        self, key: int, buffer: Data, on_segment: OnSegment | None = None, what: What | None = None
    ) -> Handle[None]:
        """Fill `buffer` with the segments of `key`, from any source. Failing the handle stops that."""
        view = writable_bytes(buffer)
        left = len(view)
        handle: Handle[None] = Handle(self._node.loop, what or f"xPU {self._number} waits for {left} bytes")

        def land(source: int, offset: int, payload: bytes) -> None:
            nonlocal left
            if offset + len(payload) > len(view):
                handle.fail(RunError(f"{handle.what}: xPU {source} sent more than the buffer holds"))
            if handle.done:
                return
            view[offset : offset + len(payload)] = np.frombuffer(payload, np.uint8)
            left -= len(payload)
            if on_segment is not None:
                on_segment(source, offset, payload)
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
                self._deliver(source, segment, ETHERNET_FIELDS["priority"].read(arrival.frame))
        elif opcode == Opcode.ACK:
            self.outbox.acknowledged(source, decode_numbers(segment.payload), marked=bool(segment.offset))
        elif opcode == Opcode.LOST:
            self.outbox.lost(source, decode_numbers(segment.payload), segment.key)
        elif opcode == Opcode.PROBE:
            self._inbox.probed(source, arrival, segment)
        else:
            self._node.counters.strays += 1

    def _new(
        self, queue: Callable[[Transfer], None], route: Route, first: Segment, data: Data, what: What
    ) -> Transfer:
        view = as_bytes(data)
        if first.offset + len(view) > MAX_TRANSFER_BYTES:
            raise InputError(f"a transfer ends within {MAX_TRANSFER_BYTES} bytes")
        return Transfer(self._node.loop, what, queue, route, first, view)

    def _deliver(self, source: int, segment: Segment, priority: int) -> None:
        if segment.opcode == Opcode.DATA:
            self.landings.land(segment.key, source, segment.offset, segment.payload)
        elif segment.opcode in self.services:
            self.services[segment.opcode](source, segment, priority)
        else:
            self._node.counters.strays += 1

    def _deliver_locally(self, priority: int, transfer: Transfer) -> None:
        """The ready bytes of a transfer to this xPU itself cross no link."""
        loop, first, end = self._node.loop, transfer.first, transfer.ready
        for start in range(transfer.sent, max(end, 1), self.segment_bytes):
            payload = transfer.data[start : min(end, start + self.segment_bytes)].tobytes()
            segment = first._replace(offset=first.offset + start, payload=payload)
            loop.call_soon(self._deliver, self._number, segment, priority)
        transfer.sent = end
        if end == len(transfer.data):
            loop.call_soon(transfer.finish, None)
