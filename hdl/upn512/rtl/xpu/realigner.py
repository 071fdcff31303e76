"""Packs runs of bytes end to end into beats."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2


class Realigner(wiring.Component):
    """Takes a run in any cycle, and gives each full beat three cycles later. Nothing stalls it.

    Members
    -------
    i
        `count` bytes of `data` from lane `skip`. An `end` has none: it sends what is held, and makes
        the next run start in lane `skip`.
    o
        A beat, of which `strobes` marks the bytes that were given. `end` follows the last, or comes with it.
    """

    def __init__(self, width: int, tag: Any) -> None:
        self.lanes = lanes = width // 8
        run = {
            "valid": 1,
            "data": width,
            "skip": range(lanes),
            "count": range(lanes + 1),
            "end": 1,
            "tag": tag,
        }
        beat = {"valid": 1, "data": width, "strobes": lanes, "end": 1, "tag": tag}
        super().__init__({"i": In(data.StructLayout(run)), "o": Out(data.StructLayout(beat))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lanes, bits = self.lanes, exact_log2(self.lanes)
        fill, start, stop, turn = Signal(bits), Signal(bits), Signal(bits + 1), Signal(bits)
        placed, rotated = Signal.like(self.i), Signal.like(self.i)
        m.d.sync += [placed.eq(self.i), start.eq(fill), stop.eq(fill + self.i.count)]
        m.d.sync += turn.eq(fill - self.i.skip)
        with m.If(self.i.valid):
            m.d.sync += fill.eq(Mux(self.i.end, self.i.skip, fill + self.i.count))

        turned = placed.data
        for bit in range(bits):
            turned = Mux(turn[bit], turned.rotate_left(8 << bit), turned)
        from_start, below_stop, overflows = Signal(lanes), Signal(lanes), Signal()
        ones = Const((1 << lanes) - 1, lanes)
        m.d.sync += [rotated.eq(placed), rotated.data.eq(turned), overflows.eq(stop[-1])]
        m.d.sync += [from_start.eq(ones << start), below_stop.eq(~(ones << stop[:-1]))]

        held, given = Signal.like(self.o.data), Signal(lanes)
        fresh = Mux(rotated.end, 0, from_start)[:lanes]
        merged = Cat(
            Mux(fresh[lane], rotated.data.word_select(lane, 8), held.word_select(lane, 8))
            for lane in range(lanes)
        )
        m.d.sync += [
            self.o.valid.eq(rotated.valid & Mux(rotated.end, given.any(), overflows)),
            self.o.end.eq(rotated.valid & rotated.end),
            self.o.data.eq(merged),
            self.o.strobes.eq(given | fresh),
            self.o.tag.eq(rotated.tag),
        ]
        with m.If(rotated.valid):
            m.d.sync += given.eq(Mux(rotated.end, 0, Mux(overflows, below_stop, given | fresh & below_stop)))
            for lane in range(lanes):
                with m.If(~rotated.end & Mux(overflows, below_stop[lane], fresh[lane] & below_stop[lane])):
                    m.d.sync += held.word_select(lane, 8).eq(rotated.data.word_select(lane, 8))
        return m
