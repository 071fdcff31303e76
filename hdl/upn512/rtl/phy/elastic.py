"""Clock crossing and rate matching (rules Y12 to Y15).

The writing side deletes idles while the FIFO is above a level. The reading side adds idles between frames
while it is below a lower one, so a frame starts only when enough of it is there to reach its end.
"""

from dataclasses import dataclass
from typing import Any

from amaranth.hdl import Cat, DomainRenamer, Module, Mux, Signal
from amaranth.lib import data, fifo, stream, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import ceil_div
from upn512.protocol.link import WORD_BYTES
from upn512.protocol.phy import (
    BLOCK_BITS,
    BLOCK_TYPES,
    CODEWORD_BLOCKS,
    DATA_SYNC,
    ERROR_BLOCK,
    FASTEST_CORE,
    IDLE_BLOCK,
    ORDERED_SET_TYPE,
    SPARE_IDLE_WORDS,
)

from ..common.pipeline import flop
from .gearbox import Gearbox
from .streams import blocks_of, feed, filled, has_type, pulled, pushed

_STARTS = [block_type for block_type, lanes in BLOCK_TYPES.items() if "S" in lanes]
_TWO_SETS = next(block_type for block_type, lanes in BLOCK_TYPES.items() if lanes == "ODDDODDD")
_JITTER_WORDS = 4
"""What synchronisers, stale levels and a gearbox's pause can take from a frame's lead."""
_FEC_BURST_WORDS = 4
_POINTER_LAG_WORDS = 8
"""How much higher the writer sees the level than the reader does."""
_HOLD_CYCLES = 12
"""From `hold` to its effect at the FIFO."""
_STARVED_CYCLES = 512


