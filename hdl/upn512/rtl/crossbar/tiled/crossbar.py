"""A tiled crossbar: rows of schedulers, and columns of tiles and arbiters."""

from collections.abc import Callable
from functools import cache
from typing import Any

from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import PATHS

from ...common.reset import add_reset_stage
from ...common.structure import (
    Bits,
    BlockType,
    Bus,
    Constant,
    Instance,
    Lookup,
    Net,
    Structure,
    Table,
    planes,
)
from ..interface import Geometry, PathSink, Source
from ..pins import Pins, pin_name
from ..starvation_guard import STARVATION_LIMIT
from .arbiter import TiledArbiter
from .layouts import nomination_layout, status_layout, word_layout
from .scheduler import StatusRepeater, TiledScheduler
from .tile import Tile


def _joined(name: str, parts: Any) -> Bus:
    return Bus(name, tuple(parts))


def _status(geometry: Geometry, outputs: int, flow: Callable[[Any], Any]) -> dict[str, Any]:
    """For each bit of an output's status, a set of `outputs`."""
    fields = status_layout(geometry).members
    return {name: flow(data.ArrayLayout(outputs, bits)) for name, bits in fields.items()}


class Row(Structure):
    """The schedulers of one row's inputs.

    Members
    -------
    in<i>
        The row's input i, without its beats.
    open, eligible, blocked
        The status of all outputs.
    tclasses, requests<i>, won<i>, winning<i>
        As at a `Tile`, for the one in column i.
    """

    def __init__(self, geometry: Geometry, inputs: int, starvation_limit: int) -> None:
        config, source = geometry.config, Source(geometry).members
        sides = {name: member for name, member in source.items() if name not in ("flit", "more")}
        members = {f"in{place}": In(wiring.Signature(sides)) for place in range(inputs)}
        members |= _status(geometry, config.ports, In)
        members["tclasses"] = Out(data.ArrayLayout(geometry.classes, inputs))
        for column, span in enumerate(config.port_spans):
            sets = data.ArrayLayout(len(span), inputs)
            members |= {
                f"requests{column}": Out(sets),
                f"won{column}": In(sets),
                f"winning{column}": In(inputs),
            }
        super().__init__(members)

        repeater = self.add(
            "repeater", BlockType(f"{geometry.role}_repeater", lambda: StatusRepeater(geometry))
        )
        scheduler_type = BlockType(
            f"{geometry.role}_scheduler", lambda: TiledScheduler(geometry, starvation_limit)
        )
        schedulers = self.add_each("scheduler", scheduler_type, inputs)
        add_reset_stage(
            self, "row_reset", [add_reset_stage(self, "scheduler_reset", [repeater, *schedulers])]
        )
        for name in status_layout(geometry).members:
            repeater[f"i_{name}"] = self.input(name)
        spans = list(enumerate(config.port_spans))
        for place, scheduler in enumerate(schedulers):
            scheduler["place"] = Constant(place, scheduler_type.inputs["place"])
            for name in repeater.block_type.outputs:
                scheduler[name.removeprefix("o_")] = repeater[name]
            for name in sides.keys() - {"turn"}:
                scheduler[name] = self.input(f"in{place}_{name}")
            self.outputs[f"in{place}_turn"] = scheduler["turn"]
            scheduler["won"] = _joined(
                f"won_by{place}",
                (Bits(self.input(f"won{column}"), place * len(span), len(span)) for column, span in spans),
            )
            scheduler["won_columns"] = _joined(
                f"columns_won_by{place}",
                (Bits(self.input(f"winning{column}"), place, 1) for column, _ in spans),
            )
        self.outputs["tclasses"] = _joined("all_tclasses", (block["tclass"] for block in schedulers))
        for column, span in spans:
            self.outputs[f"requests{column}"] = _joined(
                f"for_column{column}", (Bits(block["request"], span.start, len(span)) for block in schedulers)
            )


