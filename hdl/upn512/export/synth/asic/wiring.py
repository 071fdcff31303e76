"""A structure's connections bit by bit, with the instances that are alike gathered in groups."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from upn512.export.verilog import Design
from upn512.export.verilog.design import Definition, Port
from upn512.export.verilog.names import identifier
from upn512.export.verilog.syntax import CLOCK_PORTS, literal, port_list, vector
from upn512.rtl.common.structure import Bits, Bus, Constant, Lookup, Net, Pin, Structure, Table

Wires: TypeAlias = NDArray[np.int32]
"""A number for each bit of a net. Every constant bit is wire 0."""


class Pins(NamedTuple):
    """Flip-flops that stand for a port of the design: they drive it from `q`, or take it at `d`."""

    port: str
    width: int


@dataclass
class Group:
    """Instances of one module whose names differ only in their numbers."""

    name: str
    module: "str | Wiring | Pins"
    """A block by its name, or a structure."""
    members: list[dict[str, Wires]] = field(default_factory=list)
    """The wires at the ports of each instance."""


class Wiring:
    """The wires of one module, and the groups that they join."""

    def __init__(self) -> None:
        self.size = 1
        self.inputs: dict[str, Wires] = {}
        self.outputs: dict[str, Wires] = {}
        self.groups: dict[tuple[str, str | Wiring | Pins], Group] = {}

    def new(self, width: int) -> Wires:
        """Wires that nothing uses yet."""
        self.size += width
        return np.arange(self.size - width, self.size, dtype=np.int32)

    def add(self, name: str, module: "str | Wiring | Pins", ports: dict[str, Wires]) -> None:
        """Add an instance to its group."""
        name = re.sub(r"\d+", "*", name)
        self.groups.setdefault((name, module), Group(name, module)).members.append(ports)

    def blocks(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str, int]]:
        """The path, module and number of copies of each group of blocks, however deep."""
        for group in self.groups.values():
            here, count = (*path, group.name), len(group.members)
            if isinstance(group.module, Wiring):
                yield from ((inner, name, count * n) for inner, name, n in group.module.blocks(here))
            elif isinstance(group.module, str):
                yield here, group.module, count


def wire_up(design: Design) -> tuple[Wiring, dict[str, Definition]]:
    """The design between flip-flops on its pins, and a multiplexer module for each shape of `Lookup`."""
    wirings: dict[str, Wiring] = {}
    multiplexers: dict[str, Definition] = {}
    for name, module in design.modules.items():
        if module.structure:
            wirings[name] = _Reader(design, wirings, multiplexers).read(module, module.structure)
    outside = Wiring()
    ports = (Port("rst", 1, False), *design.ports)
    wires = {port.name: outside.new(port.width) for port in ports}
    outside.add("", wirings.get(design.top, design.top), wires)
    for port in ports:
        pins = Pins("d" if port.output else "q", port.width)
        outside.add(port.name, pins, {pins.port: wires[port.name]})
    return outside, multiplexers


class _Reader:
    def __init__(self, design: Design, known: dict[str, Wiring], multiplexers: dict[str, Definition]) -> None:
        self.design, self.known, self.multiplexers = design, known, multiplexers
        self.wiring = Wiring()
        self._wires: dict[Net | Table, Wires] = {}

    def read(self, module: Definition, structure: Structure) -> Wiring:
        wiring = self.wiring
        wiring.inputs = {port.name: wiring.new(port.width) for port in module.ports if not port.output}
        wiring.inputs["rst"] = wiring.new(1)
        for block, (name, kind) in zip(structure.instances, module.instances, strict=True):
            nets = block.inputs | {port: block[port] for port in block.block_type.outputs}
            ports = {shared: wiring.inputs[shared] for shared in ("rst", *self.design.modules[kind].clocks)}
            if block.reset:
                nets["rst"] = block.reset
            ports |= {identifier(port): self.wires(net) for port, net in nets.items()}
            wiring.add(name, self.known.get(kind, kind), ports)
        wiring.outputs = {port.name: np.zeros(port.width, np.int32) for port in module.ports if port.output}
        driven = {identifier(port): net for port, net in structure.outputs.items()}
        wiring.outputs |= {port: self.wires(driven[port]) for port in wiring.outputs if port in driven}
        return wiring

    def wires(self, net: Net | Table) -> Wires:
        """The same array for every use of a net."""
        if net not in self._wires:
            self._wires[net] = self._read(net)
        return self._wires[net]

    def _read(self, net: Net | Table) -> Wires:
        match net:
            case Pin() if net.instance is None and net.width:
                return self.wiring.inputs[identifier(net.name)]
            case Pin():
                return self.wiring.new(net.width)
            case Constant():
                return np.zeros(net.width, np.int32)
            case Bits():
                return self.wires(net.source)[net.low : net.low + net.width]
            case Bus() | Table():
                parts = net.parts if isinstance(net, Bus) else net.entries
                return np.concatenate([np.zeros(0, np.int32), *map(self.wires, parts)])
            case Lookup():
                count, width = len(net.table.entries), net.width
                digits = (count - 1).bit_length()
                if not (digits and width and net.index.width):
                    return self.wires(net.table.entries[0])
                name = f"{self.design.prefix}_lookup_{count}x{width}"
                if name not in self.multiplexers:
                    self.multiplexers[name] = _multiplexer(count, width, digits)
                index = self.wires(net.index)[:digits]
                index, value = np.pad(index, (0, digits - len(index))), self.wiring.new(width)
                ports = {"entries": self.wires(net.table), "index": index, "value": value}
                self.wiring.add(net.table.name, name, ports)
                return value


def _multiplexer(count: int, width: int, digits: int) -> Definition:
    """What the writer prints for a `Lookup`, as a module."""
    ports = (Port("entries", count * width, False), Port("index", digits, False), Port("value", width, True))
    head = [f"{'output' if port.output else 'input '} wire {vector(port.width)}{port.name}" for port in ports]
    words = [f"entries[{number * width} +: {width}]" for number in range(count)]
    words += [literal(0, width)] * ((1 << digits) - count)
    lines = [port_list([*CLOCK_PORTS, *head]), f"  wire {vector(width)}word [0:{len(words) - 1}];"]
    lines += [f"  assign word[{number}] = {word};" for number, word in enumerate(words)]
    return Definition("\n".join([*lines, "  assign value = word[index];", "endmodule\n"]), ports=ports)
