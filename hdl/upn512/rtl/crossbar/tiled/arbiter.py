"""The arbiter of one output of a tiled crossbar."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.config import PATHS

from ...common.assertions import invariant
from ...common.bitsets import after, first_in_turn, gate, index_of
from ...common.pipeline import flop
from ..interface import Geometry
from .contest import Turns, follow, several
from .layouts import GRANT_TO_ROW, SETTLE_CYCLES, grant_layout, nomination_layout, status_layout
from .tile import carried_layout

_STALE_CYCLES = 3
"""For this long after an output closes, requests arrive from inputs that have not yet seen it."""
_ROUND_END_CYCLES = 2
"""A class that is alone is overdrawn for this long in each round (rule E2). Inputs need not see that."""


class TiledArbiter(wiring.Component):
    """Grants each of an output's two paths to one input at a time, and registers their beats.

    When a request has lost, the output closes briefly and refuses those on their way. All losers then ask
    again in one cycle, so an input that is out of step cannot take their turn (rule X11).

    Members
    -------
    room
        What the output's sink takes.
    status
        What the inputs see of that.
    free
        No input holds a path.
    nominations
        The tiles' nominations, as one set of rows for each bit.
    grant, granted
        A pulse with the class and the path of a grant, and one for the row that gets it.
    dones
        For each path, the rows whose holder of it is done.
    select<i>, offered<i>
        The row whose beats are due on path i, and what it carries.
    path<i>
        The beats that leave.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self.rows = rows = len(geometry.config.port_spans)
        members = {
            "room": In(geometry.room),
            "status": Out(status_layout(geometry)),
            "free": Out(1, init=1),
            "nominations": In(data.ArrayLayout(rows, nomination_layout(geometry).size)),
            "grant": Out(grant_layout(geometry)),
            "granted": Out(rows),
            "dones": In(data.ArrayLayout(rows, PATHS)),
        }
        for path in range(PATHS):
            members[f"select{path}"] = Out(range(rows))
            members[f"offered{path}"] = In(carried_layout(geometry))
            members[f"path{path}"] = Out(geometry.path)
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, rows = self.geometry, self.rows
        *by_class, ahead, contested = self.nominations
        asked = Cat(by_class).any()

        # Cycle 4: the winner.
        held, refusing = Signal(PATHS), Signal(_STALE_CYCLES)
        granting, losing = Signal(PATHS), Signal()
        nominating = Cat(Cat(of_class[row] for of_class in by_class).any() for row in range(rows))
        m.d.comb += [
            granting.eq(gate(asked & ~refusing.any(), first_in_turn(~held, 0))),
            losing.eq(asked & ~refusing.any() & (held.all() | contested.any() | several(nominating))),
        ]
        turns = Turns(m, shape.classes, rows)
        m.d.sync += [self.grant.eq(0), self.granted.eq(0), refusing.eq(Cat(losing, refusing))]
        with m.If(granting.any()):
            tclass, rivals, later = turns.next_class(by_class)
            staying = rivals & ahead
            m.d.sync += [self.grant.tclass.eq(tclass), self.grant.path.eq(granting)]
            m.d.sync += self.granted.eq(Mux(staying.any(), staying, first_in_turn(rivals, later)))
            invariant(m, ~several(staying), "one row holds a class's turn: {:#x}", staying)
        # The tiles learn of a grant a cycle late and nominate a cycle early. Both turns must move together.
        winner = Signal(range(rows))
        with m.If(self.granted.any()):
            m.d.sync += winner.eq(index_of(self.granted))
        turns.served(flop(m, self.grant.tclass, "served_class"), after(winner, rows))

        releasing = Cat(done.any() for done in self.dones)
        still_held = held & ~releasing | granting
        closing = losing | refusing[: SETTLE_CYCLES - 1].any()
        eligible = lately = self.room.classes
        for age in range(_ROUND_END_CYCLES):
            lately = flop(m, lately, f"eligible{age}")
            eligible |= lately
        m.d.sync += [
            held.eq(still_held),
            self.free.eq(~still_held.any()),
            self.status.open.eq(gate(~still_held.all() & ~closing, self.room.vcs)),
            self.status.eligible.eq(eligible),
            self.status.blocked.eq(self.room.blocked),
        ]
        invariant(m, ~(releasing & ~held).any(), "only a path that is held is released: {:#x}", releasing)

        # Cycles 12 and 13: the beats.
        for path in range(PATHS):
            select, carried, out = (getattr(self, f"{name}{path}") for name in ("select", "offered", "path"))
            holder = Signal(range(rows), name=f"holder{path}")
            with m.If(self.grant.path[path]):
                m.d.sync += holder.eq(index_of(self.granted))
            word, passing = carried.word, Signal(shape.path, name=f"passing{path}", reset_less=True)
            listening = follow(
                m, self.grant.path[path], holder, GRANT_TO_ROW + 1, select, word, f"path{path}"
            )
            with m.If(listening):
                m.d.sync += passing.eq(Cat(word, carried.place, select))
            valid = flop(m, listening & word.flit.beat.valid, f"valid{path}")
            m.d.comb += [out.eq(passing), out.flit.beat.valid.eq(valid)]
        return m
