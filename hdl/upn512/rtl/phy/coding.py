"""64b/66b: columns of eight XGMII characters to blocks, and back (rules Y1 to Y3)."""

from collections.abc import Callable, Mapping
from functools import reduce
from operator import or_
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.link import LOCAL_FAULT, Char
from upn512.protocol.phy import (
    BLOCK_BITS,
    CONTROL_CODES,
    CONTROL_SYNC,
    DATA_SYNC,
    ERROR_BLOCK,
    O_CODES,
    ORDERED_SET_TYPE,
    PAYLOAD_BITS,
    WORD_O_CODE,
    PhyMode,
)

from ..common.bitsets import gate
from ..common.pipeline import flop

_LANES = range(8)
_CODE_BITS = 7
_WORD_LANES = "ODDDDDDD"

COLUMN = data.StructLayout({"chars": PAYLOAD_BITS, "control": len(_LANES)})
KIND = data.StructLayout({"control": 1, "start": 1, "data": 1, "terminate": 1})
"""What a block is to the order of blocks. A bad one is none of these."""


def _any_of(values: Any) -> Any:
    return reduce(or_, values, Const(0))


def _translated(value: Any, table: Mapping[int, int], bits: int) -> Any:
    """The entry for `value`, if it is a key. It reads only as many bits as tell the keys apart."""
    masks = sorted(range(1 << len(value)), key=int.bit_count)
    mask = next(mask for mask in masks if len({each & mask for each in table}) == len(table))
    return Cat(
        (value & mask).matches(*(each & mask for each, entry in table.items() if entry >> bit & 1))
        for bit in range(bits)
    )


