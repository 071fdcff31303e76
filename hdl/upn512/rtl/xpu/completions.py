"""Writes the completion ring."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.commands import ALL_BYTES, WORD
from upn512.protocol.xpu.config import ADDRESS_BITS, RING_ENTRIES, bits_for
from upn512.protocol.xpu.rings import COMPLETION, COMPLETION_BYTES

from ..common.pipeline import flop
from .layouts import Layouts, writing
from .parts import assign, merge, stream_of, taken

_RING_BITS = bits_for(RING_ENTRIES)


class Completions(wiring.Component):
    """A full ring holds up the blocks that report to it. No completion is lost.

    Members
    -------
    records
        What the blocks report.
    base, taken
        The ring in memory, and the count of the entries that software has read.
    write
        The DMA.
    pending
        An entry has been written that software has not read.
    """

    def __init__(self, layouts: Layouts, sources: int) -> None:
        self.layouts = layouts
        super().__init__(
            {
                "records": In(stream_of(layouts.record)).array(sources),
                "base": In(ADDRESS_BITS),
                "taken": In(_RING_BITS + 1),
                "write": Out(writing(64)),
                "pending": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        chosen = stream_of(self.layouts.record).create(path=("chosen",))
        merge(m, chosen, self.records, "reporter")
        record, burst, beat = Signal(self.layouts.record), self.write.burst, self.write.beat
        begun, written = Signal.like(self.taken), Signal.like(self.taken)
        words = COMPLETION_BYTES // WORD
        word, entry = Signal(range(words)), Signal(8 * COMPLETION_BYTES)
        for name, (at, size, _) in COMPLETION.items():
            m.d.comb += entry[8 * at : 8 * (at + size)].eq(~begun[-1] if name == "phase" else record[name])
        m.d.comb += assign(beat.payload, data=entry.word_select(word, 64), strobes=ALL_BYTES)
        m.d.comb += assign(burst.payload, beats=words, narrow=1)
        place = Cat(Const(0, bits_for(COMPLETION_BYTES)), begun[:-1])
        m.d.comb += burst.payload.address.eq(flop(m, (self.base[8:] << 8) + place, "address"))
        m.d.sync += [written.eq(written + self.write.done), self.pending.eq(written != self.taken)]
        with m.FSM(name="completions"):
            with m.State("IDLE"):
                m.d.comb += chosen.ready.eq((begun ^ self.taken) != RING_ENTRIES)
                with m.If(taken(chosen)):
                    m.d.sync += record.eq(chosen.payload)
                    m.next = "BURST"
            with m.State("BURST"):
                m.d.comb += burst.valid.eq(1)
                with m.If(burst.ready):
                    m.next = "BEATS"
            with m.State("BEATS"):
                m.d.comb += beat.valid.eq(1)
                with m.If(beat.ready):
                    m.d.sync += word.eq(word + 1)
                    with m.If(word == words - 1):
                        m.d.sync += begun.eq(begun + 1)
                        m.next = "IDLE"
        return m
