"""A port's reduction engine: the slot rules S1 to S14.

A reply is built whole, so none can be torn, and S10 never has to drop a frame here.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from upn512.numerics import numpy_dtype, reduce
from upn512.protocol import DType, Op, SwitchConfig
from upn512.protocol.operands import widened_to
from upn512.protocol.shim import (
    FIELDS,
    HEADER_BYTES,
    TO_GROUP,
    Computation,
    Kind,
    encode_bitmap,
    read_fields,
    signature_fields,
)

from .parser import listed_ports
from .portsets import ports_in, set_of

_GENERATIONS = 1 << FIELDS["generation"].bits


@dataclass
class Generation:
    """A generation that has started, and once it is complete its kept result."""

    number: int
    pull: bool
    priority: int
    signature: dict[str, Any]
    missing: int
    operands: list[bytes] = field(default_factory=list)
    template: bytes = b""
    """The owner's own frame, up to its payload."""
    result: bytes = b""
    result_for: int = 0


@dataclass
class Slot:
    """One binding of a slot."""

    index: int
    group: int
    epoch: int
    open: int
    members: int
    started: Generation | None = None
    kept: Generation | None = None
    frozen: bool = False


@dataclass
class Reply:
    """A frame of the engine's own, and the set of ports that are owed it."""

    slot: int
    kind: Kind
    about: Generation
    ports: int = 0
    frame: bytes = b""
    spine: int | None = None
    """In two tiers: the spine that its next frame has taken in turn."""
    reported: bool = False

    @property
    def vc(self) -> int:
        return int(self.kind != Kind.PULL)