class Column(Structure):
    """The tiles that lead to one column's outputs, and those outputs' arbiters.

    Members
    -------
    out<i>
        The column's output i.
    open, eligible, blocked
        The status of these outputs.
    word<i>
        The beats of the crossbar's input i.
    tclasses<i>, dones<i>, requests<i>, won<i>, winning<i>
        As at a `Tile`, for the one in row i.
    """

    def __init__(self, geometry: Geometry, outputs: int) -> None:
        config, role = geometry.config, geometry.role
        members = {f"out{place}": In(PathSink(geometry)) for place in range(outputs)}
        members |= _status(geometry, outputs, Out)
        members |= {f"word{port}": In(word_layout(geometry)) for port in range(config.ports)}
        for row, span in enumerate(config.port_spans):
            sets = data.ArrayLayout(outputs, len(span))
            members |= {
                f"tclasses{row}": In(data.ArrayLayout(geometry.classes, len(span))),
                f"dones{row}": In(len(span)),
                f"requests{row}": In(sets),
                f"won{row}": Out(sets),
                f"winning{row}": Out(len(span)),
            }
        super().__init__(members)

        @cache
        def tile_type(inputs: int) -> BlockType:
            return BlockType(f"{role}_tile", lambda: Tile(geometry, inputs, outputs))

        tiles = [self.add(f"tile{row}", tile_type(len(span))) for row, span in enumerate(config.port_spans)]
        arbiters = self.add_each(
            "arbiter", BlockType(f"{role}_arbiter", lambda: TiledArbiter(geometry)), outputs
        )
        add_reset_stage(self, "column_reset", [add_reset_stage(self, "arbiter_reset", arbiters), *tiles])

        grants = _joined("grants", (arbiter["grant"] for arbiter in arbiters))
        for row, (span, tile) in enumerate(zip(config.port_spans, tiles, strict=True)):
            for name in ("tclasses", "dones", "requests"):
                tile[name] = self.input(f"{name}{row}")
            for place, port in enumerate(span):
                tile[f"word{place}"] = self.input(f"word{port}")
            tile["grants"] = grants
            tile["granted"] = planes(f"granted{row}", [arbiter["granted"] for arbiter in arbiters], row, 1)
            self.outputs |= {f"{name}{row}": tile[name] for name in ("won", "winning")}

        nominated = nomination_layout(geometry).size
        for place, arbiter in enumerate(arbiters):
            arbiter["room"] = self.input(f"out{place}_room")
            nominations, dones = ([tile[name] for tile in tiles] for name in ("nominations", "done"))
            arbiter["nominations"] = planes(f"nominations{place}", nominations, place * nominated, nominated)
            arbiter["dones"] = planes(f"path_dones{place}", dones, place * PATHS, PATHS)
            self.outputs[f"out{place}_free"] = arbiter["free"]
            for path in range(PATHS):
                index = PATHS * place + path
                carried = Table(f"carried{index}", tuple(tile[f"carried{index}"] for tile in tiles))
                arbiter[f"offered{path}"] = Lookup(carried, arbiter[f"select{path}"])
                self.outputs[f"out{place}_path{path}"] = arbiter[f"path{path}"]
        statuses = [arbiter["status"] for arbiter in arbiters]
        for name, field in status_layout(geometry):
            self.outputs[name] = planes(f"all_{name}", statuses, field.offset, field.width)


class TiledCrossbar(Structure):
    """Matches inputs to outputs and carries their frames, with the timing of `layouts`. It stores none.

    No cycle selects among, or fans out to, more than `tile_ports` ports or 32 tiles. Each output takes two
    inputs at a time, so an input seldom has to wait for another. Its sink must queue what arrives.

    Members
    -------
    in<i>
        Input i.
    out<i>
        Output i.
    """

    def __init__(
        self, config: SwitchConfig, *, forwarding: bool = True, starvation_limit: int = STARVATION_LIMIT
    ) -> None:
        self.geometry = shape = Geometry(config, forwarding)
        ports, spans = range(config.ports), config.port_spans
        source, sink = In(Pins(Source(shape))), In(Pins(PathSink(shape)))
        super().__init__({f"in{port}": source for port in ports} | {f"out{port}": sink for port in ports})

        @cache
        def types(size: int) -> tuple[BlockType, BlockType]:
            return (
                BlockType(f"{shape.role}_row", lambda: Row(shape, size, starvation_limit)),
                BlockType(f"{shape.role}_column", lambda: Column(shape, size)),
            )

        rows = [self.add(f"row{index}", types(len(span))[0]) for index, span in enumerate(spans)]
        columns = [self.add(f"column{index}", types(len(span))[1]) for index, span in enumerate(spans)]
        add_reset_stage(self, "rows_reset", rows)
        add_reset_stage(self, "columns_reset", columns)
        for span, row, column in zip(spans, rows, columns, strict=True):
            self._expose(row, "in", span)
            self._expose(column, "out", span)

        for name, bits in status_layout(shape).members.items():
            parts = (
                Bits(column[name], bit * len(span), len(span))
                for bit in range(bits)
                for span, column in zip(spans, columns, strict=True)
            )
            status = _joined(name, parts)
            for row in rows:
                row[name] = status
        for port in ports:
            word: Net = self.input(f"in{port}_{pin_name('flit')}")
            if shape.runs:
                word = Bus(f"word{port}", (word, self.input(f"in{port}_more")))
            for column in columns:
                column[f"word{port}"] = word
        for across, (span, row) in enumerate(zip(spans, rows, strict=True)):
            dones = _joined(f"dones{across}", (self.input(f"in{port}_done") for port in span))
            for down, column in enumerate(columns):
                column[f"tclasses{across}"], column[f"dones{across}"] = row["tclasses"], dones
                column[f"requests{across}"] = row[f"requests{down}"]
                for name in ("won", "winning"):
                    row[f"{name}{down}"] = column[f"{name}{across}"]

    def _expose(self, block: Instance, side: str, span: range) -> None:
        """Join a row's or a column's `<side><place>_*` to the crossbar's pins for the ports of `span`."""
        for name in (*block.block_type.inputs, *block.block_type.outputs):
            place, _, signal = name.removeprefix(side).partition("_")
            if name.startswith(side) and place.isdigit():
                pin = f"{side}{span[int(place)]}_{pin_name(signal)}"
                if name in block.block_type.inputs:
                    block[name] = self.input(pin)
                else:
                    self.outputs[pin] = block[name]