class BlockEncoder(wiring.Component):
    """Turns a column into a block in three cycles.

    Members
    -------
    column
        Eight characters, and the control bit of each.
    block
        Their block, or the error block if they fit no type.
    """

    def __init__(self, mode: PhyMode) -> None:
        self.mode = mode
        super().__init__({"column": In(COLUMN), "block": Out(BLOCK_BITS)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        given = [self.column.chars.word_select(lane, 8) for lane in _LANES]

        def lanes_with(name: str, *characters: int) -> Any:
            return flop(m, Cat(char.matches(*characters) for char in given) & self.column.control, name)

        chars = flop(m, self.column.chars, "chars")
        roles = {
            "C": lanes_with("coded", *CONTROL_CODES),
            "D": flop(m, ~self.column.control, "data"),
            "S": lanes_with("start", Char.START),
            "T": lanes_with("terminate", Char.TERMINATE),
            "O": lanes_with("ordered", *O_CODES),
        }
        sequence = lanes_with("sequence", Char.SEQUENCE)
        codes = flop(m, Cat(_translated(char, CONTROL_CODES, _CODE_BITS) for char in given), "codes")

        def holds(lanes: str) -> Any:
            return Cat(roles[role][lane] for lane, role in enumerate(lanes)).all()

        found = {block_type: holds(lanes) for block_type, lanes in self.mode.block_types.items()}
        found[ORDERED_SET_TYPE] |= holds(_WORD_LANES) & ~sequence[0] & (chars[32:36] == WORD_O_CODE)
        is_data, ends = roles["D"].all(), roles["T"].any()
        octets = chars & Cat(bit.replicate(8) for bit in roles["D"])
        signal_sets = roles["O"] & ~sequence & ~Cat(roles["D"][4], Const(0, 7))
        payload = Mux(ends, octets << 8, octets) | Cat(signal_sets[n].replicate(4) for n in (0, 4)) << 32
        payload |= (codes & Cat(bit.replicate(_CODE_BITS) for bit in roles["C"])) << 8
        if self.mode.lanes > 1:
            one_set = sequence[0] & (holds("ODDDODDD") | holds(_WORD_LANES))
            found[ORDERED_SET_TYPE] |= one_set
            payload = Mux(one_set, payload[:32], payload)
        matched = flop(m, Cat(is_data, *found.values()), "matched")
        merged = flop(m, payload[:PAYLOAD_BITS], "merged")

        block_type = _any_of(Mux(hit, value, 0) for hit, value in zip(matched[1:], found, strict=True))
        m.d.sync += self.block.eq(Mux(matched[0], DATA_SYNC, CONTROL_SYNC) | (merged | block_type) << 2)
        with m.If(~matched.any()):
            m.d.sync += self.block.eq(ERROR_BLOCK)
        return m


class BlockDecoder(wiring.Component):
    """Turns a block into a column in two cycles.

    Members
    -------
    block
        A descrambled block.
    column
        Its characters, and the control bit of each. They mean nothing if the block is bad.
    kind
        What the block is.
    """

    def __init__(self, mode: PhyMode) -> None:
        self.mode = mode
        super().__init__({"block": In(BLOCK_BITS), "column": Out(COLUMN), "kind": Out(KIND)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        types, sync, given = self.mode.block_types, self.block[:2], self.block[2:]
        # The low nibble tells the types apart, so it alone steers the lanes.
        control = sync[0]
        word = (given[:4] == ORDERED_SET_TYPE & 15) & (given[32:36] == WORD_O_CODE)

        def types_with(test: Callable[[str], bool]) -> Any:
            return control & given[:4].matches(*(each & 15 for each, lanes in types.items() if test(lanes)))

        def lanes_with(role: str, name: str, *, in_words: bool = True) -> Any:
            lanes = Cat(types_with(lambda roles, lane=lane: roles[lane] == role) for lane in _LANES)  # type: ignore[misc]
            return flop(m, lanes if in_words else gate(~word, lanes), name)

        payload = flop(m, given, "payload")
        coded, ordered = lanes_with("C", "coded", in_words=False), lanes_with("O", "ordered")
        start, terminate = lanes_with("S", "start"), lanes_with("T", "terminate")
        ends = flop(m, types_with(lambda roles: "T" in roles), "ends")
        is_data = flop(m, sync == DATA_SYNC, "is_data")
        is_control = flop(m, (sync == CONTROL_SYNC) & given[:8].matches(*types), "is_control")
        codes = [given[8:].word_select(lane, _CODE_BITS) for lane in _LANES]
        known = flop(m, Cat(code.matches(*CONTROL_CODES.values()) for code in codes), "known")
        o_codes = [given[32 + lane // 4 * 4 :][:4] for lane in _LANES]
        o_known = Cat(code.matches(*O_CODES.values()) for code in o_codes) | word
        o_known = flop(m, o_known, "o_known")
        by_code = {code: character for character, code in CONTROL_CODES.items()}
        characters = flop(m, Cat(_translated(code, by_code, 8) for code in codes), "characters")

        octets, controls = Signal(PAYLOAD_BITS), Signal(len(_LANES))
        m.d.comb += [
            octets.eq(Mux(ends, payload >> 8, payload)),
            controls.eq(coded | ordered | start | terminate),
        ]
        for lane in _LANES:
            set_char = Mux(payload[33 + lane // 4 * 4], Const(Char.WORD, 8), Const(Char.SEQUENCE, 8))
            m.d.sync += self.column.chars.word_select(lane, 8).eq(
                gate(~controls[lane], octets.word_select(lane, 8))
                | gate(coded[lane], characters.word_select(lane, 8))
                | gate(ordered[lane], set_char)
                | Mux(start[lane], Char.START, 0)
                | Mux(terminate[lane], Char.TERMINATE, 0)
            )
        good = is_control & ~(coded & ~known | ordered & ~o_known).any()
        m.d.sync += [
            self.column.control.eq(controls),
            self.kind.data.eq(is_data),
            self.kind.start.eq(good & start.any()),
            self.kind.terminate.eq(good & ends),
            self.kind.control.eq(good & ~start.any() & ~ends),
        ]
        return m


class BeatDecoder(wiring.Component):
    """Decodes `count` blocks a cycle, in four cycles. Bad blocks and those out of order become errors.

    Members
    -------
    blocks
        Descrambled blocks.
    fault
        Show local fault in place of them.
    rxd, rxc
        XGMII characters, and the control bit of each.
    """

    def __init__(self, mode: PhyMode, count: int) -> None:
        self.mode, self.count = mode, count
        fault = int.from_bytes(LOCAL_FAULT * 2 * count, "little")
        super().__init__(
            {
                "blocks": In(data.ArrayLayout(BLOCK_BITS, count)),
                "fault": In(1),
                "rxd": Out(PAYLOAD_BITS * count, init=fault),
                "rxc": Out(len(_LANES) * count, init=int("11" * count, 16)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        columns, kinds = [], []
        for index, block in enumerate(self.blocks):
            m.submodules[f"decoder{index}"] = decoder = BlockDecoder(self.mode)
            m.d.comb += decoder.block.eq(block)
            columns.append(COLUMN(flop(m, decoder.column.as_value(), f"column{index}")))
            kinds.append(KIND(flop(m, decoder.kind.as_value(), f"kind{index}")))
        kinds.append(m.submodules.decoder0.kind)

        # After an error, a block may be either.
        was_inside, was_outside = Signal(), Signal()
        inside, outside = was_inside, was_outside
        for index, (column, kind, following) in enumerate(zip(columns, kinds, kinds[1:], strict=False)):
            ends = kind.terminate & (following.control | following.start)
            fits = Signal(name=f"fits{index}")
            m.d.comb += fits.eq(~inside & (kind.control | kind.start) | ~outside & (kind.data | ends))
            inside, outside = fits & (kind.start | kind.data), fits & (kind.control | kind.terminate)
            errors = int.from_bytes(bytes([Char.ERROR] * 8), "little")
            m.d.sync += [
                self.rxd.word_select(index, PAYLOAD_BITS).eq(Mux(fits, column.chars, errors)),
                self.rxc.word_select(index, len(_LANES)).eq(Mux(fits, column.control, 0xFF)),
            ]
        m.d.sync += [was_inside.eq(inside), was_outside.eq(outside)]
        with m.If(self.fault):
            m.d.sync += [self.rxd.eq(self.rxd.init), self.rxc.eq(self.rxc.init)]
        return m
