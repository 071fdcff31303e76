"""Keeps an input from starving one of its queues."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..common.bitsets import one_hot, part_of
from .interface import Geometry

STARVATION_LIMIT = 32
"""The most frames that may pass a waiting frame."""
OTHER_COS_COST = 8
"""A frame counts as this many if it has another CoS than the waiting one, or if either is a multicast."""
_SETTLE_CYCLES = 2


class StarvationGuard(wiring.Component):
    """Rule X4. It watches one queue or multicast source at a time, and moves on when that one is served.

    Inputs and outputs become free at different moments, so a frame could find its output taken every
    time that its input is free. Once too many frames have passed the watched one, `urgent` rises, and
    the input asks for nothing else. A *source* is a CoS, or `cos_count` plus a multicast source's number.
    With tiles it goes through one column of outputs after the other.

    Members
    -------
    waiting
        For each CoS, the outputs whose queue holds a frame.
    multicasts
        What each multicast source offers.
    eligible
        For each traffic class, the outputs at which it may send.
    blocked
        For each VC, the outputs that have lacked room for too long to wait for.
    started, started_source, started_ports
        A frame starts in this cycle, from this source, to these outputs.
    urgent
        The watched frame is starved, and its output is worth waiting for.
    source
        The source being watched.
    column
        The column being watched.
    frame
        The watched frame's outputs in that column, its VC and its class. No outputs means that there is none.
    """

    def __init__(self, geometry: Geometry, starvation_limit: int = STARVATION_LIMIT) -> None:
        self.geometry = geometry
        self.starvation_limit = starvation_limit
        ports, sources = geometry.config.ports, geometry.cos_count + geometry.multicast_sources
        self.spans = geometry.config.port_spans
        frame = data.StructLayout({**geometry.multicast.members, "ports": len(self.spans[0])})
        super().__init__(
            {
                "waiting": In(geometry.waiting),
                "multicasts": In(data.ArrayLayout(geometry.multicast, geometry.multicast_sources)),
                "eligible": In(data.ArrayLayout(ports, geometry.classes)),
                "blocked": In(data.ArrayLayout(ports, geometry.vcs)),
                "started": In(1),
                "started_source": In(range(sources)),
                "started_ports": In(ports),
                "urgent": Out(1),
                "source": Out(range(sources)),
                "column": Out(range(len(self.spans))),
                "frame": Out(frame),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, ports = self.geometry, len(self.spans[0])
        port = Signal(range(ports))

        def part(outputs: Any) -> Any:
            return part_of(outputs, self.column, ports)

        is_multicast = self.source >= shape.cos_count

        # What the watched source holds, a cycle later.
        cos_waits = Signal()
        with m.Switch(self.source):
            for cos in range(shape.cos_count):
                with m.Case(cos):
                    m.d.sync += [
                        self.frame.ports.eq(part(self.waiting[cos]) & one_hot(port, ports)),
                        self.frame.vc.eq(cos % shape.vcs),
                        self.frame.tclass.eq(cos // shape.vcs),
                        cos_waits.eq(part(self.waiting[cos]).any()),
                    ]
            for index in range(shape.multicast_sources):
                with m.Case(shape.cos_count + index):
                    offer = self.multicasts[index]
                    m.d.sync += [
                        self.frame.eq(Cat(part(offer.ports), offer.vc, offer.tclass)),
                        cos_waits.eq(0),
                    ]

        # Whether it is worth waiting for, two cycles later.
        reachable = self.frame.ports & ~Array(map(part, self.blocked))[self.frame.vc[: shape.vcs - 1]]
        alive, allowed = Signal(), Signal()
        m.d.sync += alive.eq(reachable.any())
        m.d.sync += allowed.eq((reachable & Array(map(part, self.eligible))[self.frame.tclass]).any())

        age = Signal(range(self.starvation_limit + OTHER_COS_COST))
        settled = Signal(_SETTLE_CYCLES, init=0)
        same_source = self.started_source == self.source
        served = self.started & same_source & (part(self.started_ports) & self.frame.ports).any()
        move_on = Signal()
        starved = age >= self.starvation_limit
        m.d.sync += [
            settled.eq(settled << 1 | 1),
            move_on.eq(~move_on & settled[-1] & (served | ~alive)),
            self.urgent.eq(starved & allowed & ~move_on),
        ]
        with m.If(move_on):
            m.d.sync += [age.eq(0), settled.eq(0), port.eq(port + 1)]
            with m.If(~cos_waits | (port == ports - 1)):
                last = self.source == shape.cos_count + shape.multicast_sources - 1
                m.d.sync += [port.eq(0), self.source.eq(Mux(last, 0, self.source + 1))]
                if len(self.spans) > 1:
                    with m.If(last):
                        m.d.sync += self.column.eq(
                            Mux(self.column == len(self.spans) - 1, 0, self.column + 1)
                        )
        with m.Elif(self.started & ~starved):
            m.d.sync += age.eq(age + Mux(same_source & ~is_multicast, 1, OTHER_COS_COST))
        return m
