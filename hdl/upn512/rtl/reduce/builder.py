"""Turns a reply into beats."""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from upn512.protocol import SwitchConfig
from upn512.protocol.config import MAX_PAYLOAD_OFFSET, ceil_div
from upn512.protocol.ethernet import GROUP_PREFIX, MIN_LENGTH, PORT_PREFIX
from upn512.protocol.shim import FIELDS, HEADER_BYTES, Kind, payload_offset

from ..common.assertions import invariant
from ..common.beats import check_stream
from ..common.bitsets import gate
from ..common.data_ram import DataRam, EccSignature, join_ecc
from ..common.pipeline import flop, latch_on
from ..crossbar.interface import MATCH_CYCLES, Geometry
from ..ingress.parser import traffic_class
from .layouts import TEMPLATE, claim_layout, heading_fields, reply_layout
from .paired_ram import PairedRam


class StoreWrite(wiring.Signature):
    """The write port of a RAM with `bank_bytes` for each bank of each slot.

    Members
    -------
    valid, data
        Write this beat.
    address
        From the low bits up: the word, the bank and the slot.
    pair
        Only with `pairs`: the address is even, and the high half of `data` goes to the next word.
    """

    def __init__(self, config: SwitchConfig, bank_bytes: int, *, pairs: bool = False) -> None:
        words = 2 * config.slots * bank_bytes // config.beat_bytes
        members = {"valid": Out(1), "address": Out(range(words)), "data": Out(config.width << pairs)}
        super().__init__(members | ({"pair": Out(1)} if pairs else {}))


