"""Reads one frame out of an ingress buffer."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..common.assertions import invariant
from ..common.beats import check_stream
from ..common.pipeline import delay, flop, latch_on
from ..crossbar.interface import MATCH_CYCLES, Geometry
from .cells import Traversal, cell_count, descriptor_layout, word_layout
from .writer import Ending


class Reader(wiring.Component):
    """Follows a frame's cells at one beat a cycle. The first flit comes three cycles after `start`.

    A frame that cuts through is read while it is still being written.

    Members
    -------
    start, frame
        Start to read the frame with this descriptor.
    final
        With `start`: this is the frame's last copy, so free its cells afterwards.
    continues, more, ready
        Where grants carry runs. With `start`: another frame follows, so this one has no `done`. Then as in
        `Source`. A frame can start in this cycle.
    ending
        Gives the length of a frame that cuts through.
    free_list
        Chains the frame's cells, and takes them back.
    reading, address, word
        The read port of the data RAM.
    word_failed
        `word` has an error that ECC could not correct.
    done, flit
        As in `Source`.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        config, cells = geometry.config, cell_count(geometry)
        super().__init__(
            {
                "start": In(1),
                "frame": In(descriptor_layout(geometry)),
                "final": In(1),
                **({"continues": In(1), "more": Out(1), "ready": Out(1)} if geometry.runs else {}),
                "ending": In(Ending(config)),
                "free_list": Out(Traversal(geometry)),
                "reading": Out(1),
                "address": Out(range(cells * config.cell_beats)),
                "word": In(word_layout(config)),
                "word_failed": In(1),
                "done": Out(1),
                "flit": Out(geometry.flit),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, cell, released = self.geometry.config, self.free_list.cell, self.free_list.released
        frame = latch_on(m, self.start, self.frame, "current")
        final = latch_on(m, self.start, self.final, "last_copy")
        offset, cells = Signal(range(config.cell_beats)), Signal(range(config.max_frame_cells + 1))
        left = Signal.like(self.frame.beats)  # wraps below zero until the length is known
        sized, charged, announced = Signal(), Signal(), Signal()
        successor = flop(m, self.free_list.successor, "next_cell")

        last = self.reading & sized & (left == 1)
        ends_soon = self.reading & sized & ~announced & (left <= MATCH_CYCLES + 1)
        short = self.start & (self.frame.beats != 0) & (self.frame.beats <= MATCH_CYCLES)
        m.d.comb += [
            self.address.eq(Cat(offset, cell)),
            self.free_list.reading.eq(self.reading),
            self.ending.taken.eq(self.reading & ~sized & self.ending.valid),
        ]
        continues = self.continues if self.geometry.runs else Const(0)
        m.d.sync += self.done.eq((short & ~continues) | ends_soon)
        with m.If(self.start):
            m.d.sync += [self.reading.eq(1), cell.eq(self.frame.cell), offset.eq(0), cells.eq(1)]
            m.d.sync += [left.eq(self.frame.beats), sized.eq(self.frame.beats != 0)]
            m.d.sync += [charged.eq(1), announced.eq(short | continues)]
        with m.Elif(self.reading):
            m.d.sync += [self.reading.eq(~last), offset.eq(offset + 1), left.eq(left - 1)]
            m.d.sync += announced.eq(announced | ends_soon)
            with m.If(offset.all() & ~last):
                m.d.sync += [cell.eq(successor), cells.eq(cells + 1)]
            with m.If(self.ending.taken):
                m.d.sync += [
                    left.eq(left - 1 + self.ending.beats),
                    sized.eq(1),
                    charged.eq(self.ending.charged),
                ]

        m.d.sync += released.valid.eq(last & final)
        with m.If(last):
            m.d.sync += [released.first.eq(frame.cell), released.last.eq(cell)]
            m.d.sync += [released.count.eq(cells), released.vc.eq(frame.vc)]
            m.d.sync += released.charged.eq(charged)
            if config.pause_frames:
                m.d.sync += released.tclass.eq(frame.tclass)

        # The RAM takes one cycle, and the output register another.
        # Once a word is damaged, `bad` stays high to the frame's end.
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
        if self.geometry.runs:
            more = self.reading & latch_on(m, self.start, continues, "continued", reset=True)
            m.d.comb += [self.more.eq(delay(m, more, 2, "more")), self.ready.eq(~self.reading | last)]

        invariant(m, ~self.start | ~self.reading | last, "a frame starts after the one before has been read")
        with m.If(self.ending.taken):
            ahead = (left + self.ending.beats)[: len(left)]
            holds = (ahead > 1) & (ahead <= self.ending.beats)
            invariant(m, holds, "the length of a frame that cuts through is known before its end is read")
        check_stream(m, self.flit.beat, "flit")
        return m
