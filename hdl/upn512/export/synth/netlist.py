"""Reads a mapped netlist: what it costs, which block each cell serves, and its deepest logic."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from upn512.export.verilog import Design

_BLOCK_DEPTH = 2
_CLASSES = {
    "luts": r"LUT\d|INV",
    "carries": r"CCU2C|CARRY\d",
    "block_rams": r"DP16KD|PDPW16KD|RAMB\w+|URAM\w+",
    "lut_rams": r"TRELLIS_DPR16X4|RAM\d+[XM]\w*|SRL\w+",
    "dsps": r"MULT18X18D|DSP48\w+",
    "latches": r"\$_DLATCH\w+|LD[CP]E",
}


@dataclass
class Area:
    """Cell counts by class, and by the target's own cell types."""

    luts: int = 0
    carries: int = 0
    ffs: int = 0
    block_rams: int = 0
    lut_rams: int = 0
    dsps: int = 0
    latches: int = 0
    macros: int = 0
    """RAMs left as instances of the wrapper, for SRAM macros."""
    gates: int = 0
    """Combinational cells of no other class."""
    ram_ffs: int = 0
    """Those of `ffs` that hold the words of a RAM."""
    ram_bits: int = 0
    """The size of all `macros`."""
    cell_area: float = 0
    """In the unit of the liberty files, without the RAMs."""
    cells: Counter[str] = field(default_factory=Counter)

    @property
    def eq(self) -> int:
        """LUT4 equivalents on ECP5, where a carry cell takes two."""
        return self.luts + 2 * self.carries

    def __add__(self, other: "Area") -> "Area":
        return Area(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def __mul__(self, copies: int) -> "Area":
        counts = {name: value * copies for name, value in vars(self).items() if name != "cells"}
        return Area(**counts, cells=Counter({cell: count * copies for cell, count in self.cells.items()}))


@dataclass(frozen=True)
class CriticalPath:
    """A path between registers, RAMs or pins, in the names of the source."""

    start: str
    end: str
    through: tuple[str, ...]
    levels: int
    logic_ns: float | None = None
    routing_ns: float | None = None

    @property
    def fmax_mhz(self) -> float | None:
        """The clock that a timed path allows."""
        return round(1000 / (self.logic_ns + (self.routing_ns or 0)), 1) if self.logic_ns else None


class Netlist:
    """One module of Yosys's JSON netlist. Blocks that were kept whole have a `Netlist` each."""

    def __init__(self, design: Design, modules: dict[str, Any], name: str) -> None:
        self.design = design
        self.name = name
        module = modules[name]
        self.cells: dict[str, Any] = {
            cell: body for cell, body in module["cells"].items() if body["type"] != "$scopeinfo"
        }
        self.ports: dict[str, Any] = module["ports"]
        kept = {body["type"] for body in self.cells.values()} & design.modules.keys() - {design.ram}
        outlines = {kind for kind in kept if "blackbox" in modules[kind]["attributes"]}
        self.kept = {kind: Netlist(design, modules, kind) for kind in sorted(kept - outlines)}
        self.apart = {cell: body["type"] for cell, body in self.cells.items() if body["type"] in outlines}
        """The instances of blocks that are mapped in another netlist, with their modules."""

        self._nets: dict[str, Any] = module["netnames"]
        self._signals: dict[int, str] = {}
        self._registers: dict[int, str] = {}
        for net in sorted(self._nets, key=lambda net: -net.count(".")):
            if re.fullmatch(r"[\w.]+(\[\d+\])?", net) and not re.search(r"(^|\.)t\d+$", net):
                names = self._registers if self._is_register(net) else self._signals
                bits = self._nets[net]["bits"]
                for index, bit in enumerate(bits):
                    names.setdefault(bit, f"{net}[{index}]" if len(bits) > 1 else net)

        clocks = [port["bits"] for pin, port in self.ports.items() if pin == "clk" or pin.endswith("_clk")]
        self._inputs: dict[str, list[int]] = {}
        self._drivers: dict[int, str] = {}
        self._clocked: set[str] = set()
        for cell, body in self.cells.items():
            self._inputs[cell] = []
            for pin, bits in body["connections"].items():
                if body["port_directions"][pin] == "output":
                    self._drivers |= dict.fromkeys(bits, cell)
                elif bits in clocks:
                    self._clocked.add(cell)
                else:
                    self._inputs[cell] += bits

    def _is_register(self, net: str) -> bool:
        *path, name = net.split(".")
        module = self.design.modules[self.name]
        for step in path:
            if step not in (children := dict(module.instances)):
                return name == "read_data" or name.startswith("words[")
            module = self.design.modules[children[step]]
        return name in module.registers

    def signal(self, bit: int) -> str | None:
        """The source's name for a net, if one survived."""
        return self._registers.get(bit) or self._signals.get(bit)

    def label(self, cell: str) -> str:
        """The source's name for a flip-flop or RAM cell."""
        if cell not in self.cells:  # nextpnr flattens the blocks that were kept whole
            for block, body in self.cells.items():
                if body["type"] in self.kept and cell.startswith(f"{block}."):
                    return f"{block}.{self.kept[body['type']].label(cell.removeprefix(f'{block}.'))}"
            return cell
        body = self.cells[cell]
        if body["type"] in self.design.modules:
            return f"{cell}.words" if body["type"] == self.design.ram else cell
        if ram := re.match(r"([\w.]+)\.words\.\d", cell.replace("\\", "").removeprefix("$flatten")):
            return f"{ram[1]}.words"
        outputs = (pin for pin in body["connections"] if body["port_directions"][pin] == "output")
        names = (self.signal(bit) for pin in outputs for bit in body["connections"][pin])
        return next(filter(None, names), "unnamed")

    def alias(self, net: str) -> str | None:
        """The source's name for a net as nextpnr spells it."""
        name, index = (
            (match[1], int(match[2])) if (match := re.fullmatch(r"(.*)\[(\d+)\]", net)) else (net, 0)
        )
        wire = self._nets.get(name, {"bits": []})
        index -= wire.get("offset", 0)  # Yosys trims unused low bits
        return self.signal(wire["bits"][index]) if 0 <= index < len(wire["bits"]) else None

    def areas(self) -> dict[str, Area]:
        """Area by instance, numbered copies together.

        Mapping crosses module boundaries, so logic counts for the block of the first register it feeds.
        """
        owners = {cell: self.label(cell) for cell in self.cells if cell in self._clocked}
        for cell, owner in list(owners.items()):
            pending = [cell]
            while pending:
                for source in map(self._drivers.get, self._inputs[pending.pop()]):
                    if source is not None and source not in owners:
                        owners[source] = owner
                        pending.append(source)

        inner = {kind: netlist.areas() for kind, netlist in self.kept.items()}
        areas: dict[str, Area] = defaultdict(Area)
        for cell, body in self.cells.items():
            kind, owner = body["type"], owners.get(cell, "")
            if cell in self.apart:
                continue
            if kind in inner:
                for block, area in inner[kind].items():
                    areas[block_of(f"{cell}.{block}".split("."))] += area
                continue
            area = areas[block_of(owner.split(".")[:-1])]
            area.cells[kind] += 1
            known = (name for name, pattern in _CLASSES.items() if re.fullmatch(pattern, kind))
            other = "macros" if kind == self.design.ram else "ffs" if cell in self._clocked else "gates"
            group = next(known, other)
            setattr(area, group, getattr(area, group) + 1)
            area.ram_ffs += group == "ffs" and ".words[" in owner
            if group == "macros":
                area.ram_bits += int(body["parameters"]["WIDTH"], 2) * int(body["parameters"]["DEPTH"], 2)
        return dict(sorted(areas.items()))

    def deepest(self) -> CriticalPath:
        """The path through the most cells. It does not cross into a block that was kept whole."""
        depths: dict[int, tuple[int, int | None]] = {}

        def measure(goal: int) -> int:
            pending = [goal]
            while pending:
                bit = pending[-1]
                cell = self._drivers.get(bit)
                inputs = [] if cell is None or cell in self._clocked else self._inputs[cell]
                if bit not in depths:
                    depths[bit] = 0, None
                    if fresh := [source for source in inputs if source not in depths]:
                        pending += fresh
                        continue
                if inputs:
                    worst = max(inputs, key=lambda source: depths[source][0])
                    depths[bit] = depths[worst][0] + 1, worst
                pending.pop()
            return depths[goal][0]

        ends = [(bit, cell) for cell in self.cells if cell in self._clocked for bit in self._inputs[cell]]
        ends += [(bit, name) for name, port in self.ports.items() for bit in port["bits"]]
        last, end = max(ends, key=lambda entry: measure(entry[0]))
        bits = [last]
        while (source := depths[bits[-1]][1]) is not None:
            bits.append(source)
        first = self._drivers.get(bits[-1])
        own = CriticalPath(
            start=self.label(first) if first else self.signal(bits[-1]) or "a constant",
            end=self.label(end) if end in self.cells else end,
            through=distinct([self.signal(bit) for bit in reversed(bits[:-1])]),
            levels=len(bits) - 1,
        )
        paths = [own]
        for kind, netlist in self.kept.items():
            path = netlist.deepest()
            paths.append(
                CriticalPath(f"{kind}.{path.start}", f"{kind}.{path.end}", path.through, path.levels)
            )
        return max(paths, key=lambda path: path.levels)


def distinct(signals: list[str | None]) -> tuple[str, ...]:
    """The named signals along a path, each once."""
    return tuple(dict.fromkeys(signal.partition("[")[0] for signal in signals if signal))


def block_of(path: Sequence[str]) -> str:
    """The block that an instance counts for in a report."""
    steps = [step for step in path if step]
    return ".".join(re.sub(r"_?\d+$", "*", step) for step in steps[:_BLOCK_DEPTH])
