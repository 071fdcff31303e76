"""Between the two paths of a tiled crossbar's output and a sink that takes one frame at a time."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.config import OUTPUT_QUEUE_RUNS, PATHS

from ..common.assertions import invariant
from ..common.beats import check_stream
from ..common.bitsets import gate, one_hot
from ..common.data_ram import DataRam, EccSignature, join_ecc
from ..common.pipeline import flop
from ..common.ram import Ram
from ..crossbar.interface import MATCH_CYCLES, Geometry, PathSink, Sink

_LATE_RUNS = 8
"""More than can still begin after the queue has last shown room."""


class BeatFifo(wiring.Component):
    """The beats of one path and VC. A beat is at the head two cycles after its push, or after the pop before.

    Members
    -------
    push, i
        Append the beat `i`.
    valid, head, pop
        Whether there is a beat, that beat, and the order to remove it. A double error makes it `bad`.
    ecc
        Error injection and events of the data RAM.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.config, path = geometry.config, geometry.path
        super().__init__(
            {
                "push": In(1),
                "i": In(path),
                "valid": Out(1),
                "head": Out(path),
                "pop": In(1),
                "ecc": Out(EccSignature),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, depth = self.config, self.config.output_queue_depth
        # The data comes first in a path's bits. Framing has a RAM of its own, so bad data cannot break it.
        framing = self.i.as_value()[config.width :]
        m.submodules.words = words = DataRam(config.width, depth, ecc=config.ecc)
        m.submodules.sidebands = sidebands = Ram(len(framing), depth)
        join_ecc(m, self.ecc, words.ecc)
        write, read = Signal(range(depth)), Signal(range(depth))
        fetch = (read != write) & (~self.valid | self.pop)
        m.d.comb += [
            *words.write(write, self.i.flit.beat.data, self.push),
            *sidebands.write(write, framing, self.push),
            *words.read(read, fetch),
            *sidebands.read(read, fetch),
            self.head.eq(Cat(words.read_data, sidebands.read_data)),
        ]
        m.d.sync += [
            write.eq(write + self.push),
            read.eq(read + fetch),
            self.valid.eq(fetch | self.valid & ~self.pop),
        ]
        if config.ecc:
            damaged, was_damaged = Signal(), Signal()
            m.d.comb += damaged.eq(words.ecc.failed | was_damaged)
            m.d.sync += was_damaged.eq(damaged & ~self.pop)
            with m.If(damaged):
                m.d.comb += self.head.flit.beat.bad.eq(1)
        invariant(m, ~self.push | ((write + 1)[: len(write)] != read), "no beat is overwritten")
        invariant(m, ~self.pop | self.valid, "a beat is taken only once it has been fetched")
        return m


class OutputQueue(wiring.Component):
    """Rules Q1 to Q4: stores what arrives on two paths, and sends each VC's runs on in the order they began.

    A beat leaves three cycles after it came, at the earliest, so frames cut through.

    Members
    -------
    crossbar
        An output of a tiled crossbar.
    o
        The same output, as a flat crossbar would show it.
    ecc
        Error injection and events of the data RAMs.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        super().__init__(
            {"crossbar": Out(PathSink(geometry)), "o": In(Sink(geometry)), "ecc": Out(EccSignature)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, config, room = self.geometry, self.geometry.config, self.crossbar.room
        paths = [getattr(self.crossbar, f"path{path}") for path in range(PATHS)]
        beginning = [self._begins_run(m, word, path) for path, word in enumerate(paths)]
        invariant(m, ~Cat(beginning).all(), "runs begin in different cycles")

        taking, taken = Signal(shape.vcs), Signal(shape.path)
        ends_run = taken.flit.beat.last & ~taken.more.any()
        heads, waiting, protected = [], [], []
        for vc in range(shape.vcs):
            order = Signal(OUTPUT_QUEUE_RUNS + _LATE_RUNS, name=f"order{vc}")  # each run's path, oldest first
            runs = Signal(range(len(order) + 1), name=f"runs{vc}")
            beats = Signal(range(PATHS * config.output_queue_depth + 1), name=f"beats{vc}")
            fifos = [BeatFifo(shape) for _ in paths]
            for path, (fifo, word) in enumerate(zip(fifos, paths, strict=True)):
                m.submodules[f"vc{vc}_path{path}"] = fifo
                beat = word.flit.beat
                m.d.comb += [
                    fifo.push.eq(beat.valid & (beat.vc[: shape.vcs - 1] == vc)),
                    fifo.i.eq(word),
                    fifo.pop.eq(taking[vc] & (order[0] == path)),
                ]
            protected += [fifo.ecc for fifo in fifos]
            heads.append(Mux(order[0], fifos[1].head, fifos[0].head))
            waiting.append(Mux(order[0], fifos[1].valid, fifos[0].valid))

            begins = [fifo.push & begun for fifo, begun in zip(fifos, beginning, strict=True)]
            joins, leaves = Cat(begins).any(), taking[vc] & ends_run
            with m.If(joins | leaves):
                longer = order | gate(begins[1], one_hot(runs, len(order)))
                m.d.sync += [order.eq(Mux(leaves, longer >> 1, longer)), runs.eq(runs + joins - leaves)]
            m.d.sync += [
                beats.eq(beats + fifos[0].push + fifos[1].push - taking[vc]),
                room.vcs[vc].eq((beats < config.output_queue_beats) & (runs < OUTPUT_QUEUE_RUNS)),
            ]
            invariant(m, ~joins | (runs < len(order)), f"the order of VC {vc}'s runs fits its register")
        join_ecc(m, self.ecc, *protected)

        self._send(m, Cat(waiting), taking, taken)
        m.d.comb += [
            taken.eq(Mux(taking[-1], heads[-1], heads[0])),
            room.classes.eq(self.o.room.classes),
            room.blocked.eq(self.o.room.blocked),
            self.o.free.eq(self.crossbar.free & (room.vcs.all() | ~self.o.flit.beat.valid)),
        ]
        return m

    def _begins_run(self, m: Module, word: Any, path: int) -> Any:
        beat, inside = word.flit.beat, Signal(name=f"in_run{path}")
        with m.If(beat.valid):
            m.d.sync += inside.eq(~beat.last | word.more.any())
        check_stream(m, beat, f"path{path}")
        return beat.valid & ~inside

    def _send(self, m: Module, waiting: Any, taking: Any, taken: Any) -> None:
        """Drive `taking`, the VC whose head is `taken` now. The VCs take turns, frame by frame."""
        shape = self.geometry
        continuing, last_vc = Signal(shape.vcs), Signal()
        ready = waiting & self.o.room.vcs
        if not shape.forwarding:
            pause = Signal(range(MATCH_CYCLES))  # an engine needs this long for a header
            starts = taking.any() & ~continuing.any()
            m.d.sync += pause.eq(Mux(starts, MATCH_CYCLES - 1, pause - pause.any()))
            ready = gate(pause == 0, ready)
        chosen = Mux(ready.all(), one_hot(~last_vc, shape.vcs), ready)
        m.d.comb += taking.eq(Mux(continuing.any(), continuing, chosen))
        m.d.sync += continuing.eq(gate(taking.any() & ~taken.flit.beat.last, taking))

        out = Signal(data.StructLayout({"flit": shape.flit, "origin": len(taken.origin)}), reset_less=True)
        with m.If(taking.any()):
            m.d.sync += [out.flit.eq(taken.flit), out.origin.eq(taken.origin), last_vc.eq(taking[-1])]
            if shape.config.ecc:
                m.d.sync += out.flit.beat.bad.eq(taken.flit.beat.bad | (continuing.any() & out.flit.beat.bad))
        valid = flop(m, taking.any(), "valid")
        m.d.comb += [self.o.flit.eq(out.flit), self.o.flit.beat.valid.eq(valid), self.o.origin.eq(out.origin)]
        check_stream(m, self.o.flit.beat, "o")
