"""An ingress buffer: the frames that wait for one crossbar."""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS

from ..common.beats import beat_layout
from ..common.bitsets import gate
from ..common.data_ram import DataRam, EccSignature, join_ecc
from ..common.pipeline import flop
from ..crossbar.interface import Geometry
from .cells import CellPool, cell_count, descriptor_layout, usable_cells
from .multicast import MulticastQueue
from .parser import route_layout
from .reader import Reader, ending_layout, word_layout
from .voq import VirtualOutputQueues


def credits_layout(config: SwitchConfig) -> data.StructLayout:
    """Credits that are free again."""
    return data.StructLayout({"cells": range(config.max_frame_cells + 1), "vc": 1})


class Buffer(wiring.Component):
    """Writes every frame as it arrives, and keeps those that the parser routes to its crossbar.

    A kept frame shows in `waiting` two cycles after its last beat, or after `route.early` if it cuts
    through. Only one frame at a time is queued without a known length, and none while a copy that
    the link rejected, and so holds no credit, takes up the spare cells.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        config = geometry.config
        members = {
            "i": In(beat_layout(config)),
            "route": In(route_layout(config)),
            "charged": In(1),
            "kept": Out(1),  # with the last beat
            "cells": Out(range(config.max_frame_cells + 1)),  # of the frame so far
            "overflow": Out(1),
            "cuts": Out(1),
            "waiting": Out(geometry.waiting),
            "turn": In(geometry.turn),
            "done": Out(1),
            "flit": Out(geometry.flit),
            "credits": Out(credits_layout(config)),
            "in_use": Out(range(cell_count(geometry))),
            "ecc": Out(EccSignature),
        }
        if geometry.forwarding:
            members |= {f"multicast{vc}": Out(geometry.multicast) for vc in range(VCS)}
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, config, beat, route = self.geometry, self.geometry.config, self.i, self.route
        depth = cell_count(shape) * config.cell_beats
        m.submodules.words = words = DataRam(word_layout(config), depth, ecc=config.ecc)
        m.submodules.pool = pool = CellPool(shape)
        m.submodules.voq = voq = VirtualOutputQueues(shape)
        m.submodules.reader = reader = Reader(shape)
        multicasts = [MulticastQueue(shape) for _ in range(VCS if shape.forwarding else 0)]
        join_ecc(m, self.ecc, words.ecc)

        # Write along the free list.
        beats = Signal(range(config.max_frame_beats + 1), init=1)
        offset, cells = Signal(range(config.cell_beats)), Signal(range(config.max_frame_cells + 2), init=1)
        spilled, cutting, fits = Signal(), Signal(), Signal()
        # Always pool.free - cells. Its own register keeps a comparison out of the free list's RAM address.
        left = Signal(signed(len(pool.free) + 1), init=usable_cells(shape) - 1)
        ends = beat.valid & beat.last
        wanted = route.forward if shape.forwarding else route.contribute
        multicast = route.multicast if multicasts else Const(0)
        no_entry = multicast & Array(queue.full for queue in multicasts)[beat.vc] if multicasts else Const(0)
        stored = wanted & fits & ~no_entry & ~cutting
        m.d.comb += [
            fits.eq(~spilled & ~left[-1]),
            self.kept.eq(stored | (ends & cutting)),
            self.cells.eq(cells),
            *words.write(Cat(offset, pool.cell), 0, beat.valid & fits),
            words.write_data.data.eq(beat.data),
            words.write_data.empty.eq(gate(beat.last, beat.empty)),
            words.write_data.bad.eq(beat.last & ~wanted),
            pool.step.eq(beat.valid & fits & (offset.all() | beat.last)),
            pool.keep.eq(self.kept),
            pool.taken.eq(cells),
            pool.drop.eq(ends & ~self.kept),
        ]
        m.d.sync += [self.overflow.eq(wanted & ~self.kept), self.in_use.eq(usable_cells(shape) - pool.free)]
        next_cell = beat.valid & (offset.all() | beat.last)
        change = gate(reader.released.valid, reader.released.count) - next_cell
        m.d.sync += left.eq(Mux(pool.drop, pool.free, left) + change)
        with m.If(ends):
            m.d.sync += [beats.eq(1), offset.eq(0), cells.eq(1), spilled.eq(0)]
        with m.Elif(beat.valid):
            m.d.sync += [beats.eq(beats + 1), offset.eq(offset + 1), cells.eq(cells + offset.all())]
            m.d.sync += spilled.eq(~fits)

        # Queue the frame at its end, or at its start if it cuts through.
        cut = self._cut_through(m, pool, reader, cutting, beats) if shape.forwarding else Const(0)
        frame = Signal(descriptor_layout(shape))
        m.d.comb += [frame.cell.eq(pool.front), frame.beats.eq(gate(~cut, beats)), frame.vc.eq(beat.vc)]
        m.d.comb += [voq.push.eq(cut | (stored & ~multicast)), voq.queue.port.eq(route.port)]
        m.d.comb += [voq.frame.eq(frame), voq.turn.eq(self.turn), self.waiting.eq(voq.waiting)]
        if shape.forwarding:
            m.d.comb += [frame.tclass.eq(route.tclass), voq.queue.cos.eq(Cat(beat.vc, route.tclass))]

        # Read what the scheduler starts.
        start, head, final = self.turn.start, voq.head, Const(1)
        for vc, queue in enumerate(multicasts):
            m.submodules[f"multicast{vc}"] = queue
            m.d.comb += [
                queue.push.eq(stored & multicast & (beat.vc == vc)),
                queue.ports.eq(route.ports),
                queue.frame.eq(frame),
                queue.start.eq(self.turn.start_multicast[vc]),
                queue.served.eq(self.turn.served),
                getattr(self, f"multicast{vc}").eq(queue.offer),
            ]
            start |= queue.start
            head, final = (
                Mux(queue.start, queue.head, head),
                Mux(queue.start, queue.final, final),
            )
        m.d.comb += [
            reader.start.eq(start),
            reader.frame.eq(head),
            reader.final.eq(final),
            *words.read(reader.address, reader.reading),
            reader.word.eq(words.read_data),
            reader.word_failed.eq(words.ecc.failed),
            pool.follow.eq(reader.cell),
            reader.successor.eq(pool.successor),
            pool.released.eq(reader.released),
            self.done.eq(reader.done),
            self.flit.eq(reader.flit),
            self.credits.cells.eq(
                gate(reader.released.valid & reader.released_charged, reader.released.count)
            ),
            self.credits.vc.eq(reader.released_vc),
        ]
        return m

    def _cut_through(self, m: Module, pool: CellPool, reader: Reader, cutting: Any, beats: Any) -> Any:
        """Whether the arriving frame is queued now; and the hand-over of its length to the reader."""
        config = self.geometry.config
        ending, spare_in_use, cut = Signal(ending_layout(config)), Signal(), Signal()
        just_kept = flop(m, self.kept, "just_kept")  # pushes must be two cycles apart
        roomy = flop(m, pool.free >= config.max_frame_cells, "roomy")
        m.d.comb += cut.eq(self.route.early & roomy & ~just_kept & ~ending.valid & ~spare_in_use)
        m.d.comb += reader.ending.eq(ending)
        m.d.sync += self.cuts.eq(cut)
        with m.If(cut):
            m.d.sync += cutting.eq(1)
        with m.If(reader.ending_taken):
            m.d.sync += ending.valid.eq(0)
        with m.If(reader.released.valid & ~reader.released_charged):
            m.d.sync += spare_in_use.eq(0)
        with m.If(cutting & self.kept):
            m.d.sync += [cutting.eq(0), spare_in_use.eq(~self.charged)]
            m.d.sync += [ending.beats.eq(beats), ending.charged.eq(self.charged), ending.valid.eq(1)]
        return cut
