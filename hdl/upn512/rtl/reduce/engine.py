"""The reduction engine of one port."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from upn512.protocol import SwitchConfig
from upn512.protocol.config import MAX_PAYLOAD_OFFSET
from upn512.protocol.events import ENGINE_EVENTS, REPLY_ROUTE_EVENTS
from upn512.protocol.shim import FIELDS, HEADER_BYTES, Kind, payload_offset

from ..common.beats import beat_layout, check_stream
from ..common.bitsets import gate, one_hot
from ..common.data_ram import EccSignature, join_ecc
from ..common.events import events_layout
from ..common.header import HeaderReader
from ..common.interfaces import bundle
from ..common.paths import place_layout
from ..common.pipeline import delay_beats, flop, latch_on
from ..crossbar.interface import MATCH_CYCLES, REPLY_SOURCE, Geometry, ReplySource
from ..crossbar.pins import Pins, behind_pins
from .alu import Alu
from .builder import Builder
from .layouts import EngineControl, arithmetic_fields, slot_command_layout
from .owed import OwedTable
from .replier import LOAD_TO_FIRST_BEAT, Replier
from .slots import SLOT_EVENTS, VERDICT_STEP, Slots


def _early_payloads_lag(beat_bytes: int) -> bool:
    """Whether a payload that directly follows its header needs one more cycle on its way to the ALU.

    The ALU needs `Alu.spacing` cycles between two beats for one word. They are closest when a frame with the
    largest `payload_offset` is followed by one with the smallest.
    """
    earliest, latest = payload_offset(beat_bytes) // beat_bytes, MAX_PAYLOAD_OFFSET // beat_bytes
    closest = max(MATCH_CYCLES - latest, 1) + earliest
    assert closest + 1 >= Alu.spacing
    return closest < Alu.spacing


class Engine(wiring.Component):
    """Takes contributions at a beat a cycle, and is a multicast source of the forwarding crossbar.

    ```
    i -+-> slots -> table of replies owed -> replier -> offer
       |     | verdict                          v
       +-> delay -> ALU --------------------> builder -> replies
    ```

    A result can start to leave while its last contribution is still arriving.

    Members
    -------
    number
        The owner's port, or in two tiers its xPU's number. Keep it constant.
    place
        In two tiers: the ways to the other leaves.
    ethertype
        The shim's EtherType, for the headers of replies.
    command
        A pulse on `go` binds a slot, or with `bind` low unbinds it.
    members
        With a bind: the slot's members.
    binding
        The command is in progress. Hold `command` and `members` until this falls.
    i
        PUSH, REQUEST and ANSWER frames that have passed the parser. They start at least seven cycles apart.
        `bad` on any beat means that a RAM has damaged its data.
    origin
        With a first beat: the port that the frame comes from. Two tiers go by its source address instead.
    offer
        The ports that still lack the next reply, with its VC and class.
    turn
        The crossbar scheduler's decisions. Bit 2 of `start_cast` starts the reply.
    done
        A pulse that announces the end of the reply being sent.
    lane
        The reply's beats, with its traffic class.
    bound
        The slots that are bound.
    busy
        The slots with a started generation or a reply owed.
    missing
        The ranks in the latest MISSING reply.
    events
        A pulse for each `reduce_*` counter.
    ecc
        Error injection and events of the accumulators, templates and results.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        shape = Geometry(config, forwarding=True)
        super().__init__(
            {
                "number": In(range(config.xpus)),
                "ethertype": In(FIELDS["ethertype"].bits),
                "command": In(slot_command_layout()),
                "members": In(config.xpus),
                "binding": Out(1),
                "i": In(beat_layout(config)),
                **(
                    {"place": In(place_layout(config))}
                    if config.leaves
                    else {"origin": In(range(config.ports))}
                ),
                **Pins(ReplySource(shape)).members,
                "bound": Out(config.slots),
                "busy": Out(config.slots),
                "missing": Out(config.xpus),
                "events": Out(events_layout(ENGINE_EVENTS | (REPLY_ROUTE_EVENTS if config.leaves else {}))),
                "ecc": Out(EccSignature),
            }
        )
        self.replies = behind_pins(ReplySource(shape), self)
        control = EngineControl(config).flip()
        self.control = bundle(control, **{name: getattr(self, name) for name in control.members})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, size = self.config, self.config.beat_bytes
        m.submodules.slots = slots = Slots(config)
        m.submodules.alu = alu = Alu(config)
        m.submodules.owed = owed = OwedTable(config)
        m.submodules.replier = replier = Replier(config)
        m.submodules.builder = builder = Builder(config)
        join_ecc(m, self.ecc, alu.ecc, builder.ecc)

        # Contributions: the header goes to the slots, and the beats after it wait for the verdict.
        check_stream(m, self.i, "i")
        captured = delay_beats(m, self.i, 1, "captured")
        header = HeaderReader(m, config, self.i, captured.data)
        header_ends, body_starts = (HEADER_BYTES - 1) // size, HEADER_BYTES // size
        m.d.comb += [slots.header[name].eq(header.field(name)) for name in slots.header_fields]
        if config.leaves:
            rank = header.field("source")
            m.d.comb += [replier.place.eq(self.place), self.events.reduce_drop_route.eq(replier.stranded)]
        else:
            rank = latch_on(m, self.i.valid & self.i.first, self.origin, "sender")
        m.d.comb += [
            slots.number.eq(self.number),
            slots.arrived.eq(header.at[header_ends]),
            slots.origin.eq(rank),
            slots.listed.eq(header.listed_ports),
            slots.claims.eq(Cat(replier.claim, builder.claim)),
            slots.command.eq(self.command),
            slots.members.eq(self.members),
        ]
        body = delay_beats(m, captured, VERDICT_STEP + header_ends - body_starts, "body")
        self._feed(m, body, slots, alu, builder)

        # Replies: the slots note what is owed, the replier offers it, and the builder sends it.
        wiring.connect(m, slots.status, replier.slots)
        wiring.connect(m, replier.owed, owed.replier)
        start = self.replies.turn.start_multicast[REPLY_SOURCE]
        m.d.comb += [
            owed.update.eq(slots.owed),
            replier.settling.eq(self._settling(m, slots.verdict, alu.latency + _early_payloads_lag(size))),
            replier.turn.eq(self.replies.turn),
            builder.number.eq(self.number),
            builder.ethertype.eq(self.ethertype),
            builder.start.eq(start),
            builder.reply.eq(replier.reply),
            self.replies.offer.eq(replier.offer),
            self.replies.done.eq(builder.done),
            self.replies.flit.eq(builder.flit),
        ]

        # Status and events.
        m.d.comb += [self.binding.eq(slots.binding), self.bound.eq(slots.status.bound)]
        m.d.sync += self.busy.eq(slots.started | Cat(replies.any() for replies in owed.replier.pending))
        m.d.comb += [self.events[name].eq(slots.events[name]) for name in SLOT_EVENTS]
        reports = start & (replier.reply.kind == Kind.MISSING)
        m.d.comb += self.events.reduce_missing.eq(flop(m, reports, "reported"))
        with m.If(reports):
            m.d.sync += self.missing.eq(replier.reply.missing)
        return m

    def _feed(self, m: Module, body: Any, slots: Slots, alu: Alu, builder: Builder) -> None:
        """Send a frame's payload to the ALU, and its template and the ALU's results to the builder."""
        config, size, verdict = self.config, self.config.beat_bytes, slots.verdict
        word_bits = exact_log2(config.slot_bytes // size)
        index = Signal(range(config.max_frame_beats + 1))
        with m.If(body.valid):
            m.d.sync += index.eq(gate(~body.last, index + 1))
        judged = body.valid & (index >= HEADER_BYTES // size)
        in_header = index < verdict.payload_start
        adding = judged & verdict.add & ~in_header & (index < verdict.payload_end)

        arriving = Signal(alu.i.shape())
        command = (*arithmetic_fields(config), "first", "final", *["earlier"] * config.mixed_precision)
        m.d.comb += [arriving[name].eq(verdict[name]) for name in command]
        m.d.comb += [
            arriving.address.eq(Cat((index - verdict.payload_start)[:word_bits], verdict.place.slot)),
            arriving.data.eq(body.data),
            arriving.tag.eq(verdict.place),
        ]
        if _early_payloads_lag(size):
            early = adding & (verdict.payload_start == payload_offset(size) // size)
            lagging, lagged = flop(m, early, "lagging"), latch_on(m, early, arriving, "lagged")
            adding = lagging | adding & ~early
            arriving = alu.i.shape()(Mux(lagging, lagged, arriving))
        m.d.comb += [
            alu.i.eq(latch_on(m, adding, arriving, "operand")),
            alu.i.valid.eq(flop(m, adding, "adding")),
            builder.template.valid.eq(judged & verdict.template & in_header),
            builder.template.address.eq(Cat(index[: exact_log2(MAX_PAYLOAD_OFFSET // size)], verdict.place)),
            builder.template.data.eq(body.data),
            builder.result.valid.eq(alu.o.valid),
            builder.result.address.eq(Cat(alu.o.address[:word_bits], alu.o.tag)),
            builder.result.data.eq(alu.o.data),
        ]
        if config.mixed_precision and word_bits:
            # A wider result fills two words, unless a slot has only one.
            word = Mux(alu.o.wide, alu.o.address << 1, alu.o.address)[:word_bits]
            m.d.comb += [builder.result.address.eq(Cat(word, alu.o.tag)), builder.result.pair.eq(alu.o.wide)]
        if config.ecc:
            arrived = gate(
                judged & body.bad & (verdict.add | verdict.template),
                one_hot(verdict.place.slot, config.slots),
            )
            stored = gate(alu.failed.valid, one_hot(alu.failed.tag[1:], config.slots))
            m.d.sync += builder.damaged.eq((builder.damaged | arrived | stored) & ~slots.rebound)

    def _settling(self, m: Module, verdict: Any, latency: int) -> Any:
        """The slots whose result the builder would read before the ALU has written it.

        The ALU writes at least as fast as the builder reads, so only the first word has to be waited for.
        """
        size = self.config.beat_bytes
        head_start = LOAD_TO_FIRST_BEAT + payload_offset(size) // size
        fixed = max(0, latency + 2 - head_start)
        wait = verdict.payload_start - HEADER_BYTES // size + fixed
        timers = [
            Signal(range(fixed + MAX_PAYLOAD_OFFSET // size + 1), name=f"settle{slot}")
            for slot in range(self.config.slots)
        ]
        for slot, timer in enumerate(timers):
            with m.If(verdict.fresh & verdict.add & verdict.final & (verdict.place.slot == slot)):
                m.d.sync += timer.eq(wait)
            with m.Elif(timer != 0):
                m.d.sync += timer.eq(timer - 1)
        return Cat(timer != 0 for timer in timers)
