"""Between a crossbar output and its link."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS
from upn512.protocol.pause import PRIORITIES

from ..common.beats import beat_layout, check_stream
from ..common.pipeline import flop
from ..crossbar.interface import Geometry, Sink
from .deficit_round_robin import WEIGHT_BITS, DeficitRoundRobin


class Egress(wiring.Component):
    """Tells the crossbar which VCs and traffic classes may send to a link.

    Beats pass through in the same cycle.

    Members
    -------
    weights
        Each traffic class's `class_weight` register.
    crossbar
        The output of the forwarding crossbar.
    link_room
        The VCs on which the link takes a largest frame.
    paused
        With `pause_frames`: the priorities that the partner has paused. A class waits if any of its own is.
    o
        The frames, to the link.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__(
            {
                "weights": In(data.ArrayLayout(WEIGHT_BITS, config.traffic_classes)),
                "crossbar": Out(Sink(Geometry(config, forwarding=True))),
                "link_room": In(VCS),
                **({"paused": In(PRIORITIES)} if config.pause_frames else {}),
                "o": Out(beat_layout(config)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        beat, room = self.crossbar.flit.beat, self.crossbar.room
        too_long = 2 * self.config.max_frame_beats
        blocked = Signal(VCS)
        for vc in range(VCS):
            waited = Signal(range(too_long + 1), name=f"waited{vc}")
            m.d.sync += waited.eq(Mux(self.link_room[vc], 0, waited + (waited != too_long)))
            m.d.sync += blocked[vc].eq(waited == too_long)

        m.submodules.drr = drr = DeficitRoundRobin(self.config)
        m.d.comb += [
            drr.weights.eq(self.weights),
            drr.valid.eq(beat.valid),
            drr.first.eq(beat.first),
            drr.tclass.eq(self.crossbar.flit.tclass),
            drr.idle.eq(self.crossbar.free & self.link_room.any()),
            room.vcs.eq(self.link_room),
            room.classes.eq(drr.eligible),
            room.blocked.eq(blocked),
            self.o.eq(beat),
        ]
        if self.config.pause_frames:
            top = self.config.traffic_classes - 1
            m.d.comb += room.classes.eq(
                drr.eligible & ~flop(m, Cat(self.paused[:top], self.paused[top:].any()), "paused_classes")
            )
        check_stream(m, beat, "o")
        return m
