"""The receiving half: each segment is passed on once, and acknowledged however often it comes."""

from upn512.protocol.ethernet import ETHERNET_FIELDS
from upn512.protocol.routes import Route, unicast_bytes
from upn512.protocol.shim import SHIM_ETHERTYPE
from upn512.protocol.tiers import is_marked
from upn512.protocol.transport import NUMBER_BYTES, Opcode, Segment, decode_numbers, encode_numbers

from ...interface.hardware import RESPONSES, Arrival
from ..node import Node
from ..paths import Paths
from ..scheduler import Scheduler

_FORGET_EVERY = 64


def _is_dispatch(frame: bytes) -> bool:
    return ETHERNET_FIELDS["ethertype"].read(frame) == SHIM_ETHERTYPE


class _Sender:
    """The sequence numbers seen from one xPU. All below `floor` count as seen."""

    __slots__ = ("floor", "forget_at", "seen")

    def __init__(self) -> None:
        self.floor = 0
        self.seen: set[int] = set()
        self.forget_at = _FORGET_EVERY

    def has(self, sequence: int) -> bool:
        return sequence < self.floor or sequence in self.seen

    def add(self, segment: Segment) -> None:
        self.seen.add(segment.sequence)
        self.floor = max(self.floor, segment.floor)
        if len(self.seen) >= self.forget_at:
            self.seen = {sequence for sequence in self.seen if sequence >= self.floor}
            self.forget_at = 2 * len(self.seen) + _FORGET_EVERY


class Inbox:
    """Answers go back on the plane and in the class of the frame that last asked for them."""

    def __init__(self, node: Node, paths: Paths, scheduler: Scheduler) -> None:
        self._node = node
        self._paths = paths
        self._scheduler = scheduler
        self._most_numbers = unicast_bytes(node.config) // NUMBER_BYTES
        self._senders: dict[int, _Sender] = {}
        self._owed: dict[int, tuple[Arrival, list[int]]] = {}
        self._flush_due: int | None = None

    def accept(self, source: int, arrival: Arrival, segment: Segment) -> bool:
        """Acknowledge a numbered segment, and say whether it is new."""
        sender = self._senders.get(source) or self._senders.setdefault(source, _Sender())
        new = not sender.has(segment.sequence)
        if new:
            sender.add(segment)
            if segment.opcode != Opcode.QUERY:
                self._node.progress()
        else:
            self._node.counters.duplicates += 1
        owed = self._owed.pop(source)[1] if source in self._owed else []
        owed.append(segment.sequence)
        marked = is_marked(arrival.frame)
        if segment.ack_now or marked or len(owed) == self._most_numbers:
            self._answer(source, arrival, Opcode.ACK, owed, marked=marked)
        else:
            self._owed[source] = arrival, owed
            self._flush_later(arrival)
        return new

    def probed(self, source: int, arrival: Arrival, probe: Segment) -> None:
        """Say which of the segments that a probe followed came before it, and which are lost."""
        sender = self._senders.get(source) or _Sender()
        asked = decode_numbers(probe.payload)[: self._most_numbers]
        if seen := [sequence for sequence in asked if sender.has(sequence)]:
            self._answer(source, arrival, Opcode.ACK, seen)
        if lost := [sequence for sequence in asked if not sender.has(sequence)]:
            self._answer(source, arrival, Opcode.LOST, lost, probe.key)

    def _flush_later(self, arrival: Arrival) -> None:
        # On one plane a later segment of the same flow will ask, unless it lists other receivers.
        node = self._node
        soon = len(node.planes) > 1 or _is_dispatch(arrival.frame)
        pause = node.timing.round_trip if soon else node.timing.timeout // 5
        if self._flush_due is None or node.loop.now + pause < self._flush_due:
            self._flush_due = node.loop.now + pause
            node.loop.call_later(pause, self._flush)

    def _flush(self) -> None:
        if self._flush_due is None or self._node.loop.now < self._flush_due:
            return
        self._flush_due = None
        for source, (arrival, owed) in self._owed.items():
            self._answer(source, arrival, Opcode.ACK, owed)
        self._owed.clear()

    def _answer(
        self,
        source: int,
        to: Arrival,
        opcode: Opcode,
        sequences: list[int],
        key: int = 0,
        *,
        marked: bool = False,
    ) -> None:
        planes = self._paths.to((source,))
        plane = to.plane if to.plane in planes or not planes else planes[0]
        segment = Segment(opcode, key=key, offset=marked, payload=encode_numbers(sequences))
        priority = ETHERNET_FIELDS["priority"].read(to.frame)
        self._scheduler.post(plane, RESPONSES, self._node.frame(Route((source,)), priority, segment))
