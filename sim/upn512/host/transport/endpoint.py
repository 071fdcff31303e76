"""An xPU's end of the transport."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from upn512.protocol import InputError, RunError
from upn512.protocol.ethernet import ETHERNET_FIELDS
from upn512.protocol.shim import MAX_LISTED
from upn512.protocol.transport import MAX_TRANSFER_BYTES, Opcode, Segment, decode_numbers

from ..fabric import REQUESTS, Arrival
from ..loop import Handle, What
from ..memory import Data, as_bytes, writable_bytes
from ..scheduler import Scheduler
from .flow import Flow, Lane, Transfer
from .framing import Route
from .inbox import Inbox
from .landing import Landings, OnSegment
from .outbox import Outbox

if TYPE_CHECKING:
    from ..manager import Binding
    from ..network import Network


class Transport:
    """Every segment of a transfer is delivered once, in any order, or the transfer fails with the cause.

    Data is read as it is sent, so it must stay unchanged until its transfer ends.
    """

    def __init__(self, network: "Network", port: int, scheduler: Scheduler) -> None:
        self._network = network
        self._port = port
        self._flows: dict[Lane, Flow] = {}
        self._inbox = Inbox(network, port, scheduler)
        self.outbox = Outbox(network, port, scheduler, self._deliver)
        self.landings = Landings()
        self.expect = self.landings.expect
        self.forget = self.landings.forget
        self.links_changed = self.outbox.links_changed
        self.segment_bytes = Route((port,)).segment_bytes(network.config)
        self.services: dict[int, Callable[[int, Segment, int], object]] = {}
        """Who gets the segments of each opcode after `DATA`, with their source port and priority."""

    def send(
        self,
        port: int,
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
        route = Route(() if port == self._port else (port,))
        what = what or (lambda: f"xPU {self._port} sends to xPU {port}")
        first = Segment(opcode, key=key, offset=offset)
        return self._start(Lane(port, None, vc, priority, urgent), route, first, data, ready, what, followed)

    def multicast(
        self,
        binding: "Binding",
        key: int,
        data: Data,
        offset: int = 0,
        *,
        ports: Iterable[int] | None = None,
        priority: int = 0,
        ready: int | None = None,
    ) -> Transfer:
        """Send `data` up once, for the switch to copy to `ports`, or else to all other members."""
        if binding.freed:
            raise InputError(f"group {binding.number} has been freed")
        listed = ports is not None
        if ports is None:
            ports = (port for port in binding.members if port != self._port)
        route = Route(tuple(dict.fromkeys(ports)), binding.number, listed)
        if listed and len(route.ports) > MAX_LISTED:
            raise InputError(f"a frame lists at most {MAX_LISTED} ports, not {len(route.ports)}")
        lane = Lane(None, binding, REQUESTS, priority, False)
        first = Segment(Opcode.DATA, key=key, offset=offset)
        what = f"xPU {self._port} multicasts in group {binding.number}"
        return self._start(lane, route, first, data, ready, what)

    def receive(
        self, key: int, buffer: Data, on_segment: OnSegment | None = None, what: What | None = None
    ) -> Handle[None]:
        """Fill `buffer` with the segments of `key`, from any source. Failing the handle stops that."""
        view = writable_bytes(buffer)
        left = len(view)
        handle: Handle[None] = Handle(self._network.loop, what or f"xPU {self._port} waits for {left} bytes")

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

    def leave(self, group: "Binding") -> None:
        """Fail the multicasts of a group that was freed, and discard what still comes for it."""
        self.landings.close(group.space)
        for lane in [lane for lane in self._flows if lane.group is group]:
            for transfer in self._flows.pop(lane).transfers:
                transfer.fail(RunError(f"{transfer.what}: the group was freed"))

    def take(self, arrival: Arrival, segment: Segment) -> None:
        """Take a segment from a link."""
        source, opcode = ETHERNET_FIELDS["source"].read(arrival.frame), segment.opcode
        if source >= self._network.config.ports:
            self._network.stats.strays += 1
        elif opcode >= Opcode.DATA:
            if not self.landings.is_open(segment.key):
                # A freed group's multicast may reach an xPU that its floor was not meant for.
                segment = segment._replace(floor=0)
            if self._inbox.accept(source, arrival, segment):
                self._deliver(source, segment, ETHERNET_FIELDS["priority"].read(arrival.frame))
        elif opcode == Opcode.ACK:
            self.outbox.acknowledged(source, decode_numbers(segment.payload))
        elif opcode == Opcode.LOST:
            self.outbox.lost(source, decode_numbers(segment.payload), segment.key)
        elif opcode == Opcode.PROBE:
            self._inbox.probed(source, arrival, segment)
        else:
            self._network.stats.strays += 1

    def _deliver(self, source: int, segment: Segment, priority: int) -> None:
        if segment.opcode == Opcode.DATA:
            self.landings.land(segment.key, source, segment.offset, segment.payload)
        elif segment.opcode in self.services:
            self.services[segment.opcode](source, segment, priority)
        else:
            self._network.stats.strays += 1

    def _start(
        self,
        lane: Lane,
        route: Route,
        first: Segment,
        data: Data,
        ready: int | None,
        what: What,
        followed: bool = False,
    ) -> Transfer:
        view = as_bytes(data)
        if first.offset + len(view) > MAX_TRANSFER_BYTES:
            raise InputError(f"a transfer ends within {MAX_TRANSFER_BYTES} bytes")
        flow = self._flows.get(lane) or self._flows.setdefault(lane, Flow(self.outbox, lane))
        transfer = Transfer(self._network.loop, what, flow, route, first, view)
        transfer.followed = followed
        if route.ports or lane.group is None:
            transfer.release(len(view) if ready is None else ready)
        else:
            transfer.finish(None)
        return transfer
