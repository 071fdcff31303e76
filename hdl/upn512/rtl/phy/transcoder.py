"""256b/257b transcoding, and the markers among the groups (rules Y7 and Y10)."""

from functools import reduce
from operator import xor
from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.phy import (
    BIP_START,
    BLOCK_BITS,
    BLOCK_TYPES,
    CODEWORD_GROUPS,
    GROUP_BITS,
    GROUP_BLOCKS,
    MARKER_PADS,
    PAYLOAD_BITS,
    SYMBOL_BITS,
)

from .rs_encoder import codeword_words, word_bits
from .scrambler import key
from .streams import blocks_of, pushed

_HEADER_BITS = 1 + GROUP_BLOCKS
_BAD_HEADER = 0b11110
_BIP_LOW = 24
_CHECKED_SYMBOLS = 2
"""How much of each lane's first marker is compared after decoding."""


def _mixed(group: Any) -> Any:
    """The header takes up the randomness of the scrambled bits behind it. This is its own inverse."""
    return group ^ group[8 : 8 + _HEADER_BITS]


class _Position:
    """Counts groups and codewords. After reset a codeword with markers begins."""

    def __init__(self, m: Module, config: SwitchConfig, step: Any) -> None:
        period = config.marker_codewords
        self.group = group = Signal(range(CODEWORD_GROUPS))
        codeword = Signal(range(period))
        self.in_markers = in_markers = Signal(init=1)
        self.last_group = group == CODEWORD_GROUPS - 1
        self.last_marker = group == config.line_mode.marker_groups - 1
        with m.If(step):
            m.d.sync += [group.eq(group + 1), in_markers.eq(in_markers & ~self.last_marker)]
            with m.If(self.last_group):
                wraps = codeword == period - 1
                m.d.sync += [group.eq(0), codeword.eq(Mux(wraps, 0, codeword + 1)), in_markers.eq(wraps)]


