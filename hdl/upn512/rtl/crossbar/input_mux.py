"""Lets a port's frame buffer and its reduction engine share one input of the forwarding crossbar."""

from typing import Any

from amaranth.hdl import Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..common.assertions import invariant
from .interface import REPLY_SOURCE, Geometry, ReplySource, Source, multicast_offers


class InputMux(wiring.Component):
    """Combinational. The scheduler starts one frame at a time, so the two sources never send together.

    Members
    -------
    frames
        The frame buffer.
    replies
        The reduction engine.
    o
        The crossbar's input.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        super().__init__(
            {
                "frames": In(Source(geometry, multicast_sources=REPLY_SOURCE)),
                "replies": In(ReplySource(geometry)),
                "o": Out(Source(geometry)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        frames, replies, o = self.frames, self.replies, self.o
        offers = [*multicast_offers(frames), replies.offer]
        m.d.comb += [
            o.waiting.eq(frames.waiting),
            *(shown.eq(offer) for shown, offer in zip(multicast_offers(o), offers, strict=True)),
            frames.turn.eq(o.turn),
            replies.turn.eq(o.turn),
            o.done.eq(replies.done | frames.done),
            o.flit.eq(Mux(replies.flit.beat.valid, replies.flit, frames.flit)),
        ]
        if self.geometry.runs:
            m.d.comb += o.more.eq(frames.more)
        invariant(m, ~(replies.flit.beat.valid & frames.flit.beat.valid), "one source sends at a time")
        return m
