"""Which of each peer's segments have come (T2)."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..common.pipeline import flop
from ..common.ram import Ram
from .layouts import Layouts

SEEN_CYCLES = 3
_BIT_BITS, _ROW_BITS = 5, 4
_ROW = data.StructLayout({"bits": 1 << _BIT_BITS, "tag": 32 - _BIT_BITS - _ROW_BITS})


class Seen(wiring.Component):
    """A floor for each peer, and 16 rows of 32 consecutive numbers, which the floor frees as it passes.

    The outputs are valid once the inputs have stood for three cycles.

    Members
    -------
    peer, number, floor
        A segment's sender, number and floor.
    has
        That number has come before.
    fits
        It can be remembered. The peer's oldest segment always can.
    add
        Remember it.
    """

    def __init__(self, layouts: Layouts) -> None:
        members = {"peer": In(layouts.port), "number": In(32), "floor": In(32), "add": In(1)}
        super().__init__(members | {"has": Out(1), "fits": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        number = self.number
        bit, index, tag = number[:_BIT_BITS], number[_BIT_BITS:][:_ROW_BITS], number[_BIT_BITS + _ROW_BITS :]
        address = Cat(index, self.peer)
        m.submodules.floors = floors = Ram(32, 1 << len(self.peer))
        m.submodules.rows = rows = Ram(_ROW, 1 << len(address))
        m.d.comb += [*floors.read(self.peer), *rows.read(address)]
        known, row = flop(m, floors.read_data, "known"), Signal(_ROW)
        m.d.sync += row.eq(rows.read_data)

        place = Cat(index, row.tag)
        holds, is_oldest = row.tag == tag, number == self.floor
        same, oldest = flop(m, holds, "same"), flop(m, is_oldest, "oldest")
        rises = flop(m, self.floor > known, "rises")
        free = (row.bits == 0) | (place < known[_BIT_BITS:]) | (place < self.floor[_BIT_BITS:])
        m.d.sync += self.has.eq((number < known) | (holds & row.bits.bit_select(bit, 1)))
        m.d.sync += self.fits.eq(holds | free | is_oldest)

        cleared = Signal(len(address) + 1)
        with m.If(cleared[-1]):
            m.d.comb += floors.write(self.peer, self.floor + oldest, self.add & (rises | oldest))
            bits = Mux(same, row.bits, 0) | 1 << bit
            m.d.comb += rows.write(address, Cat(bits[: 1 << _BIT_BITS], tag), self.add & ~oldest)
        with m.Else():
            m.d.sync += cleared.eq(cleared + 1)
            m.d.comb += [*floors.write(cleared, 0), *rows.write(cleared, 0)]
        return m
