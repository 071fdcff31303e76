"""The sending half: what is unacknowledged, finding out what was lost, and sending that again."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from upn512.protocol import RunError
from upn512.protocol.transport import NUMBER_BYTES, TRANSPORT_FIELDS, Opcode, Segment, encode_numbers

from ..scheduler import Scheduler
from .flow import FRAME_OVERHEAD, Flow, Packet, Transfer, Unreachable
from .framing import Route

if TYPE_CHECKING:
    from ..network import Network

_LAST_SEQUENCE = (1 << TRANSPORT_FIELDS["sequence"].bits) - 1
_WAITING = -1
"""The plane of a copy that waits to be sent again."""


class _Copy(NamedTuple):
    """A packet's latest journey to one receiver. `moved` says that an outage caught an earlier one."""

    packet: Packet
    plane: int
    cycle: int
    group: int | None = None
    moved: bool = False


class _Peer:
    """A receiver that owes acknowledgements. `copies` is in the order of sequence numbers."""

    __slots__ = ("advanced", "copies", "heard", "probed")

    def __init__(self, now: int) -> None:
        self.copies: dict[int, _Copy] = {}
        self.heard = now
        self.probed = now
        self.advanced = now
        """When its oldest segment was last acknowledged. Until that stalls, nothing is overdue."""


class _Repairs:
    """The source of the segments that go to one receiver again, by unicast and outside the window."""

    def __init__(
        self, resend: Callable[[int, int, int], bytes | None], up: list[list[bool]], port: int
    ) -> None:
        self._resend = resend
        self._up = up
        self._port = port
        self.sequences: deque[int] = deque()

    def next_frame(self, plane: int) -> bytes | None:
        while self.sequences and self._up[plane][self._port]:
            frame = self._resend(self._port, self.sequences.popleft(), plane)
            if frame is not None:
                return frame
        return None