@dataclass(frozen=True)
class Levels:
    """The marks of one FIFO, in words of `blocks`."""

    blocks: int
    start: int
    delete: int
    hold: int
    depth: int

    @classmethod
    def of(cls, config: SwitchConfig, *, transmit: bool) -> "Levels":
        """The marks that carry a largest frame at the fastest core clock."""
        mode = config.line_mode
        blocks = max(mode.lanes, config.beat_bytes // WORD_BYTES)
        frame = ceil_div(config.max_frame_bytes, WORD_BYTES) + 3
        drift = int(frame * (FASTEST_CORE - 1))
        if mode.correctable:
            drift += len(mode.markers) * (frame // (config.marker_codewords * CODEWORD_BLOCKS) + 1)
        drift = ceil_div(drift, blocks) + 1
        start = _JITTER_WORDS + (_FEC_BURST_WORDS if mode.correctable else 0) + (0 if transmit else drift)
        delete = start + _POINTER_LAG_WORDS
        hold = delete + _HOLD_CYCLES
        highest = (hold + drift if transmit else delete) + _JITTER_WORDS + _FEC_BURST_WORDS
        return cls(blocks, start, delete, hold, 1 << highest.bit_length())


def _entry(levels: Levels) -> data.StructLayout:
    return data.StructLayout({"word": levels.blocks * BLOCK_BITS, "after_overflow": 1})


def _is_filler(block: Any) -> Any:
    """Whether a block is idles or fault sequences."""
    return (block == IDLE_BLOCK) | has_type(block, _TWO_SETS) | has_type(block, ORDERED_SET_TYPE) & ~block[35]


class IdleDeleter(wiring.Component):
    """The writing side. It deletes a word of idles only behind a whole beat of them.

    Members
    -------
    i
        The blocks.
    o
        The FIFO's entries. One that finds no room is lost, and the next says so.
    level
        The entries in the FIFO.
    hold
        Asks the sender for idles: the FIFO is filling, or the partner is owed an idle word.
    """

    def __init__(self, levels: Levels, count: int, config: SwitchConfig, *, transmit: bool) -> None:
        self.levels, self.count, self.transmit = levels, count, transmit
        self.core_blocks, self.line_blocks = config.beat_bytes // WORD_BYTES, config.line_mode.lanes
        super().__init__(
            {
                "i": In(pushed(count * BLOCK_BITS)),
                "o": Out(stream.Signature(_entry(levels))),
                "level": In(range(levels.depth + 2)),
                "hold": Out(1, init=transmit),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        levels = self.levels
        word, valid = flop(m, self.i.payload, "word"), flop(m, self.i.valid, "valid")
        filler = flop(m, Cat(map(_is_filler, blocks_of(self.i.payload))).all(), "filler")
        high = flop(m, self.level > levels.delete, "high")
        owed = Signal()
        # The partner can delete one of its words if a beat of idles stands before it, at any alignment.
        spare = levels.blocks + self.line_blocks + max(0, self.line_blocks - self.core_blocks)
        guard = ceil_div(self.core_blocks, self.count)
        fillers = Signal(ceil_div(spare, self.count) if self.transmit else guard)  # as a thermometer code
        keep = valid & ~(filler & fillers[guard - 1] & high & ~owed)
        with m.If(keep):
            m.d.sync += fillers.eq(Mux(filler, Cat(1, fillers), 0))
        if self.transmit:
            since_spare = Signal(range(SPARE_IDLE_WORDS * self.line_blocks // self.count))
            m.d.sync += [since_spare.eq(since_spare + 1), owed.eq(owed | since_spare.all())]
            with m.If(fillers[-1]):
                m.d.sync += [since_spare.eq(0), owed.eq(0)]
            m.d.sync += self.hold.eq(owed | (self.level > levels.hold))

        kept, kept_valid = flop(m, word, "kept"), flop(m, keep, "kept_valid")
        if self.count < levels.blocks:
            m.submodules.packer = packer = Gearbox(len(word), levels.blocks * BLOCK_BITS)
            m.d.comb += [packer.i.payload.eq(kept), packer.i.valid.eq(kept_valid), packer.o.ready.eq(1)]
            kept, kept_valid = packer.o.payload, packer.o.valid
        overflowed = Signal()
        with m.If(kept_valid):
            m.d.sync += overflowed.eq(~self.o.ready)
        m.d.comb += [self.o.payload.eq(Cat(kept, overflowed)), self.o.valid.eq(kept_valid)]
        return m


class IdleInserter(wiring.Component):
    """The reading side. If a frame starts in the word in which another ends, idles can go between them.

    Members
    -------
    i
        The FIFO's entries.
    level
        The entries in the FIFO.
    o
        The blocks.
    rate_error
        A pulse: the FIFO ran over or dry, and errors stand in place of what is missing.
    starved
        Nothing has come since reset, or for so long that the writer's clock must have stopped.
    """

    def __init__(self, levels: Levels) -> None:
        self.levels = levels
        super().__init__(
            {
                "i": In(stream.Signature(_entry(levels))),
                "level": In(range(levels.depth + 2)),
                "o": Out(pulled(levels.blocks * BLOCK_BITS)),
                "rate_error": Out(1),
                "starved": Out(1, init=1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        count, entry = self.levels.blocks, self.i.payload
        blocks = blocks_of(entry.word)
        enough = flop(m, self.level >= self.levels.start, "enough")
        inside = Signal()  # of a frame
        halved = Signal()  # the blocks before the entry's start have been sent
        halves = Signal()
        starts = Signal(count)
        m.d.comb += starts.eq(Cat(has_type(block, *_STARTS) for block in blocks))
        if count > 1:
            m.d.comb += halves.eq(inside & ~enough & starts.any())
        going = self.i.valid & (inside | enough)
        broken = Mux(self.i.valid, going & entry.after_overflow, inside)
        m.d.comb += self.i.ready.eq(self.o.ready & (inside | enough) & ~halves)

        word = Signal(count * BLOCK_BITS, init=filled(IDLE_BLOCK, count))
        m.d.comb += self.o.payload.eq(word)
        m.d.sync += self.rate_error.eq(self.o.ready & broken & ~(self.i.valid & halves))
        with m.If(self.o.ready):
            for index, (block, out) in enumerate(zip(blocks, blocks_of(word), strict=True)):
                shown = going & Mux(starts[: index + 1].any(), ~halves, ~halved)
                m.d.sync += out.eq(Mux(broken, ERROR_BLOCK, Mux(shown, block, IDLE_BLOCK)))
            m.d.sync += inside.eq(going & ~halves & (starts[-1] | (blocks[-1][:2] == DATA_SYNC)))
            with m.If(going):
                m.d.sync += halved.eq(halves)

        waited = Signal(range(_STARVED_CYCLES))
        m.d.sync += [waited.eq(waited + 1), self.starved.eq(self.starved | waited.all())]
        with m.If(enough | inside):
            m.d.sync += [waited.eq(0), self.starved.eq(0)]
        return m


class ElasticBuffer(wiring.Component):
    """Carries blocks from the core's clock to the line's, or back.

    Members
    -------
    i
        The blocks, on the writer's clock.
    hold
        Asks a transmitting writer for idles.
    o
        The blocks, on the reader's clock.
    rate_error, starved
        As at `IdleInserter`, on the reader's clock.
    """

    def __init__(self, config: SwitchConfig, *, writer: str, reader: str, transmit: bool) -> None:
        self.config, self.writer, self.reader, self.transmit = config, writer, reader, transmit
        core, line = config.beat_bytes // WORD_BYTES, config.line_mode.lanes
        i_count, o_count = (core, line) if transmit else (line, core)
        super().__init__(
            {
                "i": In(pushed(i_count * BLOCK_BITS)),
                "hold": Out(1),
                "o": Out(pulled(o_count * BLOCK_BITS)),
                "rate_error": Out(1),
                "starved": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        levels = Levels.of(self.config, transmit=self.transmit)
        deleter = IdleDeleter(levels, len(self.i.payload) // BLOCK_BITS, self.config, transmit=self.transmit)
        inserter = IdleInserter(levels)
        m.submodules.deleter = DomainRenamer(self.writer)(deleter)
        m.submodules.fifo = crossing = fifo.AsyncFIFOBuffered(
            width=_entry(levels).size, depth=levels.depth + 1, w_domain=self.writer, r_domain=self.reader
        )
        m.submodules.inserter = DomainRenamer(self.reader)(inserter)
        wiring.connect(m, wiring.flipped(self.i), deleter.i)
        wiring.connect(m, deleter.o, crossing.w_stream)
        wiring.connect(m, crossing.r_stream, inserter.i)
        m.d.comb += [
            deleter.level.eq(crossing.w_level),
            inserter.level.eq(crossing.r_level),
            self.hold.eq(deleter.hold),
            self.rate_error.eq(inserter.rate_error),
            self.starved.eq(inserter.starved),
        ]
        source = inserter.o
        if len(self.o.payload) < len(source.payload):
            splitter = Gearbox(len(source.payload), len(self.o.payload))
            m.submodules.splitter = DomainRenamer(self.reader)(splitter)
            feed(m, source, splitter.i)
            source = splitter.o
        m.d.comb += [self.o.payload.eq(source.payload), source.ready.eq(self.o.ready)]
        return m
