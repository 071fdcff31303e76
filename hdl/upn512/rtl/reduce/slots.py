"""The state of an engine's slots, and the rules that change it."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from upn512.protocol import SwitchConfig
from upn512.protocol.events import ENGINE_EVENTS
from upn512.protocol.shim import FIELDS, TO_GROUP, Kind, signature_fields

from ..common.assertions import invariant
from ..common.bitsets import gate, one_hot
from ..common.events import events_layout
from ..common.header import fields_layout
from ..common.pipeline import flop, latch_on
from ..common.ram import Ram
from .layouts import (
    TEMPLATE,
    Reply,
    SlotStatus,
    arithmetic_fields,
    claim_layout,
    heading_fields,
    owed_update_layout,
    slot_command_layout,
    verdict_layout,
)

FETCH, COMPARE, JUDGE, EXPECT, COMMIT = 0, 1, 2, 5, 6
"""The steps, in cycles after a header. Cycles 3 and 4 wait for the rest of a request's list of ports."""
VERDICT_STEP = JUDGE + 1
SLOT_EVENTS = tuple(name for name in ENGINE_EVENTS if name != "reduce_missing")


class Slots(wiring.Component):
    """Applies the slot rules S1 to S11 to one header at a time, in the steps above, and binds slots (S14).

    Members
    -------
    number
        The owner's port.
    arrived
        A pulse: `header` and `origin` are valid. At most one in seven cycles.
    header
        The fields of a PUSH, REQUEST or ANSWER.
    origin
        The rank that sent it.
    listed
        The ports that a REQUEST lists. It is read five cycles after `arrived`.
    claims
        The banks that the replier and the builder still need.
    command, members, binding
        As in `EngineControl`.
    rebound
        A pulse for the slot whose command takes effect.
    verdict
        What to do with the rest of the frame. It changes three cycles after `arrived`.
    owed
        The change to the replies owed, six cycles after `arrived`.
    status
        What the replier needs to know.
    started
        The slots whose open generation has started.
    events
        A pulse for each counter that the frame moves.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        self.header_fields = ("kind", "whole_group", "slot", *heading_fields(config), *TEMPLATE)
        super().__init__(
            {
                "number": In(range(config.xpus)),
                "arrived": In(1),
                "header": In(fields_layout(self.header_fields)),
                "origin": In(range(config.xpus)),
                "listed": In(config.xpus),
                "claims": In(data.ArrayLayout(claim_layout(config), 2)),
                "command": In(slot_command_layout()),
                "members": In(config.xpus),
                "binding": Out(1),
                "rebound": Out(config.slots),
                "verdict": Out(verdict_layout(config)),
                "owed": Out(owed_update_layout(config)),
                "status": Out(SlotStatus(config)),
                "started": Out(config.slots),
                "events": Out(events_layout(SLOT_EVENTS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        ports, slots = self.config.xpus, self.config.slots
        slot_bits, generation_bits = len(self.owed.slot), FIELDS["generation"].bits
        signature = signature_fields(self.config)
        binding = data.StructLayout(
            {"members": ports, "epoch": FIELDS["epoch"].bits, "group": FIELDS["group"].bits}
        )
        m.submodules.bindings = bindings = Ram(binding, slots)
        m.submodules.generations = generations = Ram(generation_bits, slots)
        m.submodules.signatures = signatures = Ram(fields_layout(signature), slots)
        m.submodules.awaited = awaited = Ram(ports, slots)
        m.submodules.receivers = receivers = Ram(ports, slots)  # of the kept result
        pulling, kept, accumulating = Signal(slots), Signal(slots), Signal(slots)
        own = flop(m, one_hot(self.number, ports), "own")
        later = Signal(COMMIT)
        step = Cat(self.arrived, later)
        m.d.sync += later.eq(step)

        def note(when: int, name: str, value: Any) -> Any:
            return latch_on(m, step[when], value, name)

        # Fetch the slot.
        wanted = self.header.slot[:slot_bits]
        for ram in (bindings, generations, signatures, awaited, receivers):
            m.d.comb += ram.read(wanted, self.arrived)
        header = note(FETCH, "header", self.header)
        sender = note(FETCH, "sender", one_hot(self.origin, ports))
        successor = note(FETCH, "successor", (self.header.generation + 1)[:generation_bits])
        flags = {
            "bound": self.status.bound,
            "started": self.started,
            "frozen": self.status.frozen,
            "pulling": pulling,
        }
        flags |= {"kept": kept, "accumulating": accumulating, "bank": self.status.open_banks}
        was = {name: note(FETCH, f"was_{name}", bits.bit_select(wanted, 1)) for name, bits in flags.items()}
        for flag, rams in (
            ("bound", (bindings, generations)),
            ("started", (signatures, awaited)),
            ("kept", (receivers,)),
        ):
            for ram in rams:
                ram.check_only(was[flag])
        slot, members = header.slot[:slot_bits], bindings.read_data.members

        # Compare the header with it.
        push, request, answer = (
            note(COMPARE, kind.name.lower(), header.kind == kind)
            for kind in (Kind.PUSH, Kind.REQUEST, Kind.ANSWER)
        )
        expected = Mux(was["started"], awaited.read_data, members)
        same_binding = (bindings.read_data.epoch == header.epoch) & (bindings.read_data.group == header.group)
        current = note(COMPARE, "current", was["bound"] & same_binding)
        member = note(COMPARE, "member", (members & sender).any())
        finished = note(COMPARE, "finished", was["kept"] & (generations.read_data == successor))
        is_open = note(COMPARE, "is_open", generations.read_data == header.generation)
        awaits = note(COMPARE, "awaits", (expected & sender).any())
        remaining = note(COMPARE, "remaining", expected & ~sender)
        agrees = note(
            COMPARE, "agrees", signatures.read_data.as_value() == Cat(header[name] for name in signature)
        )
        from_owner = note(COMPARE, "from_owner", (sender & own).any())
        place = Cat(was["bank"], slot)
        claimed = Cat(claim.valid & claim.result & (claim.place.as_value() == place) for claim in self.claims)
        bank_busy = note(COMPARE, "bank_busy", claimed.any())

        # Judge: find the first rule of docs/protocol.md that applies.
        same_mode = was["pulling"] != push
        unrequested = answer & ~(was["started"] & was["pulling"])
        would_tear = ~was["started"] & bank_busy  # S10
        rules = {
            "S1": ~current,  # another binding: drop
            "S2": ~member,  # not a member: drop
            "S3": finished,  # the finished generation: reply again
            "S4": ~is_open | unrequested | would_tear,  # not for the open generation: drop
            "S5": was["frozen"],  # reply ERROR
            "S6": ~was["started"],  # start the generation
            "S7": same_mode & (request | ~awaits),  # a repeat: reply MISSING
            "S8": ~same_mode | ~agrees,  # a mismatch: freeze
            "S9": Const(1),  # add
        }
        applies, undecided = {}, Const(1)
        for name, condition in rules.items():
            applies[name] = undecided & condition
            undecided &= ~condition
        rule = {name: note(JUDGE, f"rule_{name}", condition) for name, condition in applies.items()}
        accepted = applies["S6"] | applies["S9"]
        self._give_verdict(
            m, step[JUDGE], header, place, accepted & ~request, accepted & from_owner & ~answer
        )
        with m.If(step[JUDGE]):
            m.d.sync += [self.verdict.first.eq(~was["accumulating"]), self.verdict.final.eq(~remaining.any())]
        if self.config.mixed_precision:
            self._count_operands(m, step, wanted, was["accumulating"])

        # Find who is still missing, once the list of a request is in.
        advances = rule["S6"] | rule["S9"]
        asked = Mux(header.whole_group, members, self.listed & members)
        missing_now = Mux(rule["S6"] & request, asked, remaining)
        missing = note(EXPECT, "missing", missing_now)
        completes = note(EXPECT, "completes", advances & ~missing_now.any())
        named = gate(header.destination < ports, one_hot(header.destination, ports))
        wants_result = note(
            EXPECT, "wants_result", Mux(push, members & Mux(header.destination == TO_GROUP, -1, named), own)
        )

        # Commit. A command uses the same write ports, in a cycle without a commit.
        commit, command, owed, record = step[COMMIT], self.command, self.owed, self.status.record
        rebinding = self._close_for_command(m, step)
        target = Mux(commit, slot, command.slot[:slot_bits])
        starts, completed, freezes = commit & rule["S6"], commit & completes, commit & rule["S8"]
        m.d.comb += [
            *bindings.write(target, Cat(self.members | own, command.epoch, command.group), rebinding),
            *generations.write(target, Mux(commit, successor, command.generation), completed | rebinding),
            *signatures.write(slot, Cat(header[name] for name in signature), starts),
            *awaited.write(slot, missing, commit & advances),
            *receivers.write(slot, wants_result, completed),
        ]
        changed = one_hot(target, slots)
        for bits, sets, clears in (
            (self.started, starts & ~completes, completed | rebinding),
            (self.status.frozen, freezes, rebinding),
            (pulling, starts & request, starts),
            (accumulating, commit & self.verdict.add & ~completes, completed | rebinding),
            (kept, completed, rebinding),
            (self.status.open_banks, completed & ~was["bank"], completed),
        ):
            with m.If(sets | clears):
                m.d.sync += bits.eq(bits & ~changed | gate(sets, changed))

        asks_again = gate(commit & ~answer, sender)
        repeats_finished = gate(rule["S3"], asks_again)
        had_result = gate(was["kept"], receivers.read_data)
        m.d.comb += [
            owed.valid.eq((commit & ~rule["S1"]) | rebinding),  # a slot that was never bound has no row
            owed.slot.eq(target),
            owed.clear.eq(-1),
            owed.cleared.eq(gate(completed | rebinding, -1)),
            owed.add[Reply.RESULT].eq(gate(completed, wants_result) | repeats_finished & had_result),
            owed.add[Reply.NOTICE].eq(
                gate(completed & push, members & ~wants_result) | repeats_finished & ~had_result
            ),
            owed.add[Reply.STATUS].eq(gate(freezes, members) | gate(rule["S5"] | rule["S7"], asks_again)),
            owed.add[Reply.PULL].eq(
                gate(starts & request, missing) | gate(commit & rule["S7"] & request, awaited.read_data)
            ),
            record.missing.eq(missing),
            record.heading.eq(Cat(header[name] for name in heading_fields(self.config))),
            record.heading.length.eq(gate(~(request & completes), header.length)),
            record.template.eq(Cat(header[name] for name in TEMPLATE)),
            record.place.eq(Cat(was["bank"], target)),
            record.sets_missing.eq(commit & advances),
            record.sets_heading.eq(starts),
            record.sets_template.eq(commit & self.verdict.template),
            record.outdates.eq(completed | rebinding),
            record.freezes.eq(freezes),
        ]

        counted = {
            "reduce_added": self.verdict.add,
            "reduce_completed": completes,
            "reduce_repeat": rule["S3"] | rule["S7"],
            "reduce_mismatch": rule["S5"] | rule["S8"],
            "reduce_drop_epoch": rule["S1"],
            "reduce_drop_member": rule["S2"],
            "reduce_drop_generation": rule["S4"],
        }
        m.d.sync += [self.events[name].eq(commit & happened) for name, happened in counted.items()]

        invariant(m, ~(self.arrived & later.any()), "headers arrive seven cycles apart")
        invariant(m, ~(commit & rebinding), "a command never takes effect with a frame")
        in_progress = accumulating | self.status.frozen
        invariant(m, ~(in_progress & ~self.started).any(), "only a started slot has a sum or is frozen")
        with m.If(~self.binding):
            invariant(m, ~((self.started | kept) & ~self.status.bound).any(), "an unbound slot is empty")
        with m.If(commit & self.verdict.add):
            invariant(m, member & awaits, "slot {} adds only a rank that is missing: {:#x}", slot, sender)
        return m

    def _give_verdict(self, m: Module, now: Any, header: Any, place: Any, add: Any, template: Any) -> None:
        size, verdict = self.config.beat_bytes, self.verdict
        m.d.sync += verdict.fresh.eq(now)
        with m.If(now):
            m.d.sync += [verdict[name].eq(header[name]) for name in arithmetic_fields(self.config)]
            m.d.sync += [
                verdict.place.eq(place),
                verdict.payload_start.eq(header.payload_offset >> exact_log2(size)),
                verdict.payload_end.eq(
                    header.payload_offset + header.length + (size - 1) >> exact_log2(size)
                ),
                verdict.add.eq(add),
                verdict.template.eq(template),
            ]

    def _count_operands(self, m: Module, step: Any, wanted: Any, accumulating: Any) -> None:
        """Tell the ALU how many ranks a slot has added, which gives a mean its divisor."""
        verdict = self.verdict
        m.submodules.added = added = Ram(verdict.earlier.shape(), self.config.slots)
        m.d.comb += added.read(wanted, self.arrived)
        added.check_only(accumulating)
        with m.If(step[JUDGE]):
            m.d.sync += verdict.earlier.eq(gate(accumulating, added.read_data))
        m.d.comb += added.write(verdict.place.slot, verdict.earlier + 1, step[COMMIT] & verdict.add)

    def _close_for_command(self, m: Module, step: Any) -> Any:
        """Unbind the command's slot at once. Return a pulse for when no header or reply still uses it."""
        command, slots = self.command, self.config.slots
        slot = command.slot[: len(self.owed.slot)]
        chosen = flop(m, one_hot(slot, slots), "commanded")
        quiet, rebinding = Signal(range(2 * COMMIT)), Signal()
        in_use = Cat(claim.valid & (claim.place.slot == slot) for claim in self.claims).any()
        drained = quiet == COMMIT + 2  # by then every header that saw the slot bound has committed
        m.d.sync += rebinding.eq(self.binding & drained & ~rebinding & ~step[EXPECT])
        m.d.sync += quiet.eq(Mux(self.binding & ~in_use, quiet + ~drained, 0))
        with m.If(command.go & (command.slot < slots)):
            m.d.sync += self.binding.eq(1)
        with m.If(rebinding):
            m.d.sync += [
                self.binding.eq(0),
                self.status.bound.eq(self.status.bound | gate(command.bind, chosen)),
            ]
        with m.Elif(self.binding):
            m.d.sync += self.status.bound.eq(self.status.bound & ~chosen)
        m.d.comb += self.rebound.eq(gate(rebinding, chosen))
        return rebinding
