"""The arbiters of a crossbar: one for each output, and one for the multicast bus."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from ..common.assertions import invariant
from ..common.beats import check_stream
from ..common.bitsets import RoundRobin, equal_to, gate, one_hot
from ..common.pipeline import flop, latch_on
from .interface import GRANT_TO_DATA, Geometry


class Arbiter(wiring.Component):
    """Grants one output to one input at a time, and registers that input's beats.

    Urgent requests go first. The traffic classes take turns, and so do the inputs within each (rule X2).

    Members
    -------
    number
        This output's number.
    room
        The VCs on which the output's sink takes a largest frame.
    requesting
        The inputs that ask for one output.
    urgent
        The inputs whose request is for a starved queue.
    outputs
        The output that each input asks for, as one set of inputs for each bit of its number.
    classes
        For each traffic class, the inputs that ask in it. They hold it until the cycle after their request.
    open
        The VCs with room, while the output is free.
    free
        No input holds the output.
    grant
        A pulse: `winner` has just won the output.
    winner
        The input that holds the output.
    done
        The `done` of input `winner`.
    select
        The input whose beats are due. It follows `winner` by the cycles from a grant to its data.
    offered
        The flit of input `select`.
    flit
        The flit that leaves.
    origin
        The input that `flit` comes from.
    bus_taken, bus_owner
        Whether an input has the multicast bus, and which.
    bus_wants
        The bus's owner asks for this output.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        ports = geometry.config.ports
        members = {
            "number": In(range(ports)),
            "room": In(geometry.vcs),
            "requesting": In(ports),
            "urgent": In(ports),
            "outputs": In(data.ArrayLayout(ports, ceil_log2(ports))),
            "open": Out(geometry.vcs),
            "free": Out(1, init=1),
            "grant": Out(1),
            "winner": Out(range(ports)),
            "done": In(1),
            "select": Out(range(ports)),
            "offered": In(geometry.flit),
            "flit": Out(geometry.flit),
            "origin": Out(range(ports)),
        }
        if geometry.classes > 1:
            members["classes"] = In(data.ArrayLayout(ports, geometry.classes))
        if geometry.multicast_sources:
            members |= {"bus_taken": In(1), "bus_owner": In(range(ports)), "bus_wants": In(1)}
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        ports = self.geometry.config.ports

        # Cycle 2: the inputs that ask for this output.
        named = Signal(ports)
        m.d.comb += named.eq(self.requesting & equal_to(self.outputs, self.number))
        everyone = named
        if self.geometry.multicast_sources:
            everyone = named | gate(self.bus_taken & self.bus_wants, one_hot(self.bus_owner, ports))
        pressing = named & self.urgent
        asking = flop(m, Mux(pressing.any(), pressing, everyone), "asking")

        # Cycle 3: the winner.
        if self.geometry.classes > 1:
            next_input, winner_class = self._by_class(m, everyone, pressing, asking)
        else:
            next_input, winner_class = RoundRobin(m, asking, "input"), 0
        free = Mux(self.free, ~asking.any(), self.done)
        m.d.sync += [
            self.free.eq(free),
            self.open.eq(gate(free, self.room)),
            self.grant.eq(self.free & ~free),
        ]
        with m.If(self.free):
            m.d.sync += self.winner.eq(next_input.choice)
        next_input.served(self.winner, self.grant, winner_class)
        asked = flop(m, asking, "asked").bit_select(self.winner, 1)
        with m.If(self.grant):
            invariant(m, asked, "an output is granted only to an input that asked: {}", self.winner)

        # Cycles 8 and 9: its beats. The input may serve another output right after the last one.
        coming, listening = Signal(GRANT_TO_DATA - 1), Signal()
        m.d.sync += coming.eq(Cat(self.grant, coming))
        with m.If(coming[-1]):
            m.d.sync += [self.select.eq(self.winner), listening.eq(1)]
        with m.Elif(listening & self.offered.beat.last):
            m.d.sync += listening.eq(0)
        m.d.comb += [
            self.flit.eq(latch_on(m, listening, self.offered, "passing")),
            self.flit.beat.valid.eq(flop(m, listening, "valid")),
        ]
        m.d.sync += self.origin.eq(self.select)
        with m.If(listening):
            invariant(m, self.offered.beat.valid, "input {} sends when its beats are due", self.select)
            invariant(m, ~coming[-1] | self.offered.beat.last, "a frame has ended when the next is due")
        check_stream(m, self.flit.beat, "flit")
        return m

    def _by_class(self, m: Module, everyone: Any, pressing: Any, asking: Any) -> tuple[RoundRobin, Any]:
        """Pick a class in cycle 2, and one of its inputs in cycle 3. Also returns the class of `winner`."""
        of_everyone, of_pressing = (
            Cat((inputs & members).any() for members in self.classes) for inputs in (everyone, pressing)
        )
        asking_classes, rivals = Signal(self.geometry.classes), Signal.like(asking)
        m.d.comb += asking_classes.eq(Mux(pressing.any(), of_pressing, of_everyone))
        next_class = RoundRobin(m, asking_classes, "class")
        tclass = flop(m, next_class.choice, "tclass")
        winner_class = flop(m, tclass, "winner_class")
        next_class.served(winner_class, self.grant)
        m.d.comb += rivals.eq(asking & Array(self.classes)[tclass])
        return RoundRobin(m, rivals, "input", self.geometry.classes, tclass), winner_class


class BusArbiter(wiring.Component):
    """Gives the multicast bus to one input in each cycle, round robin. On it an input asks for many outputs.

    Members
    -------
    wanting
        The inputs that ask for the bus.
    taken, owner
        Whether an input has the bus in this cycle, and which.
    """

    def __init__(self, ports: int) -> None:
        super().__init__({"wanting": In(ports), "taken": Out(1), "owner": Out(range(ports))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        next_input = RoundRobin(m, self.wanting, "input")
        m.d.sync += [self.taken.eq(self.wanting.any()), self.owner.eq(next_input.choice)]
        next_input.served(self.owner, self.taken)
        return m
