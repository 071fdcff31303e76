"""The scheduler of one crossbar input."""

from functools import reduce
from operator import or_
from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from ..common.assertions import invariant
from ..common.bitsets import RoundRobin, equal_to, gate, highest, one_hot
from ..common.pipeline import flop, latch_on
from .interface import Geometry, multicast_offers
from .starvation_guard import STARVATION_LIMIT, StarvationGuard


class Scheduler(wiring.Component):
    """Asks for one free output at a time, or for several over the multicast bus.

    It asks in the highest traffic class that can go, and may hold out for a higher one (rule X7).
    The cycles are those of `interface`. After a request has lost, the next follows four cycles later.
    The outputs' signals arrive transposed, as one set of outputs for each bit, so no N x N matrix exists.

    Members
    -------
    number
        This input's number.
    waiting, done, turn, multicast<i>
        As in `Source`.
    open
        For each VC, the outputs that are free and have room.
    eligible
        For each traffic class, the outputs at which it may send.
    blocked
        For each VC, the outputs that have lacked room for too long to wait for.
    granting
        The outputs that make a grant in this cycle.
    winners
        The input that each output has granted, as one set of outputs for each bit of its number.
    request, output
        A pulse that asks for output `output`.
    tclass
        The traffic class of the request, one-hot.
    urgent
        The request is for a starved queue.
    wants_bus
        Asks for the multicast bus.
    bus_owner
        The input that has the multicast bus.
    bus_ports
        The outputs that this input asks for when it has the bus.
    """

    def __init__(self, geometry: Geometry, starvation_limit: int = STARVATION_LIMIT) -> None:
        self.geometry = geometry
        self.starvation_limit = starvation_limit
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
        if geometry.classes > 1:
            members["tclass"] = Out(geometry.classes)
        if geometry.multicast_sources:
            members |= {
                f"multicast{index}": In(geometry.multicast) for index in range(geometry.multicast_sources)
            }
            members |= {"wants_bus": Out(1), "bus_owner": In(range(ports)), "bus_ports": Out(ports)}
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, ports = self.geometry, self.geometry.config.ports
        multicasts = multicast_offers(self)
        m.submodules.guard = guard = StarvationGuard(shape, self.starvation_limit)
        m.d.comb += [
            guard.waiting.eq(self.waiting),
            guard.multicasts.eq(Cat(multicasts)),
            guard.eligible.eq(self.eligible),
            guard.blocked.eq(self.blocked),
        ]

        def could_go(frame: Any) -> Any:
            return (
                frame.ports & Array(self.open)[frame.vc[: shape.vcs - 1]] & Array(self.eligible)[frame.tclass]
            )

        # Cycle 0: note what could go.
        by_cos = [
            self.waiting[cos] & self.open[cos % shape.vcs] & self.eligible[cos // shape.vcs]
            for cos in range(shape.cos_count)
        ]
        movable = self._classes_of(by_cos, [could_go(multicast) for multicast in multicasts])
        awaited, lost_classes = self._awaited_classes(m), Signal(shape.classes)
        claiming = movable | (awaited & ~lost_classes)
        allowed = Signal(shape.classes)
        m.d.comb += allowed.eq(Cat(~claiming[index + 1 :].any() for index in range(shape.classes)))
        by_vc = [
            reduce(or_, (gate(ok, value) for ok, value in zip(allowed, by_cos[vc :: shape.vcs], strict=True)))
            for vc in range(shape.vcs)
        ]
        noted_class = flop(m, Mux(guard.urgent, guard.frame.tclass, highest(movable)), "noted_class")
        reachable = Signal(ports)
        m.d.comb += reachable.eq(Mux(guard.urgent, could_go(guard.frame), reduce(or_, by_vc)))
        outputs, any_output = flop(m, reachable, "outputs"), flop(m, reachable.any(), "any_output")
        was_urgent, urgent_source = (
            flop(m, guard.urgent, "was_urgent"),
            flop(m, guard.source, "urgent_source"),
        )
        multicast_outputs = [
            flop(m, could_go(multicast), f"multicast_outputs{index}")
            for index, multicast in enumerate(multicasts)
        ]
        ready = Cat(
            could_go(multicast).any() & allowed.bit_select(multicast.tclass, 1) & ~guard.urgent
            for multicast in multicasts
        )

        # Cycle 1: pick an output, or ask for the multicast bus. The two types of request take turns.
        idle, use_bus = Signal(init=1), Signal()
        asking = Signal(3)  # one bit for each of cycles 2, 3 and 4
        source = Signal(range(shape.cos_count + shape.multicast_sources))
        on_bus, launch, lost_bus = Signal(), Signal(), Signal()
        m.d.comb += launch.eq(idle & (any_output | use_bus))
        by_vc_at_launch = [latch_on(m, ~launch, value, f"vc_outputs{vc}") for vc, value in enumerate(by_vc)]
        tclass = latch_on(m, idle, noted_class, "request_class", reset=True)
        next_output = RoundRobin(m, outputs, "output")
        m.d.sync += [
            self.request.eq(launch & ~use_bus),
            asking.eq(Cat(launch, asking[0] & ~lost_bus, asking[1])),
        ]
        with m.If(idle):
            m.d.sync += [self.output.eq(next_output.choice), self.urgent.eq(was_urgent), on_bus.eq(use_bus)]
            m.d.sync += source.eq(urgent_source)
            if shape.classes > 1:
                m.d.sync += self.tclass.eq(one_hot(noted_class, shape.classes))
        next_output.served(self.output, self.request)
        if multicasts:
            ready_multicasts = flop(m, ready, "ready_multicasts")
            any_multicast = flop(m, ready.any(), "any_multicast")
            bus_first = Signal()
            next_multicast = RoundRobin(m, ready_multicasts, "multicast")
            m.d.comb += [
                use_bus.eq(any_multicast & (bus_first | ~any_output)),
                self.wants_bus.eq(idle & use_bus),
                lost_bus.eq(asking[0] & on_bus & (self.bus_owner != self.number)),
            ]
            with m.If(self.wants_bus):
                m.d.sync += self.bus_ports.eq(Array(multicast_outputs)[next_multicast.choice])
                m.d.sync += source.eq(shape.cos_count + next_multicast.choice)
            with m.If(asking[0]):
                m.d.sync += bus_first.eq(~on_bus)
            next_multicast.served(
                (source - shape.cos_count)[: ceil_log2(shape.multicast_sources)],
                self.turn.start_multicast.any(),
            )

        # Cycles 2 and 3, while the output decides: pick among the VCs that wait for it.
        ready_vcs = flop(m, Cat(value.bit_select(self.output, 1) for value in by_vc_at_launch), "ready_vcs")
        next_vc = RoundRobin(m, ready_vcs, "vc")
        with m.If(asking[1] & ~on_bus & ~self.urgent):
            m.d.sync += source.eq(Cat(next_vc.choice, tclass))
        cos = source[: ceil_log2(shape.cos_count)]
        next_vc.served(cos[: shape.vcs - 1], self.turn.start)

        # Cycle 4: see which outputs chose this input.
        won = Signal(ports)
        from_queue = source < shape.cos_count
        m.d.comb += [
            won.eq(self.granting & equal_to(self.winners, self.number)),
            self.turn.probe.eq(asking[2] & from_queue),
            self.turn.queue.port.eq(self.output),
            self.turn.queue.cos.eq(cos),
            self.turn.served.eq(flop(m, won, "served")),
            self.turn.start.eq(flop(m, won.any() & from_queue, "start")),
            self.turn.idle.eq(flop(m, idle & ~was_urgent & ~awaited.any(), "shown_idle")),
        ]
        if multicasts:
            starting = Cat(
                won.any() & (source == shape.cos_count + index) for index in range(shape.multicast_sources)
            )
            m.d.comb += self.turn.start_multicast.eq(flop(m, starting, "start_multicast"))
        if shape.classes > 1:
            with m.If(asking[2]):
                m.d.sync += lost_classes.eq(gate(~won.any(), lost_classes | self.tclass))
        finished = flop(m, self.done, "finished")
        m.d.sync += idle.eq((idle & ~launch) | lost_bus | (asking[2] & ~won.any()) | finished)
        m.d.comb += [
            guard.started.eq(self.turn.start | self.turn.start_multicast.any()),
            guard.started_source.eq(source),
            guard.started_ports.eq(self.turn.served),
        ]

        with m.If(won.any()):
            invariant(m, asking[2], "an input wins only when it has asked: outputs {:#x}", won)
        with m.If(self.turn.probe):
            waits = Array(self.waiting)[cos].bit_select(self.output, 1)
            if shape.config.ecc:
                waits |= ~self.waiting.as_value().any()  # a port that halts drops its queues
            invariant(m, waits, "a request is for a waiting frame: output {}, CoS {}", self.output, cos)
            others = won & ~one_hot(self.output, ports)
            invariant(m, ~others.any(), "a unicast wins only its own output: {:#x}", won)
        invariant(m, ~self.done | ~(idle | asking.any()), "a source is done only while it sends")
        return m

    def _classes_of(self, by_cos: list[Any], by_multicast: list[Any]) -> Any:
        """The classes with an output in one of these sets, given for each CoS and each multicast source."""
        shape = self.geometry
        classes = Cat(Cat(by_cos[low : low + shape.vcs]).any() for low in range(0, len(by_cos), shape.vcs))
        for multicast, outputs in zip(multicast_offers(self), by_multicast, strict=True):
            classes |= gate(outputs.any(), one_hot(multicast.tclass, shape.classes))
        return classes

    def _awaited_classes(self, m: Module) -> Any:
        """The classes above 0 that, a cycle ago, had a frame for an output that is worth waiting for."""
        shape = self.geometry
        if shape.classes == 1:
            return Const(0, 1)
        by_cos = [
            self.waiting[cos] & ~self.blocked[cos % shape.vcs] & self.eligible[cos // shape.vcs]
            for cos in range(shape.cos_count)
        ]
        by_multicast = [
            frame.ports & ~Array(self.blocked)[frame.vc] & Array(self.eligible)[frame.tclass]
            for frame in multicast_offers(self)
        ]
        return Cat(Const(0, 1), flop(m, self._classes_of(by_cos, by_multicast)[1:], "awaited"))