class Transcoder(wiring.Component):
    """Makes a group of every four blocks, and puts the markers between them.

    Members
    -------
    i
        Four scrambled blocks, all with good sync headers.
    o
        The messages of the codewords.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        blocks = stream.Signature(GROUP_BLOCKS * BLOCK_BITS)
        super().__init__({"i": In(blocks), "o": Out(stream.Signature(GROUP_BITS))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        blocks = blocks_of(self.i.payload)
        is_data, payloads = Signal(GROUP_BLOCKS), Signal(GROUP_BLOCKS * PAYLOAD_BITS)
        m.d.comb += [is_data.eq(Cat(block[1] for block in blocks)), payloads.eq(Cat(b[2:] for b in blocks))]
        # What stands before the dropped nibble moves up, to make room for the four flags.
        moved, pieces = Cat(is_data, payloads), []
        for index in range(GROUP_BLOCKS):
            low = PAYLOAD_BITS * index
            for part, leading in ((slice(low, low + 8), index), (slice(low + 8, low + 64), index + 1)):
                pieces.append(Mux(is_data[:leading].all() & ~is_data.all(), moved[part], payloads[part]))
        group = Signal(GROUP_BITS)
        m.d.comb += group.eq(Cat(is_data.all(), *pieces))

        free, step = ~self.o.valid | self.o.ready, Signal()
        position = _Position(m, self.config, step)
        m.d.comb += [
            step.eq(free & (position.in_markers | self.i.valid)),
            self.i.ready.eq(free & ~position.in_markers),
        ]
        markers = self._markers(m, position, step)
        with m.If(free):
            m.d.sync += self.o.valid.eq(step)
            m.d.sync += self.o.payload.eq(Mux(position.in_markers, markers, _mixed(group)))
        return m

    def _markers(self, m: Module, position: _Position, step: Any) -> Any:
        """The group of markers that is due."""
        mode = self.config.line_mode
        if mode.lanes == 1:
            return Const(mode.marker_bits(), GROUP_BITS)
        count = len(mode.markers)
        bips = Signal(8 * count, init=int.from_bytes(bytes([BIP_START] * count), "little"))
        pad = Signal(_HEADER_BITS, init=MARKER_PADS[0])
        folded = Cat(
            reduce(xor, (block[low : low + 8] for low in range(2, BLOCK_BITS, 8)), block[:2] << 3)
            for block in blocks_of(self.i.payload)
        )
        with m.If(step & ~position.in_markers):
            m.d.sync += bips.eq(Cat(bips[len(folded) :], bips[: len(folded)] ^ folded))
        with m.Elif(step & position.last_marker):
            m.d.sync += [bips.eq(bips.init), pad.eq(pad ^ MARKER_PADS[0] ^ MARKER_PADS[1])]

        bits = [*Const(mode.marker_bits(), count * PAYLOAD_BITS), *pad]
        for index, bit in enumerate(bips):
            number, within = divmod(index, 8)
            bits[mode.marker_place(number, _BIP_LOW + within)] = bit
            bits[mode.marker_place(number, _BIP_LOW + within + 32)] = ~bit
        groups = [Cat(bits[low : low + GROUP_BITS]) for low in range(0, len(bits), GROUP_BITS)]
        return Array(groups)[position.group[: (len(groups) - 1).bit_length()]]


class Restorer(wiring.Component):
    """Turns groups back into blocks, one for each lane in a cycle, and drops the markers.

    Members
    -------
    i
        A window on the codewords, from the first bit of one with markers on.
    used
        The bits that the window is to move on by.
    failed
        With `i`: its codeword could not be corrected.
    o
        Scrambled blocks.
    lost
        With `o`: they are from a codeword that could not be corrected.
    ended, useful
        A pulse after each codeword, and with it whether that was corrected and had a good group.
    misplaced
        A pulse: a corrected codeword has no markers where they are due.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config, mode = config, config.line_mode
        self.window = min(GROUP_BITS, mode.lanes * PAYLOAD_BITS + _HEADER_BITS)
        self.parity_bits = codeword_words(mode) * word_bits(mode) - CODEWORD_GROUPS * GROUP_BITS
        self.longest = mode.lanes * PAYLOAD_BITS + 1 + self.parity_bits
        super().__init__(
            {
                "i": In(pushed(self.window)),
                "used": Out(range(self.longest + 1)),
                "failed": In(1),
                "o": Out(pushed(mode.lanes * BLOCK_BITS)),
                **dict.fromkeys(("lost", "ended", "useful", "misplaced"), Out(1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        mode, valid = self.config.line_mode, self.i.valid
        beat = Signal(range(GROUP_BLOCKS // mode.lanes))
        first, last = beat == 0, beat == GROUP_BLOCKS // mode.lanes - 1
        position = _Position(m, self.config, valid & last)
        window = Signal(mode.lanes * PAYLOAD_BITS + _HEADER_BITS)
        m.d.comb += [
            window.eq(Mux(first, _mixed(self.i.payload), self.i.payload)),
            self.used.eq(Mux(last & position.last_group, self.longest, mode.lanes * PAYLOAD_BITS + last)),
        ]

        # `early` holds until the block whose nibble was dropped.
        kept_flags, was_bad, was_early = Signal(GROUP_BLOCKS), Signal(), Signal()
        is_data, bad, early = Signal(GROUP_BLOCKS), Signal(), Signal()
        m.d.comb += [
            is_data.eq(Mux(first, Mux(window[0], 0b1111, window[1:_HEADER_BITS]), kept_flags)),
            bad.eq(Mux(first, window[:_HEADER_BITS] == _BAD_HEADER, was_bad)),
            early.eq(Mux(first, ~window[0], was_early)),
        ]
        good, before, blocks = first & window[0], self.o.payload[-PAYLOAD_BITS:], []
        for index in range(mode.lanes):
            late, moved = (window[PAYLOAD_BITS * index + low :][:PAYLOAD_BITS] for low in (1, _HEADER_BITS))
            mends, known = Signal(name=f"mends{index}"), Signal(name=f"known{index}")
            high, mask = Signal(4, name=f"high{index}"), key(before, 8)
            with m.Switch(moved[:4] ^ mask[:4]):
                for block_type in BLOCK_TYPES:
                    with m.Case(block_type & 15):
                        m.d.comb += [high.eq(block_type >> 4), known.eq(1)]
            m.d.comb += mends.eq(early & (bad | ~is_data[index]))
            spoilt = bad | mends & ~known
            blocks += [
                Cat(~is_data[index] | spoilt, is_data[index] | spoilt),
                Mux(early, moved[:4], late[:4]),
                Mux(mends, high ^ mask[4:], Mux(early, moved[4:8], late[4:8])),
                Mux(early & ~mends, moved[8:], late[8:]),
            ]
            good, early, before = good | mends & ~spoilt, early & ~mends, moved

        any_good = Signal()
        shown, ends = valid & ~position.in_markers, valid & last & position.last_group
        checked = _CHECKED_SYMBOLS * SYMBOL_BITS * mode.lanes
        differs = self.i.payload[:checked] != mode.marker_bits() % (1 << checked)
        markers_begin = valid & first & position.in_markers & (position.group == 0)
        m.d.sync += [
            self.o.valid.eq(shown),
            self.ended.eq(ends),
            self.useful.eq((any_good | good) & ~self.failed),
            self.misplaced.eq(markers_begin & differs & ~self.failed),
        ]
        with m.If(valid):
            m.d.sync += [beat.eq(beat + 1), any_good.eq(~ends & (any_good | good & shown))]
            m.d.sync += [kept_flags.eq(is_data >> mode.lanes), was_bad.eq(bad), was_early.eq(early)]
        with m.If(shown):
            m.d.sync += [self.o.payload.eq(Cat(blocks)), self.lost.eq(self.failed)]
        return m
