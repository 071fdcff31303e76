"""Chooses the reply that an engine offers to the forwarding crossbar."""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from upn512.protocol import SwitchConfig
from upn512.protocol.config import ceil_div
from upn512.protocol.shim import TO_GROUP, Kind, payload_offset

from ..common import paths
from ..common.assertions import invariant
from ..common.bitsets import RoundRobin, first_in_turn, gate, index_of, one_hot
from ..common.header import fields_layout
from ..common.pipeline import flop, latch_on
from ..common.ram import Ram
from ..crossbar.interface import MATCH_CYCLES, REPLY_SOURCE, Geometry
from ..ingress.parser import traffic_class
from .layouts import TEMPLATE, OwedAccess, Reply, SlotStatus, claim_layout, heading_fields, reply_layout

LOAD_TO_FIRST_BEAT = 8
"""The fewest cycles from reading a slot's record to building the reply's first beat."""
ROUTE_CYCLES = 3
"""What two tiers add to that, to choose the reply's ranks and their ports."""
_IDLE_CYCLES = 32
"""How long a reply stays on offer at an idle input, if nobody takes it and another reply waits."""
_PATIENT_COST = 4
"""A result for the whole group stays for two largest frames' time instead. Its ports are most likely busy,
and an engine that is changing its offer when they come free loses its turn."""
_ABOUT_OPEN = (Reply.STATUS, Reply.PULL)
"""The replies that speak of a slot's open generation. The others speak of its finished one."""


