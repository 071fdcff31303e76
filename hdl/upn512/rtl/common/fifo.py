"""A first-in, first-out queue between two streams."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import memory, stream, wiring
from amaranth.lib.wiring import In, Out

from .ram import Ram

_MOST_REGISTERS = 16


class Fifo(wiring.Component):
    """Holds `depth` entries, a power of two.

    Up to 16 are kept in registers, and show at `o` after one cycle. More are kept in a RAM, and take two.
    With `registered`, a register holds one more at `o`, which takes a further cycle.

    Members
    -------
    i, o
        The entries in and out.
    level
        The entries that are stored, not counting those that the RAM or that register already shows.
    """

    def __init__(self, shape: Any, depth: int, *, registered: bool = False) -> None:
        if depth < 2 or depth.bit_count() != 1:
            raise ValueError(f"a FIFO's depth must be a power of two from 2, not {depth}")
        self.shape, self.depth, self.registered = shape, depth, registered
        entries = stream.Signature(shape)
        super().__init__({"i": In(entries), "o": Out(entries), "level": Out(range(depth + 1))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        head, tail = Signal(range(self.depth)), Signal(range(self.depth))
        stored, push, pop = Signal(), Signal(), Signal()
        m.d.comb += [self.i.ready.eq(~self.level[-1]), push.eq(self.i.valid & self.i.ready)]
        with m.If(push):
            m.d.sync += tail.eq(tail + 1)
        with m.If(pop):
            m.d.sync += head.eq(head + 1)
        with m.If(push != pop):
            m.d.sync += self.level.eq(Mux(push, self.level + 1, self.level - 1))
            m.d.sync += stored.eq(push | (self.level != 1))

        out = self.o
        if self.registered:
            out = stream.Signature(self.shape).create(path=("next",))
            m.d.comb += out.ready.eq(~self.o.valid | self.o.ready)
            with m.If(out.ready):
                m.d.sync += self.o.valid.eq(out.valid)
                with m.If(out.valid):
                    m.d.sync += self.o.payload.eq(out.payload)
        if self.depth <= _MOST_REGISTERS:
            m.submodules.words = words = memory.Memory(shape=self.shape, depth=self.depth, init=[])
            writer, reader = words.write_port(), words.read_port(domain="comb")
            m.d.comb += [writer.addr.eq(tail), writer.data.eq(self.i.payload), writer.en.eq(push)]
            m.d.comb += [reader.addr.eq(head), out.payload.eq(reader.data)]
            m.d.comb += [out.valid.eq(stored), pop.eq(stored & out.ready)]
        else:
            m.submodules.ram = ram = Ram(self.shape, self.depth)
            m.d.comb += [*ram.write(tail, self.i.payload, push), *ram.read(head, pop)]
            m.d.comb += [out.payload.eq(ram.read_data), pop.eq(stored & (~out.valid | out.ready))]
            m.d.sync += out.valid.eq(pop | (out.valid & ~out.ready))
        return m
