"""A tile: where one row of inputs meets one column of outputs."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from upn512.protocol.config import PATHS

from ...common.bitsets import after, equal_to, first_in_turn, gate, index_of
from ...common.pipeline import latch_on
from ...common.reset import add_reset_stage
from ...common.structure import Bits, BlockType, Bus, Constant, Lookup, Structure, Table, planes
from ..interface import Geometry
from .contest import Turns, follow, several
from .layouts import GRANT_TO_ROW, grant_layout, nomination_layout, word_layout


def carried_layout(geometry: Geometry) -> data.StructLayout:
    """A word on its way down a column, with its input's place in the row."""
    size = len(geometry.config.port_spans[0])
    return data.StructLayout({"word": word_layout(geometry), "place": range(size)})


class TileInput(wiring.Component):
    """Registers what one input puts on its row, and tells it what it has won in this tile.

    Members
    -------
    place
        The input's place in the row.
    i_word, i_done, i_tclass
        The input's beats, its `done`, and the class of its next request.
    word, done, tclass
        The same, a cycle later.
    granted
        The outputs that grant their nominee from this row.
    nominees
        Each output's nominee, as one set of outputs for each bit of its place.
    won, winning
        The outputs that have granted this input, and whether there is any.
    """

    def __init__(self, geometry: Geometry, inputs: int, outputs: int) -> None:
        passing = {"word": word_layout(geometry), "done": 1, "tclass": geometry.classes}
        super().__init__(
            {
                "place": In(range(inputs)),
                **{f"i_{name}": In(shape) for name, shape in passing.items()},
                **{name: Out(shape) for name, shape in passing.items()},
                "granted": In(outputs),
                "nominees": In(data.ArrayLayout(outputs, ceil_log2(inputs))),
                "won": Out(outputs),
                "winning": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        word = Signal(self.word.shape(), name="passing", reset_less=True)
        with m.If(self.i_word.flit.beat.valid):
            m.d.sync += word.eq(self.i_word)
        with m.Else():
            m.d.sync += word.flit.beat.valid.eq(0)
        m.d.comb += self.word.eq(word)
        m.d.sync += [self.done.eq(self.i_done), self.tclass.eq(self.i_tclass)]
        m.d.sync += [self.won.eq(0), self.winning.eq(0)]
        with m.If(self.granted.any()):
            won = self.granted & equal_to(self.nominees, self.place) if len(self.place) else self.granted
            m.d.sync += [self.won.eq(won), self.winning.eq(won.any())]
        return m


class TileOutput(wiring.Component):
    """Nominates one of the row's requests for one output, and passes a winner's beats down the column.

    Members
    -------
    asking
        The inputs that ask for this output.
    classes
        For each traffic class, the inputs whose request would be in it.
    nomination
        The best of those requests, a cycle later.
    nominee
        Its input, a cycle later still.
    grant, granted
        The output's grant, and whether it goes to `nominee`.
    dones
        The `done` of each input.
    done
        For each path, the `done` of the input of this row that holds it.
    select<i>, offered<i>
        The input whose beats are due on path i, and its word.
    carried<i>
        That word, a cycle later. It is held while the path belongs to another row.
    """

    def __init__(self, geometry: Geometry, inputs: int) -> None:
        self.geometry, self.inputs = geometry, inputs
        members = {
            "asking": In(inputs),
            "classes": In(data.ArrayLayout(inputs, geometry.classes)),
            "nomination": Out(nomination_layout(geometry)),
            "nominee": Out(range(inputs)),
            "grant": In(grant_layout(geometry)),
            "granted": In(1),
            "dones": In(inputs),
            "done": Out(PATHS),
        }
        for path in range(PATHS):
            members[f"select{path}"] = Out(range(inputs))
            members[f"offered{path}"] = In(word_layout(geometry))
            members[f"carried{path}"] = Out(carried_layout(geometry))
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        turns, best = Turns(m, self.geometry.classes, self.inputs), Signal(self.inputs)
        m.d.sync += self.nomination.eq(0)
        with m.If(self.asking.any()):
            tclass, rivals, later = turns.next_class([self.asking & inputs for inputs in self.classes])
            m.d.sync += [
                best.eq(first_in_turn(rivals, later)),
                self.nomination.tclass.eq(tclass),
                self.nomination.ahead.eq((rivals & later).any()),
                self.nomination.contested.eq(several(self.asking)),
            ]
        with m.If(self.nomination.tclass.any()):
            m.d.sync += self.nominee.eq(index_of(best))
        turns.served(self.grant.tclass, gate(self.granted, after(self.nominee, self.inputs)))

        for path in range(PATHS):
            select, word = getattr(self, f"select{path}"), getattr(self, f"offered{path}")
            granted, held = self.granted & self.grant.path[path], Signal(name=f"held{path}")
            holder = latch_on(m, granted, self.nominee, f"holder{path}", reset=True)
            done = held & self.dones.bit_select(holder, 1)
            m.d.sync += [held.eq(granted | (held & ~done)), self.done[path].eq(done)]
            listening = follow(m, granted, holder, GRANT_TO_ROW, select, word, f"path{path}")
            carried = Signal(carried_layout(self.geometry), name=f"passing{path}", reset_less=True)
            with m.If(listening):
                m.d.sync += carried.eq(Cat(word, select))
            m.d.comb += getattr(self, f"carried{path}").eq(carried)
        return m


class Tile(Structure):
    """Joins the inputs of one row to the outputs of one column. Each of its outputs is a register.

    Members
    -------
    requests
        For each input, the outputs that it asks for.
    tclasses, dones, word<i>
        Each input's next class, its `done` and its beats.
    won, winning
        For each input, the outputs that have granted it, and whether there is any.
    nominations, done, carried<i>
        For each output: its nomination, the `done` of each path, and with i = 2 x output + path, the beats.
    grants, granted
        Each output's grant, and the outputs whose grant goes to this row.
    """

    def __init__(self, geometry: Geometry, inputs: int, outputs: int) -> None:
        nomination, grant = nomination_layout(geometry), grant_layout(geometry)
        super().__init__(
            {
                "requests": In(data.ArrayLayout(outputs, inputs)),
                "tclasses": In(data.ArrayLayout(geometry.classes, inputs)),
                "dones": In(inputs),
                **{f"word{place}": In(word_layout(geometry)) for place in range(inputs)},
                "won": Out(data.ArrayLayout(outputs, inputs)),
                "winning": Out(inputs),
                "nominations": Out(data.ArrayLayout(nomination, outputs)),
                "done": Out(data.ArrayLayout(PATHS, outputs)),
                **{f"carried{index}": Out(carried_layout(geometry)) for index in range(PATHS * outputs)},
                "grants": In(data.ArrayLayout(grant, outputs)),
                "granted": In(outputs),
            }
        )
        role = geometry.role
        entries = self.add_each(
            "input", BlockType(f"{role}_tile_input", lambda: TileInput(geometry, inputs, outputs)), inputs
        )
        exits = self.add_each(
            "output", BlockType(f"{role}_tile_output", lambda: TileOutput(geometry, inputs)), outputs
        )
        add_reset_stage(self, "entry_reset", entries)
        add_reset_stage(self, "exit_reset", exits)

        nominees = planes("nominees", [block["nominee"] for block in exits])
        for place, block in enumerate(entries):
            block["place"] = Constant(place, ceil_log2(inputs))
            block["i_word"] = self.input(f"word{place}")
            block["i_done"] = Bits(self.input("dones"), place, 1)
            block["i_tclass"] = Bits(self.input("tclasses"), place * geometry.classes, geometry.classes)
            block["granted"], block["nominees"] = self.input("granted"), nominees

        classes = planes("classes", [block["tclass"] for block in entries])
        dones = planes("row_dones", [block["done"] for block in entries])
        words = Table("words", tuple(block["word"] for block in entries))
        for place, block in enumerate(exits):
            bits = (Bits(self.input("requests"), source * outputs + place, 1) for source in range(inputs))
            block["asking"] = Bus(f"asking{place}", tuple(bits))
            block["classes"], block["dones"] = classes, dones
            block["grant"] = Bits(self.input("grants"), place * grant.size, grant.size)
            block["granted"] = Bits(self.input("granted"), place, 1)
            for path in range(PATHS):
                block[f"offered{path}"] = Lookup(words, block[f"select{path}"])
                self.outputs[f"carried{PATHS * place + path}"] = block[f"carried{path}"]

        for name, blocks, pin in (
            ("won", entries, "won"),
            ("winning", entries, "winning"),
            ("nominations", exits, "nomination"),
            ("done", exits, "done"),
        ):
            self.outputs[name] = Bus(f"all_{name}", tuple(block[pin] for block in blocks))
