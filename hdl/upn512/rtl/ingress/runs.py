"""Lets one grant carry a run of short frames."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..common.assertions import invariant
from ..common.pipeline import flop
from ..crossbar.interface import Geometry
from .cells import descriptor_layout
from .writer import Ending


class Runs(wiring.Component):
    """Rule B7. When a frame starts, it decides whether the next of its queue follows under the same grant.

    That frame starts as the reader finishes, but two cycles later at the earliest.

    Members
    -------
    granted
        The scheduler starts a queue.
    start
        A frame of that queue starts: with `granted`, or as the next of the run.
    frame, emptying
        With `start`: that frame, and whether it is the last in its queue.
    ending
        The length of a frame that cuts through. This block only reads it.
    more
        With `start`: another frame will follow.
    following
        A run goes on, and its next frame has not yet started.
    reader_ready
        The reader can start a frame in this cycle.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        ending = Ending(geometry.config).members
        super().__init__(
            {
                "granted": In(1),
                "start": Out(1),
                "frame": In(descriptor_layout(geometry)),
                "emptying": In(1),
                "ending": In(wiring.Signature({name: ending[name] for name in ("valid", "beats")})),
                "more": Out(1),
                "following": Out(1),
                "reader_ready": In(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        limit, cut = self.geometry.config.run_beats, self.frame.beats == 0
        left = Signal(range(limit + 1), init=limit)  # of the run's cycles
        beats = Mux(cut, self.ending.beats, self.frame.beats)
        short = (~cut | self.ending.valid) & (beats < left)
        m.d.comb += [
            self.start.eq(
                self.granted | (self.following & self.reader_ready & ~flop(m, self.start, "started"))
            ),
            self.more.eq(self.start & short & ~self.emptying),
        ]
        with m.If(self.start):
            m.d.sync += self.following.eq(self.more)
        goes_on = Mux(self.start, self.more, self.following)
        m.d.sync += left.eq(Mux(goes_on, left - 1, limit))
        invariant(m, ~(self.granted & self.following), "a grant comes after the run before has ended")
        invariant(m, ~goes_on | left.any(), "a run ends in time")
        return m
