"""A reduction slot never adds a rank twice."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal

from upn512.protocol import SwitchConfig
from upn512.protocol.shim import Kind
from upn512.rtl.reduce.slots import COMMIT, Slots

from .harness import Harness, flag


class SlotHarness(Harness):
    """The slots of one engine, with slot 0 under watch.

    The solver sends pushes, requests and answers from any rank to either slot, with any of four
    generations, two epochs and two lengths. It also binds and unbinds slots, and claims their banks.
    """

    def __init__(self, *, ports: int = 3) -> None:
        self.slots = Slots(SwitchConfig(ports=ports, slots=2))
        flags = ("send", "slot", "epoch", "length", "whole_group", "command", "bind")
        choices: dict[str, Any] = dict.fromkeys(flags, 1)
        choices |= {"mode": 2, "generation": 2, "rank": range(ports), "ranks": ports}
        super().__init__(
            choices=choices | {"claims": len(self.slots.claims.as_value())},
            holds=("never_twice", "first_overwrites", "one_generation", "finished_stays_finished"),
            reaches=("all_ranks_added", "repeat_refused", "next_generation"),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.slots = slots = self.slots
        ports, header, verdict, events = slots.config.ports, slots.header, slots.verdict, slots.events
        recent = Signal(COMMIT)
        m.d.sync += recent.eq(Cat(slots.arrived, recent))
        m.d.comb += [
            slots.arrived.eq(self.send & ~recent.any() & (self.rank < ports)),
            slots.origin.eq(self.rank),
            slots.listed.eq(self.ranks),
            slots.claims.eq(self.claims),
            header.kind.eq(Mux(self.mode[1], Mux(self.mode[0], Kind.REQUEST, Kind.ANSWER), Kind.PUSH)),
            *(header[name].eq(getattr(self, name)) for name in ("slot", "epoch", "length", "whole_group")),
            header.generation.eq(self.generation),
        ]
        command = slots.command
        m.d.sync += command.go.eq(0)
        with m.If(self.command & ~command.go & ~slots.binding):
            m.d.sync += [command.go.eq(1), slots.members.eq(self.ranks)]
            m.d.sync += [
                command[name].eq(getattr(self, name)) for name in ("slot", "epoch", "generation", "bind")
            ]

        sender = Signal(ports)
        generation = Signal.like(self.generation)
        watched = Signal()
        with m.If(slots.arrived):
            m.d.sync += [
                sender.eq(1 << self.rank),
                generation.eq(self.generation),
                watched.eq(self.slot == 0),
            ]

        # What the accumulators of slot 0 hold, by the verdicts alone.
        added = Signal(ports)
        summing = Signal.like(generation)
        finished = Signal.like(generation)
        adds = verdict.fresh & verdict.add & (verdict.place.slot == 0)
        completes = events.reduce_completed & watched
        has_finished = flag(m, "has_finished", completes & ~slots.rebound[0], slots.rebound[0])
        with m.If(adds):
            m.d.sync += [added.eq(added | sender), summing.eq(generation)]
        with m.If(completes):
            m.d.sync += finished.eq(generation)
        with m.If((adds & verdict.final) | slots.rebound[0]):
            m.d.sync += added.eq(0)
        m.d.comb += [
            self.never_twice.eq(~adds | ~(added & sender).any()),
            self.first_overwrites.eq(~adds | (verdict.first == (added == 0))),
            self.one_generation.eq(~adds | (added == 0) | (generation == summing)),
            self.finished_stays_finished.eq(~adds | ~has_finished | (generation > finished)),
            self.all_ranks_added.eq(adds & (added | sender).all()),
            self.repeat_refused.eq(events.reduce_repeat & watched & (added & sender).any()),
            self.next_generation.eq(adds & has_finished),
        ]
        return m