def _header_bits(values: dict[str, Any]) -> Any:
    """The header's bytes, first byte lowest, with these fields and zero elsewhere."""
    bits: list[Any] = [Const(0, 1)] * (8 * HEADER_BYTES)
    for name, value in values.items():
        field = FIELDS[name]
        for index, bit in enumerate(value, start=field.shift):
            bits[8 * (field.offset + field.size - 1 - index // 8) + index % 8] = bit
    return Cat(bits)


class Builder(wiring.Component):
    """Holds each bank's template and result, and sends a reply from them at one beat a cycle (rule S13).

    Members
    -------
    number, ethertype
        The owner's port and the shim's EtherType, for the reply's header.
    template
        Stores the owner's header bytes.
    result
        Stores the ALU's rounded words.
    damaged
        The slots whose results must leave poisoned (rule S15).
    start, reply
        Send `reply`, which must also have been valid in the cycle before.
    claim
        The bank that is being sent.
    done, flit
        As in `ReplySource`.
    ecc
        The two RAMs' error injection and events.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__(
            {
                "number": In(range(config.xpus)),
                "ethertype": In(FIELDS["ethertype"].bits),
                "template": In(StoreWrite(config, MAX_PAYLOAD_OFFSET)),
                "result": In(StoreWrite(config, config.slot_bytes, pairs=config.mixed_precision)),
                "damaged": In(config.slots),
                "start": In(1),
                "reply": In(reply_layout(config)),
                "claim": Out(claim_layout(config)),
                "done": Out(1),
                "flit": Out(Geometry(config, forwarding=True).flit),
                "ecc": Out(EccSignature),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, size = self.config, self.config.beat_bytes
        shift, banks = exact_log2(size), 2 * config.slots
        template_words, result_words = MAX_PAYLOAD_OFFSET // size, config.slot_bytes // size
        m.submodules.templates = templates = DataRam(config.width, banks * template_words, ecc=config.ecc)
        result_ram = PairedRam if config.mixed_precision else DataRam
        m.submodules.results = results = result_ram(config.width, banks * result_words, ecc=config.ecc)
        join_ecc(m, self.ecc, templates.ecc, results.ecc)
        m.d.comb += templates.write(self.template.address, self.template.data, self.template.valid)
        m.d.comb += results.write(self.result.address, self.result.data, self.result.valid)
        if isinstance(results, PairedRam):
            m.d.comb += [
                results.pair.eq(self.result.pair),
                results.second.eq(self.result.data[config.width :]),
            ]

        # The reply's size is worked out while it is on offer.
        padded = Mux(self.reply.end < MIN_LENGTH, MIN_LENGTH, self.reply.end)
        last_byte = flop(m, (padded - 1)[: len(self.reply.end)], "last_byte")
        reply = latch_on(m, self.start, self.reply, "reply")
        empty = latch_on(m, self.start, ~last_byte[:shift], "empty")
        is_result = latch_on(m, self.start, self.reply.kind == Kind.RESULT, "is_result")
        sending, index = Signal(), Signal(range(config.max_frame_beats + 1))
        left, word = Signal.like(index), Signal.like(index)
        last = sending & (left == 0)
        short = self.start & (last_byte[shift:] < MATCH_CYCLES)
        m.d.sync += self.done.eq(short | (sending & (left == MATCH_CYCLES)))
        with m.If(self.start):
            m.d.sync += [sending.eq(1), index.eq(0), left.eq(last_byte[shift:])]
            m.d.sync += word.eq(-self.reply.template.payload_offset[shift:])
        with m.Elif(sending):
            m.d.sync += [sending.eq(~last), index.eq(index + 1), left.eq(left - 1), word.eq(word + 1)]
        m.d.comb += [
            self.claim.valid.eq(sending),
            self.claim.place.eq(reply.place),
            self.claim.result.eq(is_result),
        ]

        # Read: make the beat's header bytes, and fetch its template and result words.
        in_header = index < reply.template.payload_offset[shift:]
        whole, partial = index < reply.end[shift:], (index == reply.end[shift:]) & reply.end[:shift].any()
        from_template = sending & is_result & in_header & (index >= HEADER_BYTES // size)
        from_result = sending & is_result & ~in_header & (whole | partial)
        m.d.comb += templates.read(Cat(index[: exact_log2(template_words)], reply.place), from_template)
        m.d.comb += results.read(Cat(word[: exact_log2(result_words)], reply.place), from_result)
        fixed_beats = self._fixed_beats(reply)
        fixed = latch_on(m, sending, gate(index < len(fixed_beats), Array(fixed_beats)[index]), "fixed")
        after_header = Mux(
            index == HEADER_BYTES // size, (1 << size) - (1 << HEADER_BYTES % size), (1 << size) - 1
        )
        template_bytes = flop(m, gate(from_template, after_header), "template_bytes")
        before_end = Mux(whole, (1 << size) - 1, ~(Const((1 << size) - 1, size) << reply.end[:shift])[:size])
        result_bytes = flop(m, gate(from_result, before_end), "result_bytes")
        about = Signal(self.flit.shape(), reset_less=True)
        with m.If(sending):
            m.d.sync += [about.beat.first.eq(index == 0), about.beat.last.eq(last)]
            m.d.sync += [about.beat.empty.eq(gate(last, empty)), about.beat.vc.eq(reply.kind != Kind.PULL)]
            m.d.sync += about.beat.bad.eq(is_result & self.damaged.bit_select(reply.place.slot, 1))
            m.d.sync += about.tclass.eq(traffic_class(config, reply.heading.priority))

        # Merge the three, byte by byte.
        def bytes_of(ram: DataRam, chosen: Any) -> Any:
            return ram.read_data & Cat(bit.replicate(8) for bit in chosen)

        read = flop(m, sending, "read")
        beat = latch_on(
            m, read, fixed | bytes_of(templates, template_bytes) | bytes_of(results, result_bytes), "beat"
        )
        bad = Signal()
        with m.If(read):
            m.d.sync += bad.eq(
                about.beat.bad | templates.ecc.failed | results.ecc.failed | (bad & ~about.beat.first)
            )
        m.d.comb += self.flit.eq(latch_on(m, read, about, "about_beat"))
        m.d.comb += [self.flit.beat.data.eq(beat), self.flit.beat.bad.eq(bad)]
        m.d.comb += self.flit.beat.valid.eq(flop(m, read, "valid"))

        invariant(m, ~self.start | ~sending | last, "a reply starts after the one before has been built")
        with m.If(from_result & self.result.valid):
            invariant(m, results.read_address != self.result.address, "a result is written before it is read")
        check_stream(m, self.flit.beat, "flit")
        return m

    def _fixed_beats(self, reply: Any) -> list[Any]:
        """The header and the bitmap of missing ranks, which is zero in other replies."""
        width = self.config.width
        prefix, target = Const(GROUP_PREFIX, FIELDS["target_prefix"].bits), reply.heading.group
        if self.config.leaves:
            prefix = Mux(reply.unicast, PORT_PREFIX, prefix)
            target = Mux(reply.unicast, reply.receiver, target)
        header = _header_bits(
            {
                "target_prefix": prefix,
                "target": target,
                "source_prefix": Const(PORT_PREFIX, FIELDS["source_prefix"].bits),
                "source": self.number,
                "ethertype": self.ethertype,
                "kind": reply.kind,
                "slot": reply.place.slot,
                **{name: reply.heading[name] for name in heading_fields(self.config)},
                **{name: reply.template[name] for name in TEMPLATE},
            }
        )
        gap = Const(0, 8 * (payload_offset(self.config.beat_bytes) - HEADER_BYTES))
        bits = Cat(header, gap, reply.missing, Const(0, -self.config.xpus % width))
        return [bits[beat * width : (beat + 1) * width] for beat in range(ceil_div(len(bits), width))]
