"""A reduction engine against the slot model: the counters of every frame, and every reply."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

from upn512.model.parser import class_of
from upn512.model.portsets import ports_in, set_of
from upn512.model.slots import ReductionEngine
from upn512.protocol.config import ceil_div
from upn512.protocol.events import ENGINE_EVENTS
from upn512.protocol.shim import (
    FIELDS,
    HEADER_BYTES,
    SHIM_ETHERTYPE,
    Computation,
    Kind,
    encode_bitmap,
    read_fields,
)
from upn512.rtl.common.events import events_layout
from upn512.rtl.crossbar.interface import MATCH_CYCLES
from upn512.rtl.reduce import Engine
from upn512.rtl.reduce.layouts import slot_command_layout
from upn512.verif.agents.agent import Listener
from upn512.verif.agents.beats import BeatDriver, StreamFrame
from upn512.verif.agents.replies import ReplyTaker, Sent
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.checks import Failure, describe_frame
from upn512.verif.kit.environment import Environment
from upn512.verif.kit.pins import Pin, StructPin
from upn512.verif.scoreboards.replies import Debts
from upn512.verif.scoreboards.slot_rules import RuleWatch
from upn512.verif.sequences.frames import Frames
from upn512.verif.sequences.slots import GENERATIONS, SlotTraffic

HEADER_TO_COUNTERS = 8
"""Cycles from the last beat of a frame's header to its counters."""
VERDICT_CYCLES = 16
"""The most cycles from a frame's first beat to its counters, however busy the engine is."""
GRACE_CYCLES = MATCH_CYCLES + 2
"""How long after it was voided a reply that was on offer may still start."""