class Replier(wiring.Component):
    """Offers one owed reply at a time to the ports that lack it.

    The traffic classes take turns, and so do the replies within each. It moves on when every port has the
    reply, when the reply becomes void, or when nobody takes it while another waits. So a port without room
    holds up no other port. Once some port has the reply, it also gives way to a higher class (rule X8).

    Members
    -------
    slots
        The state of the slots.
    settling
        The slots whose result is not yet far enough through the ALU to be sent.
    owed
        The table of replies owed.
    offer, turn
        As in `ReplySource`.
    reply
        The reply on offer. It stays valid for as long as the scheduler may still start it.
    claim
        The bank that `reply` needs.
    place, stranded
        In two tiers: the ways to the other leaves, and a pulse when a reply finds none.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        shape = Geometry(config, forwarding=True)
        super().__init__(
            {
                "slots": In(SlotStatus(config)),
                "settling": In(config.slots),
                "owed": Out(OwedAccess(config)),
                "offer": Out(shape.multicast),
                "turn": In(shape.turn),
                "reply": Out(reply_layout(config)),
                "claim": Out(claim_layout(config)),
                **({"place": In(paths.place_layout(config)), "stranded": Out(1)} if config.leaves else {}),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, record, update, reply = self.config, self.slots.record, self.owed.update, self.reply
        start = self.turn.start_multicast[REPLY_SOURCE]

        # Records are written only while the owed table is busy, so no read meets a write.
        m.submodules.headings = headings = Ram(fields_layout(heading_fields(config)), 2 * config.slots)
        m.submodules.templates = templates = Ram(fields_layout(TEMPLATE), 2 * config.slots)
        m.submodules.awaited = awaited = Ram(config.xpus, config.slots)
        m.d.comb += [
            *headings.write(Value.cast(record.place), record.heading, record.sets_heading),
            *templates.write(Value.cast(record.place), record.template, record.sets_template),
            *awaited.write(record.place.slot, record.missing, record.sets_missing),
        ]

        usable = self.slots.bound & ~self.settling
        owed = Cat(gate(usable[slot], self.owed.pending[slot]) for slot in range(config.slots))
        loading, classes = Signal(), config.traffic_classes
        due, due_class, owed_classes = self._next_class(m, owed, loading)
        next_due = RoundRobin(m, due, "due", classes, due_class)
        chosen = Signal(range(len(due)))
        row, slot = chosen[: ceil_log2(len(Reply))], chosen[ceil_log2(len(Reply)) :]
        other_classes = owed_classes & ~one_hot(self.offer.tclass, classes)
        others_wait = flop(m, (due & ~one_hot(chosen, len(due))).any() | other_classes.any(), "others_wait")
        outranked = (other_classes >> self.offer.tclass).any()
        about_open = row.matches(*_ABOUT_OPEN)
        place = Cat(self.slots.open_banks.bit_select(slot, 1) == about_open, slot)

        lacking, served = Signal(config.ports), Signal(config.xpus)
        ranks, reached = Signal(config.xpus), self.turn.served
        if config.leaves:
            reached = ranks & paths.behind(config, self.place, reached)
        void, unreported, begun = Signal(), Signal(), Signal()
        prepared = Signal.like(reply.kind)
        timeout = 1 << (8 * config.max_frame_beats).bit_length()
        to_group = (row == Reply.RESULT) & (headings.read_data.destination == TO_GROUP)
        patient = flop(m, to_group & ~begun & ~outranked, "patient")
        waited, grace = Signal(range(2 * timeout)), Signal(range(MATCH_CYCLES + 1))
        m.d.comb += [
            *headings.read(place, loading),
            *templates.read(place, loading),
            *awaited.read(slot, loading),
        ]
        m.d.comb += [
            update.slot.eq(slot),
            update.clear.eq(served),
            update.cleared.eq(gate(unreported, 1 << row)),
        ]
        m.d.comb += update.valid.eq(loading | (unreported & ~void & ~self.owed.busy))
        with m.If(~self.owed.busy):
            m.d.sync += unreported.eq(0)
        outdated = record.outdates | (record.freezes & (row == Reply.STATUS))
        with m.If((outdated & (record.place.slot == slot)) | ~self.slots.bound.bit_select(slot, 1)):
            m.d.sync += void.eq(1)
        with m.If(start):
            m.d.sync += [
                lacking.eq(lacking & ~self.turn.served),
                served.eq(reached),
                unreported.eq(1),
                begun.eq(1),
            ]
            invariant(m, self.claim.valid, "a reply starts only while its bank is claimed")
        chosen_class = Signal(range(classes))
        next_due.served(chosen, loading, chosen_class)

        with m.FSM(name="replier") as fsm:
            with m.State("PICK"):
                m.d.sync += [chosen.eq(next_due.choice), chosen_class.eq(due_class)]
                with m.If(due.any()):
                    m.next = "LOAD"
            with m.State("LOAD"):
                with m.If(~usable.bit_select(slot, 1)):
                    m.next = "PICK"
                with m.Elif(~self.owed.busy):
                    kind = Mux(self.slots.frozen.bit_select(slot, 1), Kind.ERROR, Kind.MISSING)
                    for reason, code in (
                        (Reply.RESULT, Kind.RESULT),
                        (Reply.NOTICE, Kind.NOTICE),
                        (Reply.PULL, Kind.PULL),
                    ):
                        kind = Mux(row == reason, code, kind)
                    m.d.comb += loading.eq(1)
                    m.d.sync += [void.eq(0), self.claim.place.eq(place), self.claim.valid.eq(1)]
                    m.d.sync += [self.claim.result.eq(row == Reply.RESULT), prepared.eq(kind)]
                    m.next = "PREPARE"
            with m.State("PREPARE"):
                m.d.sync += [
                    (ranks if config.leaves else lacking).eq(self.owed.sets[row]),
                    waited.eq(0),
                    begun.eq(0),
                    self.offer.vc.eq(row != Reply.PULL),
                ]
                m.d.sync += self.offer.tclass.eq(traffic_class(config, headings.read_data.priority))
                m.next = "SPLIT" if config.leaves else "OFFER"
            if config.leaves:
                for state, following in (("SPLIT", "LOOK"), ("LOOK", "ROUTE"), ("ROUTE", "OFFER")):
                    with m.State(state):
                        m.next = following
            with m.State("OFFER"):
                # At a busy input the offer lasts much longer, so that the starvation guard acts first.
                cost = Mux(self.turn.idle, Mux(patient, _PATIENT_COST, timeout // _IDLE_CYCLES), 1)
                m.d.sync += waited.eq(Mux(start | ~others_wait, 0, waited + cost))
                with m.If(~lacking.any()):
                    m.d.sync += grace.eq(0)
                    m.next = "WITHDRAW"
                with m.Elif(void | waited[-1] | (begun & outranked)):
                    m.d.sync += [lacking.eq(0), grace.eq(MATCH_CYCLES)]
                    m.next = "WITHDRAW"
            with m.State("WITHDRAW"):
                m.d.sync += grace.eq(grace - (grace != 0))
                with m.If((grace == 0) & ~unreported):
                    m.d.sync += self.claim.valid.eq(0)
                    m.next = "PICK"

        if config.leaves:
            ports, stranded = self._route(m, fsm, ranks, about_open)
            with m.If(fsm.ongoing("ROUTE")):
                m.d.sync += lacking.eq(ports)
                with m.If(stranded.any()):
                    m.d.sync += [served.eq(stranded), unreported.eq(1)]

        is_result, is_missing = prepared == Kind.RESULT, prepared == Kind.MISSING
        still_owed = self.owed.sets[row].any()  # if not, the bank may never have been used
        headings.check_only(still_owed)
        templates.check_only(still_owed & is_result)
        awaited.check_only(still_owed & is_missing)
        m.d.comb += [
            self.offer.ports.eq(lacking),
            reply.kind.eq(prepared),
            reply.place.eq(self.claim.place),
            reply.missing.eq(gate(is_missing, awaited.read_data)),
            reply.heading.eq(headings.read_data),
            reply.template.payload_offset.eq(payload_offset(config.beat_bytes)),
        ]
        with m.If(is_result):
            m.d.comb += reply.template.eq(templates.read_data)
            if config.mixed_precision:
                with m.If(headings.read_data.widen != 0):
                    m.d.comb += reply.heading.length.eq(headings.read_data.length << 1)
        with m.If(is_missing):
            m.d.comb += reply.heading.length.eq(ceil_div(config.xpus, 8))
        end = reply.template.payload_offset + gate(is_result | is_missing, reply.heading.length)
        m.d.comb += reply.end.eq(flop(m, end[: len(reply.end)], "payload_end"))
        writing = record.sets_heading | record.sets_template | record.sets_missing
        invariant(m, ~(loading & writing), "a record is never read while one is written")
        return m

    def _route(self, m: Module, fsm: Any, ranks: Any, about_open: Any) -> tuple[Any, Any]:
        """Rule W9: cut `ranks` down to those that one frame serves. The others stay owed.

        Returns the ports that lead to them, and those of them that none does. Both hold in the state ROUTE.
        """
        config, place, reply = self.config, self.place, self.reply
        remote = Signal(config.xpus)
        m.d.comb += remote.eq(
            ranks & paths.behind(config, place, Const(1 << config.edge_ports, config.ports))
        )
        several = (ranks & (ranks - 1)[: config.xpus]).any()
        singly = remote.any() & (about_open | ~several)
        unicast = latch_on(m, fsm.ongoing("SPLIT"), singly, "unicast")
        with m.If(fsm.ongoing("SPLIT") & singly):
            m.d.sync += ranks.eq(first_in_turn(remote, 0))
        looks, routes = fsm.ongoing("LOOK"), fsm.ongoing("ROUTE")
        receiver = latch_on(m, looks, index_of(ranks), "receiver")
        leaves = paths.other_leaves(config, place, ranks)
        usable = latch_on(m, looks, gate(leaves.any(), paths.open_spines(m, place, leaves)), "usable")
        target = Mux(unicast, receiver, reply.heading.group[: len(receiver)])
        uplinks = paths.UplinkChoice(m, place, usable, paths.hashed_spine(config, place, target))
        uplinks.taken(routes & usable.any() & place.spray)
        stranded = gate(~usable.any(), remote)
        m.d.comb += [reply.unicast.eq(unicast), reply.receiver.eq(receiver)]
        m.d.sync += self.stranded.eq(routes & stranded.any())
        return Cat(paths.on_own_leaf(config, place, ranks), uplinks.choice), stranded

    def _next_class(self, m: Module, owed: Any, loading: Any) -> tuple[Any, Any, Any]:
        """The replies in `owed` of the class whose turn it is, that class, and all classes with a reply."""
        config, record, classes = self.config, self.slots.record, self.config.traffic_classes
        if classes == 1:
            return flop(m, owed, "due"), Const(0, 0), Const(0, 1)
        rows = []
        for slot, open_bank in enumerate(self.slots.open_banks):
            banks = [Signal(range(classes), name=f"class{slot}_{bank}") for bank in range(2)]
            for bank, tclass in enumerate(banks):
                with m.If(record.sets_heading & (Value.cast(record.place) == 2 * slot + bank)):
                    m.d.sync += tclass.eq(traffic_class(config, record.heading.priority))
            of_open, of_kept = Mux(open_bank, banks[1], banks[0]), Mux(open_bank, banks[0], banks[1])
            rows += [of_open if reply in _ABOUT_OPEN else of_kept for reply in Reply]
        by_class = [Signal(len(owed), name=f"owed{index}") for index in range(classes)]
        for index, replies in enumerate(by_class):
            m.d.comb += replies.eq(owed & Cat(tclass == index for tclass in rows))
        owed_classes = flop(m, Cat(replies.any() for replies in by_class), "owed_classes")
        next_class = RoundRobin(m, owed_classes, "class")
        serving = latch_on(m, owed_classes.any(), next_class.choice, "serving", reset=True)
        due_class = flop(m, serving, "due_class")
        next_class.served(flop(m, due_class, "loaded_class"), loading)
        return flop(m, Array(by_class)[serving], "due"), due_class, owed_classes
