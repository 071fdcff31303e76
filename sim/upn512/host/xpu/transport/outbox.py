"""The sending half: each segment is remembered for each receiver, and sent again if it was lost."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from heapq import heappop, heappush
from typing import NamedTuple

from upn512.protocol import RunError
from upn512.protocol.routes import Route
from upn512.protocol.transport import NUMBER_BYTES, TRANSPORT_FIELDS, Opcode, Segment, encode_numbers

from ...interface.messages import GroupInfo, PeerSilent
from ..node import Node
from ..paths import Paths
from ..scheduler import Scheduler
from .flow import Flow
from .transfer import FlowKey, Transfer, Unreachable
from .window import FRAME_OVERHEAD

_LAST_SEQUENCE = (1 << TRANSPORT_FIELDS["sequence"].bits) - 1
_WAITING = -1
"""The plane of a copy that waits to be sent again."""


class _Packet:
    """A segment that some receiver has not acknowledged."""

    __slots__ = ("first_sent", "flow", "receivers", "segment", "transfer")

    def __init__(self, flow: Flow, transfer: Transfer, segment: Segment, now: int) -> None:
        self.flow = flow
        self.transfer = transfer
        self.segment = segment
        self.receivers = len(transfer.route.xpus)
        self.first_sent = now


class _Copy(NamedTuple):
    """A packet's latest journey to one receiver. `moved` says that an outage caught an earlier one."""

    packet: _Packet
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

    def __init__(self, resend: Callable[[int, int], bytes | None], paths: Paths, xpu: int) -> None:
        self._resend = resend
        self._paths = paths
        self._xpu = xpu
        self.sequences: list[int] = []
        """A heap. The oldest goes first, because a receiver counts as silent until it has that one."""

    def next_frame(self, plane: int) -> bytes | None:
        while self.sequences and plane in self._paths.to((self._xpu,)):
            frame = self._resend(heappop(self.sequences), plane)
            if frame is not None:
                return frame
        return None