class EngineEnv(Environment):
    """The model takes each frame in the cycle in which the engine counts it."""

    def build_phase(self) -> None:
        dut = self.dut
        self.stream, self.taker = BeatDriver("i", self), ReplyTaker("taker", self)
        self._listener = Listener("replies", self, self._check_reply)
        self.frames = Frames(self.config, self.random)
        names = ("number", "ethertype", "members", "origin", "binding", "bound", "busy", "missing")
        self.pins = {name: Pin(dut, name) for name in (*names, "ecc_inject", "ecc_corrected", "ecc_failed")}
        self._command = StructPin(dut, "command", slot_command_layout())
        self._events = StructPin(dut, "events", events_layout(ENGINE_EVENTS))

    def connect_phase(self) -> None:
        self.taker.sent.connect(self._listener)

    def restart(self) -> None:
        self.port = self.random.randrange(self.config.ports)
        self.ethertype = self.random.choice([SHIM_ETHERTYPE, SHIM_ETHERTYPE, SHIM_ETHERTYPE ^ 0xFFFF])
        self._counted: Counter[str] = Counter()
        self.model = ReductionEngine(self.config, self.port, lambda event: self._counted.update([event]))
        self.debts = Debts(self.port, self.config.max_frame_beats + VERDICT_CYCLES)
        self.replies: list[Sent] = []
        self.seen: Counter[str] = Counter()
        """Pulses on the event and ECC pins."""
        self.may_poison = False
        self._inside: deque[tuple[int, StreamFrame]] = deque()
        """Frames, each with the cycle of its counters."""
        self._closing: dict[int, float] = {}
        """For a slot that a command has closed, the last cycle in which a frame may find it so."""
        for name, value in (
            ("number", self.port),
            ("ethertype", self.ethertype),
            ("members", 0),
            ("ecc_inject", 0),
        ):
            self.pins[name].drive(value)
        self._command.drive(0)
        self.drive()

    async def bind(
        self, slot: int, members: Iterable[int] | None = None, generation: int | None = None
    ) -> None:
        """Bind a slot to a new group and epoch; by default to any members, at or near a wrap of its
        generation.
        """
        random, config = self.random, self.config
        ports = set_of(self.frames.subset(range(config.ports)) if members is None else members)
        if generation is None:
            generation = random.choice([0, GENERATIONS - 2, random.getrandbits(32)])
        fields = {"group": random.getrandbits(16), "epoch": random.getrandbits(16), "generation": generation}
        self.pins["members"].drive(ports)
        await self._give(slot, bind=1, **fields)
        self.model.bind(slot, members=ports, **fields)

    async def unbind(self, slot: int) -> None:
        await self._give(slot)

    async def _give(self, slot: int, **fields: int) -> None:
        self._closing[slot] = float("inf")
        for go in (1, 0):
            self._command.drive(self._command.pack(slot=slot, go=go, **fields))
            await self.cycles(1)
        await self.until(lambda: not self.pins["binding"].read(), f"the engine to bind slot {slot}")
        self._closing[slot] = self.cycle + VERDICT_CYCLES
        self.model.unbind(slot)
        if self.debts.void(slot, self.cycle - 1):
            self.cover("S14.voids_replies_owed")

    def traffic(self, **fixed: Any) -> SlotTraffic:
        """A source of frames that starts from the model's present state."""
        return SlotTraffic(self.frames, self.model, **fixed)

    async def send(
        self, frames: Iterable[tuple[int, bytes]], gaps: Iterable[int] = (0, 0, 0, 3, 20), **flags: Any
    ) -> None:
        """Send (rank, frame) pairs as closely as the crossbar can, plus one of `gaps`, until all are
        judged.
        """
        items, shortfall = [], MATCH_CYCLES
        for rank, frame in frames:
            items.append(
                StreamFrame(frame, gap=shortfall + self.random.choice(list(gaps)), note=rank, **flags)
            )
            shortfall = max(0, MATCH_CYCLES - ceil_div(len(frame), self.config.beat_bytes))
        await self.stream.play(items)
        await self.until(
            lambda: not (self._inside or any(self.stream.waits())), "the frames to be judged", 100_000
        )

    async def settle(self) -> None:
        """Take every reply, then compare the status pins."""
        self.taker.open = [-1, -1]
        await self.drain()
        await self.until(lambda: self.pins["busy"].read() == self.model.busy, "the slots to owe nothing", 200)
        await self.cycles(2 * GRACE_CYCLES)
        await self.drain()
        self.compare("bound slots", self.model.bound, self.pins["bound"].read())

    async def finish(self) -> None:
        await self.settle()
        reports = [
            sent.frame.data for sent in self.replies if FIELDS["kind"].read(sent.frame.data) == Kind.MISSING
        ]
        self.compare("count of MISSING reports", len(reports), self.seen["reduce_missing"])
        last = Computation.decode(reports[-1], self.ethertype).payload if reports else b""
        self.compare("`missing`", int.from_bytes(last, "little"), self.pins["missing"].read())

    def drive(self) -> None:
        frame = self.stream.frame
        self.pins["origin"].drive(frame.note if frame else self.random.randrange(self.config.ports))

    def sample(self) -> None:
        beat, frame = self.stream.beat, self.stream.frame
        if beat and beat.first and frame:
            header_ends = self.cycle + (HEADER_BYTES - 1) // self.config.beat_bytes
            self._inside.append((header_ends + HEADER_TO_COUNTERS, frame))
        events = Counter(name for name, value in self._events.fields(*ENGINE_EVENTS).items() if value)
        self.seen += events + Counter(
            name for name in ("ecc_corrected", "ecc_failed") if self.pins[name].read()
        )
        del events["reduce_missing"]
        # A request that starts a generation counts nothing, so only time can match events to frames.
        if self._inside and self._inside[0][0] == self.cycle:
            _, frame = self._inside.popleft()
            self._judge(frame.note, frame.data, events)
        elif events:
            raise Failure("an event without a frame", ", ".join(events))

    def _judge(self, rank: int, frame: bytes, events: Counter[str]) -> None:
        index = FIELDS["slot"].read(frame)
        if self.cycle <= self._closing.get(index, -1) and events == Counter(["reduce_drop_epoch"]):
            return self.cover("S14.frame_meets_a_bind")
        if events == Counter(["reduce_drop_generation"]) and self._bank_in_use(frame):
            return self.cover("S10.bank_still_being_sent")
        watch = RuleWatch(self.model, rank, frame)
        self._counted.clear()
        self.model.accept(rank, frame)
        self.compare("counters of a frame", dict(self._counted), dict(events), rank)
        self.cover(*watch.bins(events))
        slot = self.model.slots.get(index)
        if events["reduce_completed"] and self.debts.void(index, self.cycle + GRACE_CYCLES):
            self.cover("S11.voids_older_replies")
        if slot and slot.frozen:
            self.debts.void(index, self.cycle + GRACE_CYCLES, Kind.MISSING)
        if slot and slot.started and events["reduce_added"]:
            self.debts.fewer_missing(index, encode_bitmap(ports_in(slot.started.missing), self.config.ports))
        for reply in self.model.replies(self.ethertype):
            if self.debts.owe(reply.ports, reply.frame):
                self.cover("S12.repeat_while_owed")
            self.model.sent(reply, reply.ports)
        return None

    def _bank_in_use(self, frame: bytes) -> bool:
        """Whether S10 may apply: the frame would start a generation just as the result two before it
        leaves.
        """
        fields = read_fields(frame)
        slot = self.model.slots.get(fields["slot"])
        if slot is None or slot.started or slot.kept is None or fields["generation"] != slot.open:
            return False
        return fields["kind"] != Kind.ANSWER and self.debts.lapsing(fields["slot"], self.cycle)

    def _check_reply(self, sent: Sent) -> None:
        data, fields = sent.frame.data, read_fields(sent.frame.data)
        if sent.frame.bad and not self.may_poison:
            raise Failure("a poisoned reply", describe_frame(data))
        for port in ports_in(sent.offer.ports):
            self.debts.settle(port, data, sent.started, poisoned=sent.frame.bad)
            self.context.comparisons += 1
        wanted = int(fields["kind"] != Kind.PULL), class_of(self.config, fields["priority"])
        self.compare("VC and class of a reply", wanted, sent.offer[1:])
        self.replies.append(sent)
        self.cover(f"S13.{Kind(fields['kind']).name.lower()}")
        self.cover(
            *["S13.template_list"] * bool(fields["listed"]),
            *["S13.template_carrier"] * bool(fields["next_ethertype"]),
        )

    def waits(self) -> Iterable[str]:
        yield from (
            f"rank {frame.note} waits for a verdict on {describe_frame(frame.data)}"
            for _, frame in self._inside
        )
        yield from self.debts.waits()


BENCH = Bench("engine", Engine, EngineEnv, ("small", "ecc", "five", "wide", "mixed", "mixed_ecc"))
