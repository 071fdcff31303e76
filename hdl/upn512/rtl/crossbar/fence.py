"""Keeps the crossbar's protocol for a port that has halted."""

from typing import Any

from amaranth.hdl import Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..common.assertions import invariant
from ..common.beats import check_stream
from ..common.pipeline import delay, flop, latch_on
from .interface import GRANT_TO_DATA, MATCH_CYCLES, REPLY_SOURCE, Geometry

START_TO_DATA = GRANT_TO_DATA - 1
DONE_TO_LAST = MATCH_CYCLES + 1
"""The most cycles from `done` to the last beat."""


class Fence(wiring.Component):
    """Rule M5: follows a crossbar input, and from a halt on finishes every grant itself, with poisoned zeros.

    A forwarded frame ends at once. A contribution is made as long as the protocol allows, so that its engine
    still fills every word of the accumulator.

    Members
    -------
    halted
        The source can no longer be trusted. It stays high until reset.
    turn
        The scheduler's decisions.
    reply_vc
        The VC of the engine's reply.
    i_done, i_flit, i_more
        What the source gives, as in `Source`.
    done, flit, more
        The same until the halt, in the same cycle.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        sent = {"done": 1, "flit": geometry.flit, "more": 1}
        super().__init__(
            {
                "halted": In(1),
                "turn": In(geometry.turn),
                "reply_vc": In(1),
                **{f"i_{name}": In(shape) for name, shape in sent.items()},
                **{name: Out(shape) for name, shape in sent.items()},
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, turn, beat = self.geometry, self.turn, self.flit.beat
        granted = turn.start | turn.start_multicast.any()
        due = delay(m, granted, START_TO_DATA, "granted")
        owes_done, in_frame, in_run = Signal(), Signal(), Signal()
        m.d.sync += owes_done.eq(granted | (owes_done & ~self.done))
        with m.If(beat.valid):
            m.d.sync += [in_frame.eq(~beat.last), in_run.eq(~beat.last | self.more)]
        vc = Mux(in_run, latch_on(m, beat.valid, beat.vc, "run_vc", reset=True), self._granted_vc(m, granted))
        tclass = latch_on(m, beat.valid, self.flit.tclass, "last_class", reset=True)

        ends = Const(1)
        if not shape.forwarding:
            beats = Signal(range(shape.config.max_frame_beats))
            with m.If(beat.valid):
                m.d.sync += beats.eq(Mux(beat.last, 0, beats + 1))
            ends = delay(m, self.done, DONE_TO_LAST, "announced") | (
                beats == shape.config.max_frame_beats - 1
            )

        with m.If(self.halted):
            m.d.comb += [beat.valid.eq(due | in_run), beat.first.eq(~in_frame), beat.last.eq(ends)]
            m.d.comb += [beat.bad.eq(1), beat.vc.eq(vc), self.flit.tclass.eq(tclass)]
            m.d.comb += self.done.eq(owes_done & beat.valid & ends)
            invariant(m, ~(due & in_run), "a grant's beats have ended when the next are due")
        with m.Else():
            m.d.comb += [self.done.eq(self.i_done), self.flit.eq(self.i_flit), self.more.eq(self.i_more)]
        check_stream(m, beat, "flit")
        return m

    def _granted_vc(self, m: Module, granted: Any) -> Any:
        """The VC of the latest grant, which is the one that its outputs have room on."""
        shape, turn = self.geometry, self.turn
        if not shape.forwarding:
            return Const(0)
        queue_vc = flop(m, turn.queue.cos[0], "probed_vc")
        # The engine is reset a cycle after the halt, and its last offer may still be taken up.
        reply_vc = latch_on(m, ~flop(m, self.halted, "was_halted"), self.reply_vc, "offered_vc", reset=True)
        of_multicast = Mux(turn.start_multicast[REPLY_SOURCE], reply_vc, turn.start_multicast[1])
        return latch_on(m, granted, Mux(turn.start, queue_vc, of_multicast), "granted_vc", reset=True)
