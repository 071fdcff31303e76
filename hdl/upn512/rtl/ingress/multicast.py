"""The multicast queues of an input: one for each VC and traffic class."""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.config import VCS

from ..common.assertions import invariant
from ..common.bitsets import RoundRobin, highest
from ..common.pipeline import flop, latch_on
from ..common.ram import Ram
from ..crossbar.interface import Geometry
from .cells import cell_count, descriptor_layout

FRAMES_BY_PRIORITY = 4
"""After this many frames of a VC have been taken from the highest class, one is taken in turn."""


class MulticastQueues(wiring.Component):
    """Linked lists of frames, stored under each frame's first cell, so they cannot run out before cells do.

    Each VC offers one frame at a time, until every output has it. A frame is on offer three cycles after
    its push, or two after the last start of the frame before it.

    Members
    -------
    push, ports, frame
        Append the descriptor `frame`, which is for the outputs `ports`.
    offers
        For each VC, the outputs that still lack its frame, with the frame's VC and class.
    start, served
        The frame of this VC starts, to the outputs `served`.
    head
        With `start`: that frame's descriptor.
    final
        With `start`: no output lacks the frame after this.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        ports = geometry.config.ports
        super().__init__(
            {
                "push": In(1),
                "ports": In(ports),
                "frame": In(descriptor_layout(geometry)),
                "offers": Out(data.ArrayLayout(geometry.multicast, VCS)),
                "start": In(VCS),
                "served": In(ports),
                "head": Out(descriptor_layout(geometry)),
                "final": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, frame, cells = self.geometry, self.frame, cell_count(self.geometry)
        entry = data.StructLayout({"ports": shape.config.ports, "beats": len(frame.beats)})
        m.submodules.entries = entries = Ram(entry, cells)
        m.submodules.links = links = Ram(range(cells), cells)
        heads, tails = (
            Array(Signal(range(cells), name=f"{end}{cos}") for cos in range(shape.cos_count))
            for end in ("head", "tail")
        )
        filled, offering, loading = Signal(shape.cos_count), Signal(VCS), Signal(VCS)

        # Fetch a VC's next frame when it has none on offer, or at a start, which may be its last.
        needy = Cat(filled[vc::VCS].any() & ~offering[vc] & ~loading[vc] for vc in range(VCS))
        fetch_vc = Mux(self.start.any(), self.start[1], ~needy[0])
        choices = [self._next_class(m, filled[vc::VCS], loading[vc], vc) for vc in range(VCS)]
        wanted = Cat(fetch_vc, Array(choices)[fetch_vc])
        fetch = (self.start.any() | needy.any()) & filled.bit_select(wanted, 1)
        m.d.comb += entries.read(heads[wanted], fetch)
        fetched, taken = flop(m, fetch, "fetched"), latch_on(m, fetch, wanted, "taken", reset=True)
        cell = latch_on(m, fetch, heads[wanted], "cell", reset=True)
        m.d.comb += loading.eq(Cat(fetched & (taken[0] == vc) for vc in range(VCS)) & ~offering)

        # Take it off its list. Its successor becomes the head a cycle later.
        emptying = loading.any() & (cell == tails[taken])
        m.d.comb += links.read(cell, loading.any() & ~emptying)
        with m.If(emptying):
            m.d.sync += filled.bit_select(taken, 1).eq(0)
        advancing, advanced = flop(m, links.read_enable, "advancing"), flop(m, taken, "advanced")
        with m.If(advancing):
            m.d.sync += heads[advanced].eq(links.read_data)

        # Push. A list that loses its last frame right now counts as empty.
        pushed = Cat(frame.vc, frame.tclass)
        behind = filled.bit_select(pushed, 1) & ~(emptying & (taken == pushed))
        m.d.comb += entries.write(frame.cell, Cat(self.ports, frame.beats), self.push)
        m.d.comb += links.write(tails[pushed], frame.cell, self.push & behind)
        with m.If(self.push):
            m.d.sync += [tails[pushed].eq(frame.cell), filled.bit_select(pushed, 1).eq(1)]
            with m.If(~behind):
                m.d.sync += heads[pushed].eq(frame.cell)
            invariant(m, self.ports.any(), "a multicast frame has an output")

        # Offer it.
        for vc, offer in enumerate(self.offers):
            current = Signal(descriptor_layout(shape), name=f"current{vc}")
            lacking = Signal(shape.config.ports, name=f"lacking{vc}")
            remaining = lacking & ~self.served
            with m.If(loading[vc]):
                m.d.sync += [current.cell.eq(cell), current.beats.eq(entries.read_data.beats)]
                m.d.sync += [current.vc.eq(vc), current.tclass.eq(taken[1:])]
                m.d.sync += [lacking.eq(entries.read_data.ports), offering[vc].eq(1)]
            with m.If(self.start[vc]):
                m.d.sync += [lacking.eq(remaining), offering[vc].eq(remaining.any())]
                m.d.comb += [self.head.eq(current), self.final.eq(~remaining.any())]
                invariant(
                    m,
                    self.served.any() & ~(self.served & ~lacking).any(),
                    "a multicast starts only to outputs that lack it: {:#x} of {:#x}",
                    self.served,
                    lacking,
                )
            m.d.comb += [offer.ports.eq(lacking), offer.vc.eq(vc), offer.tclass.eq(current.tclass)]
        return m

    def _next_class(self, m: Module, filled: Any, loading: Any, vc: int) -> Any:
        """The class of a VC's next frame (rule X8). `loading` is high a cycle after the choice was used."""
        if len(filled) == 1:
            return Const(0, 0)
        loaded = Signal(range(FRAMES_BY_PRIORITY + 1), name=f"loaded{vc}")
        in_turn, next_class = loaded == FRAMES_BY_PRIORITY, RoundRobin(m, filled, f"class{vc}")
        next_class.served(flop(m, next_class.choice, f"class{vc}_in_turn"), loading & in_turn)
        with m.If(loading):
            m.d.sync += loaded.eq(Mux(in_turn, 0, loaded + 1))
        return Mux(in_turn, next_class.choice, highest(filled))