class Outbox:
    """Data goes again only when a probe has shown it lost, or its link has failed; never on a timer.

    Nor does a timer fail it. Silence is reported to the manager, which can tell a fault from a queue.
    """

    def __init__(self, node: Node, paths: Paths, scheduler: Scheduler) -> None:
        self._node = node
        self._loop = node.loop
        self._timing = node.timing
        self._paths = paths
        self._scheduler = scheduler
        self._sequence = 0
        self._flows: dict[FlowKey, Flow] = {}
        self._active: dict[Flow, int] = {}
        """The flows with something to send, and since when each has sent nothing."""
        self._peers: dict[int, _Peer] = {}
        self._repairs: dict[tuple[int, int, int], _Repairs] = {}
        """By receiver, VC and priority."""
        self._asked: dict[int, int] = {}
        """When the manager was last asked about each xPU."""
        self._watching = False
        paths.on_change.append(self._links_changed)

    @property
    def idle(self) -> bool:
        """Whether nothing waits to be sent or acknowledged."""
        return not self._peers and not any(flow.head() for flow in self._active)

    def queue(self, key: FlowKey, transfer: Transfer) -> None:
        """Put a transfer that has bytes ready into its flow."""
        if key not in self._flows:
            self._flows[key] = Flow(key, self._node, self._paths, self._scheduler, self._launch)
        self._flows[key].add(transfer)
        self._active.setdefault(self._flows[key], self._loop.now)
        self._watch()

    def leave(self, group: GroupInfo) -> None:
        """Fail the multicasts of a group that was freed."""
        for key in [key for key in self._flows if key.group is group]:
            for transfer in self._flows.pop(key):
                transfer.fail(RunError(f"{transfer.what}: the group was freed"))

    def acknowledged(self, xpu: int, sequences: Sequence[int], *, marked: bool = False) -> None:
        """Take an ACK. `marked` says that the last of its segments has met a standing queue."""
        peer = self._peers.get(xpu)
        if peer is None:
            return
        peer.heard = self._loop.now
        oldest = next(iter(peer.copies))
        for sequence in sequences:
            copy = peer.copies.pop(sequence, None)
            if copy is not None:
                if copy.packet.segment.opcode != Opcode.QUERY:
                    self._node.progress()
                self._settle(copy.packet, marked=marked and sequence == sequences[-1])
                if copy.moved:
                    self._node.recovered()
        if oldest not in peer.copies:
            peer.advanced = peer.heard
        if not peer.copies:
            del self._peers[xpu]

    def lost(self, xpu: int, sequences: Iterable[int], probed: int) -> None:
        """Take a LOST. It says nothing of a copy that left after the probe."""
        if xpu in self._peers:
            peer = self._peers[xpu]
            peer.heard = self._loop.now
            for sequence in sequences:
                if sequence in peer.copies and peer.copies[sequence].cycle < probed:
                    self._repair(xpu, sequence)

    # Sending

    def _launch(
        self, flow: Flow, transfer: Transfer, start: int, payload: bytes, plane: int, ack_now: bool
    ) -> bytes:
        """Number a new segment, remember it for each receiver, and return its frame."""
        sequence, now, route, first = self._sequence, self._loop.now, transfer.route, transfer.first
        if sequence > _LAST_SEQUENCE:
            raise RunError(f"xPU {self._node.number} has sent the {sequence} segments that it can number")
        self._sequence += 1
        self._active[flow] = now
        peers = [self._peers.get(xpu) or self._peers.setdefault(xpu, _Peer(now)) for xpu in route.xpus]
        floor = min(next(iter(peer.copies), sequence) for peer in peers)
        segment = Segment(first.opcode, ack_now, sequence, floor, first.key, first.offset + start, payload)
        copy = _Copy(_Packet(flow, transfer, segment, now), plane, now, route.group)
        transfer.unacknowledged += 1
        for xpu, peer in zip(route.xpus, peers, strict=True):
            peer.copies[sequence] = copy
            if not self._paths.is_up(plane, xpu):
                self._repair(xpu, sequence)
        return self._node.frame(route, flow.key.priority, segment)

    def _settle(self, packet: _Packet, *, marked: bool = False) -> None:
        packet.receivers -= 1
        if not packet.receivers:
            transfer, cost = packet.transfer, len(packet.segment.payload) + FRAME_OVERHEAD
            cycles = self._loop.now - packet.first_sent
            packet.flow.window.acknowledged(
                transfer.route, cost, cycles, followed=transfer.followed, marked=marked
            )
            packet.flow.wake()
            transfer.unacknowledged -= 1
            if not transfer.unacknowledged and transfer.sent == len(transfer.data):
                transfer.finish(None)

    # Sending again

    def _links_changed(self, _plane: int, _lost: set[int], _returned: set[int]) -> None:
        """Move what is on a plane that is no longer among the best, and try every source again."""
        for xpu, peer in self._peers.items():
            planes = self._paths.to((xpu,))
            for sequence, copy in peer.copies.items():
                if copy.plane not in planes:
                    self._repair(xpu, sequence, moved=True)
        for flow in self._active:
            flow.wake()
        for (_, vc, priority), repairs in self._repairs.items():
            self._scheduler.wake(repairs, vc, priority=priority, urgent=True)

    def _repair(self, xpu: int, sequence: int, *, moved: bool = False) -> None:
        copies = self._peers[xpu].copies
        copy = copies[sequence]
        if copy.plane != _WAITING:
            copies[sequence] = copy._replace(plane=_WAITING, moved=moved or copy.moved)
            _, _, vc, priority, _ = copy.packet.flow.key
            if (xpu, vc, priority) not in self._repairs:
                self._repairs[xpu, vc, priority] = _Repairs(partial(self._resend, xpu), self._paths, xpu)
            heappush(self._repairs[xpu, vc, priority].sequences, sequence)
            self._scheduler.wake(self._repairs[xpu, vc, priority], vc, priority=priority, urgent=True)

    def _resend(self, xpu: int, sequence: int, plane: int) -> bytes | None:
        copies = self._peers[xpu].copies if xpu in self._peers else {}
        if sequence not in copies:
            return None
        copy = copies[sequence] = copies[sequence]._replace(plane=plane, cycle=self._loop.now, group=None)
        self._node.counters.e2e_retries += 1
        segment = copy.packet.segment._replace(ack_now=True, floor=next(iter(copies)))
        return self._node.frame(Route((xpu,)), copy.packet.flow.key.priority, segment)

    # Silence

    def _watch(self) -> None:
        if not self._watching:
            self._watching = True
            self._loop.call_later(self._timing.retry // 2, self._look)

    def _look(self) -> None:
        now = self._loop.now
        self._active = {flow: since for flow, since in self._active.items() if flow.head()}
        for xpu, peer in self._peers.items():
            # Probes thin out while a receiver is silent, since each takes a turn in its queue.
            pause = max(self._timing.retry, (peer.probed - peer.heard) // 4)
            if now - max(peer.probed, peer.advanced) >= pause:
                self._probe(xpu, peer, now)
        for xpu, since in self._waits().items():
            if now - max(since, self._asked.get(xpu, 0)) >= self._timing.suspicion:
                self._asked[xpu] = now
                question = partial(PeerSilent, peer=xpu, silence=now - since)
                self._node.ask(question, partial(self._take_verdict, xpu, now), self._timing.timeout)
        self._watching = False
        if self._peers or self._active:
            self._watch()

    def _probe(self, xpu: int, peer: _Peer, now: int) -> None:
        """Ask after overdue segments along the very queues that they took, which keep their order."""
        queues: dict[tuple[int, int, int, int | None], list[int]] = {}
        for sequence, copy in peer.copies.items():
            key = copy.packet.flow.key
            rarely_acknowledged = copy.packet.transfer.route.broadcast and copy.group is not None
            overdue = self._timing.timeout // 4 if rarely_acknowledged else self._timing.retry
            if copy.plane == _WAITING or now - max(copy.cycle, peer.advanced) < overdue:
                continue
            if copy.group is not None and key not in self._flows:
                self._repair(xpu, sequence)  # The group was freed, so no probe can follow it.
            else:
                queues.setdefault((copy.plane, key.vc, key.priority, copy.group), []).append(sequence)
        for (plane, vc, priority, group), sequences in queues.items():
            route = Route((xpu,), group, listed=group is not None)
            asked = encode_numbers(sequences[: route.segment_bytes(self._node.config) // NUMBER_BYTES])
            probe = Segment(Opcode.PROBE, key=now, payload=asked)
            self._scheduler.post(plane, vc, self._node.frame(route, priority, probe))
            self._node.counters.probes += 1
            peer.probed = now

    def _waits(self) -> dict[int, int]:
        """The xPUs that work waits for, each with the cycle since when it has not moved."""
        waits = {xpu: peer.advanced for xpu, peer in self._peers.items()}
        for flow, since in self._active.items():
            transfer = flow.head()
            if transfer is not None and not flow.window.in_flight:
                receivers = transfer.route.xpus
                for xpu in [xpu for xpu in receivers if not self._paths.to((xpu,))] or receivers[:1]:
                    waits.setdefault(xpu, since)
        return waits

    def _take_verdict(self, xpu: int, asked: int, cause: str | None) -> None:
        if cause is None or self._waits().get(xpu, asked) >= asked:
            return
        packets = [copy.packet for copy in self._peers.pop(xpu, _Peer(asked)).copies.values()]
        queued = [transfer for flow in self._active for transfer in flow if xpu in transfer.route.xpus]
        for transfer in [packet.transfer for packet in packets] + queued:
            transfer.fail(Unreachable(transfer.what, cause))
        for packet in packets:
            self._settle(packet)
        self._active = {flow: since for flow, since in self._active.items() if flow.head()}
