"""The scheduler of one input of a tiled crossbar, and its view of the outputs."""

from functools import reduce
from operator import or_
from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from ...common.assertions import invariant
from ...common.bitsets import RoundRobin, after, first_in_turn, gate, highest, index_of, one_hot, part_of
from ...common.pipeline import delay, flop
from ..interface import Geometry, multicast_offers
from ..starvation_guard import STARVATION_LIMIT, StarvationGuard
from .layouts import SETTLE_CYCLES, status_layout

_SETTLING = ("open", "eligible")
_REQUEST_TO_PROBE = 3


def _status_sets(geometry: Geometry, *, settled: bool) -> dict[str, data.ArrayLayout]:
    sets = {
        name: data.ArrayLayout(geometry.config.ports, bits)
        for name, bits in status_layout(geometry).members.items()
    }
    return sets | {f"settled_{name}": sets[name] for name in _SETTLING if settled}


class StatusRepeater(wiring.Component):
    """Registers the status of all outputs for the schedulers of one row.

    Members
    -------
    i
        For each bit of an output's status, the outputs that have it set.
    o
        The same a cycle later. The `settled` sets hold the outputs that also had the bit two cycles before.
    """

    def __init__(self, geometry: Geometry) -> None:
        def sets(settled: bool) -> wiring.Signature:
            layouts = _status_sets(geometry, settled=settled)
            return wiring.Signature({name: Out(layout) for name, layout in layouts.items()})

        super().__init__({"i": In(sets(False)), "o": Out(sets(True))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        for name in self.i.signature.members:
            arriving, shown = getattr(self.i, name).as_value(), getattr(self.o, name).as_value()
            m.d.sync += shown.eq(arriving)
            if name in _SETTLING:
                earlier = delay(m, shown, SETTLE_CYCLES - 1, f"earlier_{name}")
                m.d.sync += getattr(self.o, f"settled_{name}").eq(arriving & earlier)
        return m


class TiledScheduler(wiring.Component):
    """Asks for one open output at a time, or for all that are open to a multicast frame.

    It asks in the highest traffic class that can go, and may hold out for a higher one (rule X7). The cycles
    are those of `layouts`. After a request has lost, the next can follow five cycles later. A *source* is a
    CoS, or `cos_count` plus a multicast source's number.

    Members
    -------
    place
        This input's place in its row.
    waiting, done, turn, multicast<i>
        As in `Source`.
    open, eligible, blocked, settled_open, settled_eligible
        The outputs' status, from the row's `StatusRepeater`.
    tclass
        The traffic class of a request in the next cycle, one-hot.
    request
        A pulse for each output that this input asks for.
    won
        A pulse for each output that has granted it.
    won_columns
        The columns that hold one of `won`.
    """

    def __init__(self, geometry: Geometry, starvation_limit: int = STARVATION_LIMIT) -> None:
        self.geometry, self.starvation_limit = geometry, starvation_limit
        config = geometry.config
        self._spans = config.port_spans
        self._choice = data.StructLayout(
            {
                "source": range(geometry.cos_count + geometry.multicast_sources),
                "column": range(len(self._spans)),
                "vc": range(geometry.vcs),
                "tclass": range(geometry.classes),
                "urgent": 1,
                "valid": 1,
            }
        )
        super().__init__(
            {
                "place": In(range(len(self._spans[0]))),
                "waiting": In(geometry.waiting),
                "done": In(1),
                "turn": Out(geometry.turn),
                **{f"multicast{i}": In(geometry.multicast) for i in range(geometry.multicast_sources)},
                **{name: In(layout) for name, layout in _status_sets(geometry, settled=True).items()},
                "tclass": Out(geometry.classes),
                "request": Out(config.ports),
                "won": In(config.ports),
                "won_columns": In(len(self._spans)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, turn, size = self.geometry, self.turn, len(self._spans[0])
        m.submodules.guard = guard = StarvationGuard(shape, self.starvation_limit)
        request, choice = Signal(self._choice, name="asked"), Signal(self._choice)
        m.d.comb += [
            guard.waiting.eq(self.waiting),
            guard.multicasts.eq(Cat(multicast_offers(self))),
            guard.eligible.eq(self.eligible),
            guard.blocked.eq(self.blocked),
            guard.started.eq(turn.start | turn.start_multicast.any()),
            guard.started_source.eq(request.source),
            guard.started_ports.eq(turn.served),
        ]
        asking = Signal(_REQUEST_TO_PROBE + 1)  # one bit for each of cycles 3 to 6
        lost_classes = Signal(shape.classes)
        from_queue = request.source < shape.cos_count
        in_turn = asking[0] & ~request.urgent

        # Cycle 1: pick a class, one of its VCs or multicast sources, and a column.
        movable, noted_vcs, noted_classes, awaited = self._note(m)
        moving_classes = self._classes_of([columns.any() for columns in movable], noted_classes)
        tclass = Signal(range(shape.classes))
        m.d.comb += tclass.eq(highest(moving_classes | (awaited & ~lost_classes)))
        of_class = [Array(movable[vc : shape.cos_count : shape.vcs])[tclass] for vc in range(shape.vcs)]
        of_class += [gate(of == tclass, movable[shape.cos_count + i]) for i, of in enumerate(noted_classes)]
        ready = Cat(columns.any() for columns in of_class)
        next_source = RoundRobin(m, ready, "source")
        # Each source picks its column while the source is picked: one after the other takes too long.
        later_columns = Signal(len(self._spans))
        next_columns = Array(index_of(first_in_turn(each.as_unsigned(), later_columns)) for each in of_class)
        vc_bits = len(choice.vc)
        next_source.served(
            Mux(from_queue, request.vc, request.source - shape.cos_count + shape.vcs)[
                : ceil_log2(len(ready))
            ],
            in_turn,
        )
        with m.If(in_turn & from_queue):
            m.d.sync += later_columns.eq(after(request.column, len(self._spans)))
        starved_outputs = flop(m, guard.frame.ports, "starved_outputs")
        m.d.sync += [choice.valid.eq(guard.urgent | ready.any()), choice.urgent.eq(guard.urgent)]
        with m.If(guard.urgent):
            m.d.sync += [choice.source.eq(guard.source), choice.column.eq(guard.column)]
            m.d.sync += [choice.vc.eq(guard.frame.vc), choice.tclass.eq(guard.frame.tclass)]
        with m.Elif(ready.any()):
            sources = [Cat(Const(vc, vc_bits), tclass) for vc in range(shape.vcs)]
            sources += [shape.cos_count + index for index in range(shape.multicast_sources)]
            m.d.sync += [
                choice.source.eq(Array(sources)[next_source.choice]),
                choice.vc.eq(Array([*range(shape.vcs), *noted_vcs])[next_source.choice]),
                choice.column.eq(next_columns[next_source.choice]),
                choice.tclass.eq(tclass),
            ]
        m.d.comb += self.tclass.eq(one_hot(choice.tclass, shape.classes))

        # Cycle 2: ask. Each column has its own turn among outputs, which starts at output 0.
        idle, picked = Signal(init=1), Signal(size)
        last_outputs = Array(
            Signal(range(size), init=size - 1, name=f"last_output{column}")
            for column in range(len(self._spans))
        )
        m.d.sync += asking.eq(asking << 1)
        with m.If(asking[0]):
            m.d.sync += [self.request.eq(0), turn.queue.port.eq(Cat(index_of(picked), request.column))]
            with m.If(from_queue & ~request.urgent):
                m.d.sync += last_outputs[request.column].eq(index_of(picked))
        with m.If(idle & choice.valid):
            candidates, multicast_outputs = self._candidates(choice, starved_outputs)
            with m.If(candidates.any()):
                one = first_in_turn(candidates, after(last_outputs[choice.column].as_unsigned(), size))
                m.d.sync += [idle.eq(0), asking[0].eq(1), request.eq(choice), picked.eq(one)]
                with m.If(choice.urgent | (choice.source < shape.cos_count)):
                    m.d.sync += self.request.eq(
                        Cat(gate(choice.column == column, one) for column in range(len(self._spans)))
                    )
                with m.Else():
                    m.d.sync += self.request.eq(multicast_outputs)

        # Cycle 6: see which outputs chose this input.
        winning = self.won_columns.any()
        m.d.comb += [turn.probe.eq(asking[-1] & from_queue), turn.queue.cos.eq(request.source)]
        m.d.sync += [
            turn.start.eq(winning & from_queue),
            turn.start_multicast.eq(
                Cat(winning & (request.source == shape.cos_count + i) for i in range(shape.multicast_sources))
            ),
            turn.idle.eq(idle & ~choice.urgent & ~awaited.any()),
        ]
        with m.If(asking[-1]):
            lost = lost_classes | one_hot(request.tclass, shape.classes)
            m.d.sync += [turn.served.eq(self.won), lost_classes.eq(gate(~winning, lost)), idle.eq(~winning)]
            with m.If(~winning & from_queue & ~request.urgent):
                # Inputs with the same queues would otherwise all meet again at the next output.
                m.d.sync += last_outputs[request.column].eq(turn.queue.port[: len(self.place)] + self.place)
        with m.If(self.done):
            m.d.sync += idle.eq(1)

        with m.If(winning):
            invariant(m, asking[-1], "an input wins only when it has asked: columns {:#x}", self.won_columns)
            only_its_own = self.won == one_hot(turn.queue.port, shape.config.ports)
            invariant(m, ~from_queue | only_its_own, "a unicast wins only its own output: {:#x}", self.won)
        invariant(m, ~self.done | ~(idle | asking.any()), "a source is done only while it sends")
        return m

    def _note(self, m: Module) -> tuple[list[Any], list[Any], list[Any], Any]:
        """Cycle 0. A cycle later this gives the columns in which each source could go, the VC and the class
        of each multicast source, and the classes above 0 with a frame that is worth waiting for.
        """
        shape, offers = self.geometry, multicast_offers(self)
        frames = [(self.waiting[cos], cos % shape.vcs, cos // shape.vcs) for cos in range(shape.cos_count)]
        frames += [(offer.ports, offer.vc, offer.tclass) for offer in offers]

        def columns(outputs: Any, name: str) -> Any:
            return flop(m, Cat(outputs[span.start : span.stop].any() for span in self._spans), name)

        movable, awaited = [], []
        for source, (outputs, vc, tclass) in enumerate(frames):
            allowed = outputs & self.eligible[tclass]
            movable.append(columns(allowed & self.open[vc], f"movable{source}"))
            holds_out = shape.classes > 1 and source >= shape.vcs
            awaited.append(columns(allowed & ~self.blocked[vc], f"awaited{source}").any() if holds_out else 0)
        vcs = [flop(m, offer.vc, f"noted_vc{index}") for index, offer in enumerate(offers)]
        classes = [flop(m, offer.tclass, f"noted_class{index}") for index, offer in enumerate(offers)]
        return movable, vcs, classes, Cat(Const(0, 1), self._classes_of(awaited, classes)[1:])

    def _classes_of(self, flags: list[Any], multicast_classes: list[Any]) -> Any:
        """The classes of the sources whose flag is set."""
        shape = self.geometry
        queues = Cat(Cat(flags[low : low + shape.vcs]).any() for low in range(0, shape.cos_count, shape.vcs))
        multicasts = zip(flags[shape.cos_count :], multicast_classes, strict=True)
        return reduce(or_, (gate(flag, one_hot(of, shape.classes)) for flag, of in multicasts), queues)

    def _candidates(self, choice: Any, starved_outputs: Any) -> tuple[Any, Any]:
        """The outputs that the chosen source can ask for now: in the chosen column, and as a multicast."""
        shape, offers, size = self.geometry, multicast_offers(self), len(self._spans[0])

        def in_column(sets: Any, index: Any) -> Any:
            return Array(part_of(outputs, choice.column, size) for outputs in sets)[index].as_unsigned()

        # A multicast source may have moved on to a frame of another VC or class since cycle 0.
        unchanged = [(offer.vc == choice.vc) & (offer.tclass == choice.tclass) for offer in offers]
        wanted = in_column([*self.waiting, *(offer.ports for offer in offers)], choice.source)
        wanted = gate(Array([1] * shape.cos_count + unchanged)[choice.source], wanted)
        at_once = in_column(self.open, choice.vc) & in_column(self.eligible, choice.tclass) & starved_outputs
        settled = in_column(self.settled_open, choice.vc) & in_column(self.settled_eligible, choice.tclass)
        offered = reduce(
            or_,
            (gate(choice.source == shape.cos_count + i, offer.ports) for i, offer in enumerate(offers)),
            0,
        )
        everywhere = offered & self.settled_open[choice.vc] & self.settled_eligible[choice.tclass]
        return wanted & Mux(choice.urgent, at_once, settled), everywhere