class Outbox:
    """Data goes again only when a probe has shown it lost, or its link has failed; never on a timer."""

    def __init__(
        self,
        network: "Network",
        port: int,
        scheduler: Scheduler,
        deliver: Callable[[int, Segment, int], None],
    ) -> None:
        self._network = network
        self._loop = network.loop
        self._port = port
        self._scheduler = scheduler
        self._deliver = deliver
        self.config = network.config
        self.timing = network.timing
        self.flowlets = network.flowlets
        self._segment_bytes = Route((port,)).segment_bytes(self.config)
        planes = 1 if self.flowlets else network.fabric.planes
        self.pipe_bytes = planes * self.timing.round_trip * self.config.beat_bytes
        """What the links that a flow may use at once carry in a round trip."""
        self.frames_bytes = planes * (self._segment_bytes + FRAME_OVERHEAD)
        """A largest frame on each of those links."""
        self._sequence = 0
        self._peers: dict[int, _Peer] = {}
        self._repairs: dict[tuple[int, int], _Repairs] = {}
        self._active: dict[Flow, int] = {}
        """The flows with something to send, and when each last had a way to its receivers."""
        self._watching = False
        self.gave_up: tuple[int, str] | None = None
        """When transfers last failed, and why."""

    @property
    def idle(self) -> bool:
        """Whether nothing waits to be sent or acknowledged."""
        return not self._peers and not any(flow.head() for flow in self._active)

    def planes_to(self, ports: Iterable[int]) -> list[int]:
        """The planes that join this xPU to all of `ports`."""
        return self._network.planes_for((self._port, *ports))

    def activate(self, flow: Flow) -> None:
        """Have the scheduler ask a flow for frames."""
        self._active.setdefault(flow, self._loop.now)
        self._scheduler.wake(flow, flow.lane.vc, urgent=flow.lane.urgent)
        self._watch()

    def loop_back(self, transfer: Transfer) -> None:
        """Deliver the ready bytes of a transfer to this xPU itself, without a link."""
        first, end = transfer.first, transfer.ready
        for start in range(transfer.sent, max(end, 1), self._segment_bytes):
            payload = transfer.data[start : min(end, start + self._segment_bytes)].tobytes()
            segment = first._replace(offset=first.offset + start, payload=payload)
            self._loop.call_soon(self._deliver, self._port, segment, transfer.flow.lane.priority)
        transfer.sent = end
        if end == len(transfer.data):
            self._loop.call_soon(transfer.finish, None)

    def launch(self, transfer: Transfer, start: int, payload: bytes, plane: int, ack_now: bool) -> bytes:
        """Number a new segment, remember it for each receiver, and return its frame."""
        sequence, now, route, first = self._sequence, self._loop.now, transfer.route, transfer.first
        if sequence > _LAST_SEQUENCE:
            raise RunError(f"xPU {self._port} has sent the {sequence} segments that it can number")
        self._sequence += 1
        self._active[transfer.flow] = now
        peers = [self._peers.get(port) or self._peers.setdefault(port, _Peer(now)) for port in route.ports]
        floor = min(next(iter(peer.copies), sequence) for peer in peers)
        segment = Segment(first.opcode, ack_now, sequence, floor, first.key, first.offset + start, payload)
        copy = _Copy(Packet(transfer, segment, now), plane, now, route.group)
        transfer.unacknowledged += 1
        for port, peer in zip(route.ports, peers, strict=True):
            peer.copies[sequence] = copy
            if not self._network.up[plane][port]:
                self._repair(port, sequence)
        return route.frame(self.config, self._port, transfer.flow.lane.priority, segment)

    def acknowledged(self, port: int, sequences: Iterable[int]) -> None:
        """Take an ACK."""
        peer = self._peers.get(port)
        if peer is None:
            return
        peer.heard = self._loop.now
        oldest = next(iter(peer.copies))
        for sequence in sequences:
            copy = peer.copies.pop(sequence, None)
            if copy is not None:
                if copy.packet.segment.opcode != Opcode.QUERY:
                    self._loop.progress()
                self._settle(copy.packet)
                if copy.moved:
                    self._network.recovered()
        if oldest not in peer.copies:
            peer.advanced = peer.heard
        if not peer.copies:
            del self._peers[port]

    def lost(self, port: int, sequences: Iterable[int], probed: int) -> None:
        """Take a LOST. It says nothing of a copy that left after the probe."""
        copies = self._peers[port].copies if port in self._peers else {}
        for sequence in sequences:
            if sequence in copies and copies[sequence].cycle < probed:
                self._repair(port, sequence)

    def links_changed(self, plane: int, lost: set[int]) -> None:
        """Move what was on the `lost` links of a plane, and try every flow again."""
        for port, peer in self._peers.items():
            if port in lost or self._port in lost:
                for sequence, copy in peer.copies.items():
                    if copy.plane == plane:
                        self._repair(port, sequence, moved=True)
        for flow in self._active:
            self._scheduler.wake(flow, flow.lane.vc, urgent=flow.lane.urgent)
        for (_, vc), repairs in self._repairs.items():
            self._scheduler.wake(repairs, vc, urgent=True)

    def _settle(self, packet: Packet) -> None:
        packet.receivers -= 1
        if not packet.receivers:
            transfer = packet.transfer
            transfer.flow.settle(packet, self._loop.now)
            transfer.unacknowledged -= 1
            if not transfer.unacknowledged and transfer.sent == len(transfer.data):
                transfer.finish(None)

    def _repair(self, port: int, sequence: int, *, moved: bool = False) -> None:
        copies = self._peers[port].copies
        copy = copies[sequence]
        if copy.plane != _WAITING:
            copies[sequence] = copy._replace(plane=_WAITING, moved=moved or copy.moved)
            vc = copy.packet.transfer.flow.lane.vc
            if (port, vc) not in self._repairs:
                self._repairs[port, vc] = _Repairs(self._resend, self._network.up, port)
            self._repairs[port, vc].sequences.append(sequence)
            self._scheduler.wake(self._repairs[port, vc], vc, urgent=True)

    def _resend(self, port: int, sequence: int, plane: int) -> bytes | None:
        copies = self._peers[port].copies if port in self._peers else {}
        if sequence not in copies:
            return None
        copy = copies[sequence] = copies[sequence]._replace(plane=plane, cycle=self._loop.now, group=None)
        self._network.stats.e2e_retries += 1
        segment = copy.packet.segment._replace(ack_now=True, floor=next(iter(copies)))
        return Route((port,)).frame(self.config, self._port, copy.packet.transfer.flow.lane.priority, segment)

    def _watch(self) -> None:
        if not self._watching:
            self._watching = True
            self._loop.call_later(self.timing.retry // 2, self._look)

    def _look(self) -> None:
        now = self._loop.now
        for port, peer in list(self._peers.items()):
            if now - peer.heard >= self.timing.timeout:
                self._give_up(port)
            elif now - max(peer.probed, peer.advanced) >= self._pause(peer):
                self._probe(port, peer, now)
        for flow, since in list(self._active.items()):
            self._check_path(flow, since, now)
        self._watching = False
        if self._peers or self._active:
            self._watch()

    def _pause(self, peer: _Peer) -> int:
        """Probes thin out while a receiver is silent, since each takes a turn in its queue."""
        return max(self.timing.retry, min((peer.probed - peer.heard) // 4, self.timing.timeout // 8))

    def _probe(self, port: int, peer: _Peer, now: int) -> None:
        """Ask after overdue segments along the very queues that they took, which keep their order."""
        paths: dict[tuple[int, int, int, int | None], list[int]] = {}
        for sequence, copy in peer.copies.items():
            transfer = copy.packet.transfer
            lane = transfer.flow.lane
            rarely_acknowledged = transfer.route.broadcast and copy.group is not None
            overdue = self.timing.timeout // 4 if rarely_acknowledged else self.timing.retry
            if copy.plane == _WAITING or now - max(copy.cycle, peer.advanced) < overdue:
                continue
            if copy.group is not None and lane.group is not None and lane.group.freed:
                self._repair(port, sequence)  # No probe can follow it any more.
            else:
                paths.setdefault((copy.plane, lane.vc, lane.priority, copy.group), []).append(sequence)
        for (plane, vc, priority, group), sequences in paths.items():
            route = Route((port,), group, listed=group is not None)
            asked = encode_numbers(sequences[: route.segment_bytes(self.config) // NUMBER_BYTES])
            probe = Segment(Opcode.PROBE, key=now, payload=asked)
            self._scheduler.post(plane, vc, route.frame(self.config, self._port, priority, probe))
            self._network.stats.probes += 1
            peer.probed = now

    def _check_path(self, flow: Flow, since: int, now: int) -> None:
        transfer = flow.head()
        if transfer is None:
            del self._active[flow]
            return
        cut_off = [port for port in transfer.route.ports if not self.planes_to((port,))]
        if not cut_off and self._port not in self._network.halted:
            self._active[flow] = now
        elif now - since >= self.timing.timeout:
            del self._active[flow]
            self._fail(flow.transfers, (cut_off or transfer.route.ports)[0])

    def _give_up(self, port: int) -> None:
        packets = [copy.packet for copy in self._peers.pop(port).copies.values()]
        waiting = [each for flow in self._active for each in flow.transfers if port in each.route.ports]
        self._fail([packet.transfer for packet in packets] + waiting, port)
        for packet in packets:
            self._settle(packet)

    def _fail(self, transfers: Iterable[Transfer], port: int) -> None:
        cause = self._network.manager.explain(port, self._port)
        self.gave_up = self._loop.now, cause
        for transfer in transfers:
            transfer.fail(Unreachable(transfer.what, cause))
