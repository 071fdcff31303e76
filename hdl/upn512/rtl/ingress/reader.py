"""Reads one frame out of an ingress buffer."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig

from ..common.pipeline import flop, latch_on
from ..crossbar.interface import MATCH_CYCLES, Geometry
from .cells import cell_count, chain_layout, descriptor_layout


def word_layout(config: SwitchConfig) -> data.StructLayout:
    """A beat as the buffer stores it."""
    return data.StructLayout({"data": config.width, "empty": range(config.beat_bytes), "bad": 1})


def ending_layout(config: SwitchConfig) -> data.StructLayout:
    """How a frame that cuts through has ended."""
    return data.StructLayout({"beats": range(config.max_frame_beats + 1), "charged": 1, "valid": 1})


class Reader(wiring.Component):
    """Follows a frame's cells at one beat a cycle. `flit` begins three cycles after `start`.

    A frame that cuts through is read behind its writer, and takes its length from `ending`.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        config, cells = geometry.config, cell_count(geometry)
        super().__init__(
            {
                "start": In(1),
                "frame": In(descriptor_layout(geometry)),
                "final": In(1),  # with `start`: free the frame afterwards
                "ending": In(ending_layout(config)),
                "ending_taken": Out(1),
                "cell": Out(range(cells)),
                "successor": In(range(cells)),
                "reading": Out(1),
                "address": Out(range(cells * config.cell_beats)),
                "word": In(word_layout(config)),
                "word_failed": In(1),
                "done": Out(1),
                "flit": Out(geometry.flit),
                "released": Out(chain_layout(geometry)),
                "released_vc": Out(1),
                "released_charged": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self.geometry.config
        frame, final = (
            latch_on(m, self.start, self.frame, "current"),
            latch_on(m, self.start, self.final, "last_copy"),
        )
        offset, cells = Signal(range(config.cell_beats)), Signal(range(config.max_frame_cells + 1))
        left = Signal.like(self.frame.beats)  # wraps below zero until the length is known
        sized, charged, announced = Signal(), Signal(), Signal()
        successor = flop(m, self.successor, "next_cell")

        last = self.reading & sized & (left == 1)
        ends_soon = self.reading & sized & ~announced & (left <= MATCH_CYCLES + 1)
        short = self.start & (self.frame.beats != 0) & (self.frame.beats <= MATCH_CYCLES)
        m.d.comb += [
            self.address.eq(Cat(offset, self.cell)),
            self.ending_taken.eq(self.reading & ~sized & self.ending.valid),
        ]
        m.d.sync += self.done.eq(short | ends_soon)
        with m.If(self.start):
            m.d.sync += [self.reading.eq(1), self.cell.eq(self.frame.cell), offset.eq(0), cells.eq(1)]
            m.d.sync += [left.eq(self.frame.beats), sized.eq(self.frame.beats != 0)]
            m.d.sync += [charged.eq(1), announced.eq(short)]
        with m.Elif(self.reading):
            m.d.sync += [self.reading.eq(~last), offset.eq(offset + 1), left.eq(left - 1)]
            m.d.sync += announced.eq(announced | ends_soon)
            with m.If(offset.all() & ~last):
                m.d.sync += [self.cell.eq(successor), cells.eq(cells + 1)]
            with m.If(self.ending_taken):
                m.d.sync += [
                    left.eq(left - 1 + self.ending.beats),
                    sized.eq(1),
                    charged.eq(self.ending.charged),
                ]

        m.d.sync += self.released.valid.eq(last & final)
        with m.If(last):
            m.d.sync += [self.released.first.eq(frame.cell), self.released.last.eq(self.cell)]
            m.d.sync += [self.released.count.eq(cells), self.released_vc.eq(frame.vc)]
            m.d.sync += self.released_charged.eq(charged)

        # The RAM's cycle, then the flit. Once a word is damaged, `bad` stays high to the frame's end.
        fetched, fetched_last = flop(m, self.reading, "fetched"), flop(m, last, "fetched_last")
        fetched_first = flop(m, flop(m, self.start, "started"), "fetched_first")
        fetched_frame = latch_on(m, self.reading, frame, "fetched_frame")
        out = Signal(self.geometry.flit, reset_less=True)
        with m.If(fetched):
            m.d.sync += [
                out.beat.data.eq(self.word.data),
                out.beat.empty.eq(self.word.empty),
                out.beat.first.eq(fetched_first),
                out.beat.last.eq(fetched_last),
                out.beat.vc.eq(fetched_frame.vc),
                out.beat.bad.eq(self.word.bad | self.word_failed | (out.beat.bad & ~fetched_first)),
                out.beat.valid.eq(1),
                out.tclass.eq(fetched_frame.tclass),
            ]
        m.d.comb += [self.flit.eq(out), self.flit.beat.valid.eq(flop(m, fetched, "valid"))]
        return m