class ReductionEngine:
    """Takes frames that passed the parser, and owes replies until they are `sent`."""

    def __init__(self, config: SwitchConfig, port: int, count: Callable[[str], None]) -> None:
        self.config = config
        self.port = port
        self.slots: dict[int, Slot] = {}
        self.last_missing = 0
        self._count = count
        self._owed: dict[tuple[int, Kind], Reply] = {}

    def bind(self, index: int, group: int, epoch: int, generation: int, members: int) -> None:
        """S14. A slot that does not exist is ignored."""
        if index < self.config.slots:
            self._void(index)
            self.slots[index] = Slot(index, group, epoch, generation, members | 1 << self.port)

    def unbind(self, index: int) -> None:
        """S14."""
        self._void(index)
        self.slots.pop(index, None)

    @property
    def bound(self) -> int:
        """The bound slots, one bit each."""
        return sum(1 << index for index in self.slots)

    @property
    def busy(self) -> int:
        """The slots with a started generation or a reply owed, one bit each."""
        return set_of(
            [slot.index for slot in self.slots.values() if slot.started] + [index for index, _ in self._owed]
        )

    def accept(self, rank: int, frame: bytes) -> None:
        """Apply the first of S1 to S9 that fits a PUSH, REQUEST or ANSWER from port `rank`."""
        fields = read_fields(frame)
        slot, kind, sender = self.slots.get(fields["slot"]), fields["kind"], 1 << rank
        asker = 0 if kind == Kind.ANSWER else sender
        if slot is None or (slot.epoch, slot.group) != (fields["epoch"], fields["group"]):
            return self._count("reduce_drop_epoch")
        if not slot.members & sender:
            return self._count("reduce_drop_member")
        if slot.kept and fields["generation"] == slot.kept.number:
            self._owe(slot, Kind.RESULT if slot.kept.result_for & sender else Kind.NOTICE, asker)
            return self._count("reduce_repeat")
        started = slot.started
        if fields["generation"] != slot.open or (kind == Kind.ANSWER and not (started and started.pull)):
            return self._count("reduce_drop_generation")
        if slot.frozen:
            self._owe(slot, Kind.ERROR, asker)
            return self._count("reduce_mismatch")
        if started is None:
            return self._start(slot, rank, frame, fields)
        same_mode = started.pull == (kind != Kind.PUSH)
        if same_mode and (kind == Kind.REQUEST or not started.missing & sender):
            self._owe(slot, Kind.MISSING, asker)
            if kind == Kind.REQUEST:
                self._owe(slot, Kind.PULL, started.missing)
            return self._count("reduce_repeat")
        if not same_mode or any(fields[name] != value for name, value in started.signature.items()):
            slot.frozen = True
            self._owe(slot, Kind.ERROR, slot.members)
            return self._count("reduce_mismatch")
        return self._add(slot, started, rank, frame, fields)

    def replies(self, shim_ethertype: int) -> list[Reply]:
        """The replies owed, oldest first. Each stays owed until it has been `sent` to all its ports."""
        for reply in self._owed.values():
            if not reply.frame:
                reply.frame = self._build(reply, shim_ethertype)
        return list(self._owed.values())

    def offered(self, reply: Reply) -> None:
        """A reply has a way out. A MISSING that has none (W10) is no report."""
        if reply.kind == Kind.MISSING and not reply.reported:
            reply.reported, self.last_missing = True, reply.about.missing
            self._count("reduce_missing")

    def sent(self, reply: Reply, ports: int) -> None:
        """A reply has begun to leave for these ports."""
        reply.ports &= ~ports
        if not reply.ports:
            del self._owed[reply.slot, reply.kind]

    def _owe(self, slot: Slot, kind: Kind, ports: int) -> None:
        """S12."""
        about = slot.kept if kind in (Kind.RESULT, Kind.NOTICE) else slot.started
        if ports and about:
            self._owed.setdefault((slot.index, kind), Reply(slot.index, kind, about)).ports |= ports

    def _void(self, index: int) -> None:
        self._owed = {key: reply for key, reply in self._owed.items() if reply.slot != index}

    def _start(self, slot: Slot, rank: int, frame: bytes, fields: Mapping[str, int]) -> None:
        pull = fields["kind"] == Kind.REQUEST
        expected = slot.members
        if pull and not fields["whole_group"]:
            expected &= listed_ports(frame, fields)
        signature = {name: fields[name] for name in signature_fields(self.config)}
        slot.started = started = Generation(slot.open, pull, fields["priority"], signature, expected)
        if not pull:
            return self._add(slot, started, rank, frame, fields)
        started.template = frame[: fields["payload_offset"]]
        self._owe(slot, Kind.PULL, expected)
        if not expected:
            signature["length"] = 0
            self._complete(slot, started)
        return None

    def _add(
        self, slot: Slot, started: Generation, rank: int, frame: bytes, fields: Mapping[str, int]
    ) -> None:
        offset = fields["payload_offset"]
        if rank == self.port and not started.pull:
            started.template = frame[:offset]
        started.operands.append(frame[offset : offset + fields["length"]])
        started.missing &= ~(1 << rank)
        self._count("reduce_added")
        if not started.missing:
            self._complete(slot, started)

    def _complete(self, slot: Slot, done: Generation) -> None:
        """S11."""
        signature = done.signature
        if done.operands and signature["length"]:
            values = np.frombuffer(b"".join(done.operands), numpy_dtype(DType(signature["dtype"])))
            operands = values.reshape(len(done.operands), -1)
            op, wider = Op(signature["op"]), widened_to(signature.get("widen", 0))
            done.result = reduce(operands, op, saturate=signature["saturate"], out_dtype=wider).tobytes()
        done.operands = []
        if done.pull:
            done.result_for = 1 << self.port
        else:
            destination = signature["destination"]
            done.result_for = slot.members if destination == TO_GROUP else slot.members & 1 << destination
        slot.kept, slot.started, slot.open = done, None, (slot.open + 1) % _GENERATIONS
        self._void(slot.index)
        self._owe(slot, Kind.RESULT, done.result_for)
        self._owe(slot, Kind.NOTICE, 0 if done.pull else slot.members & ~done.result_for)
        self._count("reduce_completed")

    def _build(self, owed: Reply, shim_ethertype: int) -> bytes:
        """S13."""
        slot, about = self.slots[owed.slot], owed.about
        reply = Computation(
            kind=owed.kind,
            target=slot.group,
            multicast=True,
            source=self.port,
            group=slot.group,
            priority=about.priority,
            epoch=slot.epoch,
            generation=about.number,
            slot=slot.index,
            **about.signature,
        )
        if owed.kind == Kind.MISSING:
            reply = reply._replace(payload=encode_bitmap(ports_in(about.missing), self.config.xpus))
        elif owed.kind == Kind.RESULT:
            reply = _with_template(reply, about.template)._replace(payload=about.result)
        return reply.encode(self.config.beat_bytes, shim_ethertype)


def _with_template(reply: Computation, template: bytes) -> Computation:
    carrier = HEADER_BYTES + 2 * FIELDS["listed"].read(template)
    ports = tuple(int.from_bytes(template[at : at + 2], "big") for at in range(HEADER_BYTES, carrier, 2))
    return reply._replace(
        next_ethertype=FIELDS["next_ethertype"].read(template), ports=ports, carrier=template[carrier:]
    )
