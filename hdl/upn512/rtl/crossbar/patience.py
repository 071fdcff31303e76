"""Keeps an input from passing over one of its queues for ever."""

from typing import Any

from amaranth.hdl import Array, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..common.bitsets import one_hot
from .interface import Geometry

PATIENCE = 32
"""Frames that may pass a waiting one of their own VC and class."""
OTHER_KIND_COST = 8
"""What a frame of another VC or class, or from a multicast source, counts for."""
_SETTLE_CYCLES = 2


class Patience(wiring.Component):
    """Watches one queue or multicast source at a time, in turn, until it is served.

    Inputs and outputs become free at different moments, so a frame could find its output taken every
    time that its input is free. Once the watched frame has been passed over too often, `insist`
    rises, and the input asks for nothing else. Sources are numbered: kinds first, then casts.
    """

    def __init__(self, geometry: Geometry, patience: int = PATIENCE) -> None:
        self.geometry = geometry
        self.patience = patience
        ports, sources = geometry.config.ports, geometry.kinds + geometry.casts
        super().__init__(
            {
                "waiting": In(geometry.waiting),
                "casts": In(data.ArrayLayout(geometry.cast, geometry.casts)),
                "eligible": In(data.ArrayLayout(ports, geometry.classes)),
                "blocked": In(data.ArrayLayout(ports, geometry.vcs)),
                "started": In(1),
                "started_source": In(range(sources)),
                "started_ports": In(ports),
                "insist": Out(1),
                "source": Out(range(sources)),
                "frame": Out(geometry.cast),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, ports = self.geometry, self.geometry.config.ports
        port = Signal(range(ports))
        is_cast = self.source >= shape.kinds

        # What the watched source holds, a cycle later.
        kind_waits = Signal()
        with m.Switch(self.source):
            for kind in range(shape.kinds):
                with m.Case(kind):
                    m.d.sync += [
                        self.frame.ports.eq(self.waiting[kind] & one_hot(port, ports)),
                        self.frame.vc.eq(kind % shape.vcs),
                        self.frame.tclass.eq(kind // shape.vcs),
                        kind_waits.eq(self.waiting[kind].any()),
                    ]
            for index in range(shape.casts):
                with m.Case(shape.kinds + index):
                    m.d.sync += [self.frame.eq(self.casts[index]), kind_waits.eq(0)]

        # Whether it is worth waiting for, two cycles later.
        reachable = self.frame.ports & ~Array(self.blocked)[self.frame.vc[: shape.vcs - 1]]
        alive, allowed = Signal(), Signal()
        m.d.sync += alive.eq(reachable.any())
        m.d.sync += allowed.eq((reachable & Array(self.eligible)[self.frame.tclass]).any())

        age = Signal(range(self.patience + OTHER_KIND_COST))
        settled = Signal(_SETTLE_CYCLES, init=0)
        same_source = self.started_source == self.source
        served = self.started & same_source & (self.started_ports & self.frame.ports).any()
        move_on = Signal()
        tired = age >= self.patience
        m.d.sync += [
            settled.eq(settled << 1 | 1),
            move_on.eq(~move_on & settled[-1] & (served | ~alive)),
            self.insist.eq(tired & allowed & ~move_on),
        ]
        with m.If(move_on):
            m.d.sync += [age.eq(0), settled.eq(0), port.eq(port + 1)]
            with m.If(~kind_waits | (port == ports - 1)):
                last = self.source == shape.kinds + shape.casts - 1
                m.d.sync += [port.eq(0), self.source.eq(Mux(last, 0, self.source + 1))]
        with m.Elif(self.started & ~tired):
            m.d.sync += age.eq(age + Mux(same_source & ~is_cast, 1, OTHER_KIND_COST))
        return m
