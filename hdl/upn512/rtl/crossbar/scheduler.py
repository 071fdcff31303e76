"""The scheduler of one crossbar input."""

from functools import reduce
from operator import or_
from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from ..common.bitsets import RoundRobin, equal_to
from ..common.pipeline import flop, latch_on
from .interface import Geometry
from .patience import PATIENCE, Patience


class Scheduler(wiring.Component):
    """Asks for one free output at a time, or for several over the multicast bus.

    The cycles are those of `interface`. A request that loses is followed by the next four cycles
    later. What all outputs say arrives as one set for each bit, so no N x N matrix exists.
    """

    def __init__(self, geometry: Geometry, patience: int = PATIENCE) -> None:
        self.geometry = geometry
        self.patience = patience
        ports = geometry.config.ports
        members = {
            "number": In(range(ports)),
            "waiting": In(geometry.waiting),
            "done": In(1),
            "turn": Out(geometry.turn),
            "open": In(data.ArrayLayout(ports, geometry.vcs)),
            "eligible": In(data.ArrayLayout(ports, geometry.classes)),
            "blocked": In(data.ArrayLayout(ports, geometry.vcs)),
            "granting": In(ports),
            "winners": In(data.ArrayLayout(ports, ceil_log2(ports))),
            "request": Out(1),
            "urgent": Out(1),
            "output": Out(range(ports)),
        }
        if geometry.casts:
            members |= {f"cast{index}": In(geometry.cast) for index in range(geometry.casts)}
            members |= {"wants_bus": Out(1), "bus_owner": In(range(ports)), "bus_ports": Out(ports)}
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, ports = self.geometry, self.geometry.config.ports
        casts = [getattr(self, f"cast{index}") for index in range(shape.casts)]
        m.submodules.patience = patience = Patience(shape, self.patience)
        m.d.comb += [
            patience.waiting.eq(self.waiting),
            patience.casts.eq(Cat(casts)),
            patience.eligible.eq(self.eligible),
            patience.blocked.eq(self.blocked),
        ]

        def could_go(frame: Any) -> Any:
            return (
                frame.ports & Array(self.open)[frame.vc[: shape.vcs - 1]] & Array(self.eligible)[frame.tclass]
            )

        # Cycle 0: note what could go.
        by_kind = [
            self.waiting[kind] & self.open[kind % shape.vcs] & self.eligible[kind // shape.vcs]
            for kind in range(shape.kinds)
        ]
        reachable = Signal(ports)
        m.d.comb += reachable.eq(Mux(patience.insist, could_go(patience.frame), reduce(or_, by_kind)))
        outputs, any_output = flop(m, reachable, "outputs"), flop(m, reachable.any(), "any_output")
        insisting, insisted = flop(m, patience.insist, "insisting"), flop(m, patience.source, "insisted")
        cast_outputs = [flop(m, could_go(cast), f"cast_outputs{index}") for index, cast in enumerate(casts)]
        ready = Cat(could_go(cast).any() & ~patience.insist for cast in casts)

        # Cycle 1: pick an output, or ask for the multicast bus. The two kinds of request take turns.
        idle, use_bus = Signal(init=1), Signal()
        asking = Signal(3)  # one bit for each of cycles 2, 3 and 4
        source = Signal(range(shape.kinds + shape.casts))
        on_bus, launch, lost_bus = Signal(), Signal(), Signal()
        m.d.comb += launch.eq(idle & (any_output | use_bus))
        kinds_then = [
            latch_on(m, ~launch, value, f"kind_outputs{kind}") for kind, value in enumerate(by_kind)
        ]
        next_output = RoundRobin(m, outputs, "output")
        m.d.sync += [
            self.request.eq(launch & ~use_bus),
            asking.eq(Cat(launch, asking[0] & ~lost_bus, asking[1])),
        ]
        with m.If(idle):
            m.d.sync += [self.output.eq(next_output.choice), self.urgent.eq(insisting), on_bus.eq(use_bus)]
            m.d.sync += source.eq(insisted)
        next_output.served(self.output, self.request)
        if casts:
            ready_casts, any_cast = flop(m, ready, "ready_casts"), flop(m, ready.any(), "any_cast")
            bus_first = Signal()
            next_cast = RoundRobin(m, ready_casts, "cast")
            m.d.comb += [
                use_bus.eq(any_cast & (bus_first | ~any_output)),
                self.wants_bus.eq(idle & use_bus),
                lost_bus.eq(asking[0] & on_bus & (self.bus_owner != self.number)),
            ]
            with m.If(self.wants_bus):
                m.d.sync += self.bus_ports.eq(Array(cast_outputs)[next_cast.choice])
                m.d.sync += source.eq(shape.kinds + next_cast.choice)
            with m.If(asking[0]):
                m.d.sync += bus_first.eq(~on_bus)
            next_cast.served((source - shape.kinds)[: ceil_log2(shape.casts)], self.turn.start_cast.any())

        # Cycles 2 and 3, while the output decides: pick among the VCs and classes that wait for it.
        kinds = flop(m, Cat(value.bit_select(self.output, 1) for value in kinds_then), "kinds")
        next_kind = RoundRobin(m, kinds, "kind")
        with m.If(asking[1] & ~on_bus & ~self.urgent):
            m.d.sync += source.eq(next_kind.choice)
        kind = source[: ceil_log2(shape.kinds)]
        next_kind.served(kind, self.turn.start)

        # Cycle 4: see which outputs chose this input.
        won = Signal(ports)
        from_queue = source < shape.kinds
        m.d.comb += [
            won.eq(self.granting & equal_to(self.winners, self.number)),
            self.turn.probe.eq(asking[2] & from_queue),
            self.turn.queue.port.eq(self.output),
            self.turn.queue.kind.eq(kind),
            self.turn.served.eq(flop(m, won, "served")),
            self.turn.start.eq(flop(m, won.any() & from_queue, "start")),
            self.turn.resting.eq(flop(m, idle & ~insisting, "resting")),
        ]
        if casts:
            starting = Cat(won.any() & (source == shape.kinds + index) for index in range(shape.casts))
            m.d.comb += self.turn.start_cast.eq(flop(m, starting, "start_cast"))
        finished = flop(m, self.done, "finished")
        m.d.sync += idle.eq((idle & ~launch) | lost_bus | (asking[2] & ~won.any()) | finished)
        m.d.comb += [
            patience.started.eq(self.turn.start | self.turn.start_cast.any()),
            patience.started_source.eq(source),
            patience.started_ports.eq(self.turn.served),
        ]
        return m
