"""A tiled switch as its parts and the wires between them, so that a simulator builds each kind of part once.

The parts are the ports, the rows and columns of both crossbars, and the register bus. Their outputs come from
registers, so they can be clocked in any order. A cache hit imports neither Amaranth nor the RTL.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from upn512.protocol import RunError, SwitchConfig
from upn512.tools import cached, source_digest

from .blocks import CachedVerilog, build_block, write_for_verilator

if TYPE_CHECKING:
    from .verilog import Design

_INDEX = "parts.json"


class Piece(NamedTuple):
    """`width` bits from bit `low` of a pin. With no `part` it is an input of the switch, or if `pin` is a
    number that constant.
    """

    part: int | None
    pin: str | int
    low: int
    width: int


class Kind(NamedTuple):
    """One kind of part: its Verilog, the width of each pin but the clock, and each RAM's width and words."""

    verilog: CachedVerilog
    pins: dict[str, int]
    rams: list[tuple[int, int]]


class Parts(NamedTuple):
    """`drivers` has each input of each part, and with no part each output of the switch, low bits first."""

    kinds: dict[str, Kind]
    parts: list[str]
    """The kind of each."""
    drivers: list[tuple[int | None, str, list[Piece]]]


def cached_parts(config: SwitchConfig) -> Parts:
    """The parts of a switch, converted only if its sources have changed."""
    key = [source_digest("protocol", "rtl", "export/verilog"), Path(__file__), config]
    folder = cached("parts", key, lambda folder: _write(config, folder))
    kinds, parts, drivers = json.loads((folder / _INDEX).read_text())
    return Parts(
        {kind: Kind(CachedVerilog(kind, folder / kind), *facts) for kind, facts in kinds.items()},
        parts,
        [(part, pin, [Piece(*piece) for piece in pieces]) for part, pin, pieces in drivers],
    )


def _write(config: SwitchConfig, folder: Path) -> None:
    from .verilog import convert

    switch = build_block("switch", config)
    design = convert(switch, "switch")
    wiring = _Wiring(design)
    widths = {"rst": 1} | {port.name: port.width for port in design.ports}
    outputs = wiring.open(switch, design.top, lambda pin: [Piece(None, pin, 0, widths[pin])])
    drivers = (
        *((part, pin, pieces()) for part, pin, pieces in wiring.inputs),
        *((None, pin, outputs(pin)) for pin in switch.outputs),
    )
    kinds = {}
    for kind in dict.fromkeys(wiring.parts):
        ports = design.modules[kind].ports
        if any(port.output and design.paths[kind].inputs_behind(port.name, 0, port.width) for port in ports):
            raise RunError(f"{kind} has a combinational path through it, so it cannot be simulated apart")
        write_for_verilator(alone := _below(design, kind), folder / kind)
        rams = [(ram.width, ram.depth * ram.copies) for ram in alone.rams()]
        kinds[kind] = {"rst": 1} | {port.name: port.width for port in ports}, rams
    (folder / _INDEX).write_text(json.dumps([kinds, wiring.parts, drivers]))


def _below(design: "Design", top: str) -> "Design":
    alone = replace(design, top=top)
    used = {design.ram, *+alone.copies()}
    return replace(alone, modules={name: module for name, module in design.modules.items() if name in used})


class _Wiring:
    """Opens the switch and its crossbars, which hold only instances and wires."""

    def __init__(self, design: "Design") -> None:
        self._design = design
        self.parts: list[str] = []
        self.inputs: list[tuple[int, str, Callable[[], list[Piece]]]] = []

    def open(
        self, structure: Any, module: str, outside: Callable[[str], list[Piece]]
    ) -> Callable[[str], list[Piece]]:
        """Add a structure's parts, given what drives each of its inputs. Returns the same for its outputs."""
        from upn512.rtl.common.structure import Bits, Bus, Constant, Pin

        inner: dict[str, int | Callable[[str], list[Piece]]] = {}

        def pieces(net: Any) -> list[Piece]:
            match net:
                case Pin(None, name):
                    return outside(name)
                case Pin(str(block), name, width):
                    source = inner[block]
                    return [Piece(source, name, 0, width)] if isinstance(source, int) else source(name)
                case Constant(value, width):
                    return [Piece(None, value, 0, width)]
                case Bits(source, low, width):
                    return list(_cut(pieces(source), low, width))
                case Bus(_, parts):
                    return [piece for part in parts if part.width for piece in pieces(part)]
            raise RunError(f"{module} holds logic of its own, so its parts cannot be simulated apart")

        def driver(block: Any, pin: str) -> list[Piece]:
            return pieces(block.reset or Pin(None, pin, 1) if pin == "rst" else block.inputs[pin])

        for block, (_, kind) in zip(structure.instances, self._design.modules[module].instances, strict=True):
            if module == self._design.top and self._design.modules[kind].structural:
                nested = block.block_type.build()
                nested._MustUse__silence = True  # looked at, never elaborated
                inner[block.name] = self.open(nested, kind, partial(driver, block))
                continue
            inner[block.name] = part = len(self.parts)
            self.parts.append(kind)
            for pin in ("rst", *(pin for pin, net in block.inputs.items() if net.width)):
                self.inputs.append((part, pin, partial(driver, block, pin)))
        return lambda pin: pieces(structure.outputs[pin])


def _cut(pieces: list[Piece], low: int, width: int) -> Iterator[Piece]:
    for piece in pieces:
        if (start := max(low, 0)) < (end := min(low + width, piece.width)):
            yield piece._replace(low=piece.low + start, width=end - start)
        low -= piece.width
