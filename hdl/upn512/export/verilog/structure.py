"""A `Structure` as a Verilog module of instances and wires."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from amaranth.lib import wiring

from upn512.rtl.common.structure import (
    Bits,
    BlockType,
    Bus,
    Constant,
    Lookup,
    Net,
    Pin,
    Structure,
    Table,
    flat_ports,
)

from .comments import PortNotes, description
from .design import Definition, Port
from .errors import DesignError, Unsupported
from .fields import fields_of
from .loops import Output, Paths
from .names import Namespace, identifier
from .nodes import Graph, Node
from .syntax import CLOCK_CONNECTIONS, CLOCK_PORTS, bit_range, instance, literal, port_list, vector, wrap


class Converted(NamedTuple):
    """The module of a type of block."""

    name: str
    definition: Definition
    paths: Paths


class StructureModule:
    """Prints a structure without elaborating it."""

    paths: Paths
    """Set by `definition`."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.namespace = Namespace("clk", "rst")
        self.names: dict[Pin | Bus | Table, str] = {}
        self.lines: list[str] = []
        self._graph = Graph()
        self._nodes: dict[Bus | Table, Node] = {}

    def definition(self, types: Mapping[BlockType, Converted]) -> Definition:
        """The module, given that of each type of block."""
        modules = {block.block_type: types[block.block_type].name for block in self.structure.instances}
        clocks = sorted({clock for block_type in modules for clock in types[block_type].definition.clocks})
        ports, assigns, head, notes = [], [], [], PortNotes(self.structure)
        for wanted, flow, value in flat_ports(self.structure):
            if identifier(wanted) in ("clk", "rst", *clocks):
                raise Unsupported(f"a port named {wanted}, as a domain's pin is,")
            if len(value):
                ports.append(
                    Port(self.namespace.claim(wanted), len(value), flow == wiring.Out, fields_of(value))
                )
                self.names[Pin(None, wanted, len(value))] = ports[-1].name
                direction = "output" if flow == wiring.Out else "input "
                declaration = f"{direction} wire {vector(len(value))}{ports[-1].name}"
                head.append(notes.above(wanted, ports[-1]) + declaration)
                if flow == wiring.Out:
                    net = self.structure.outputs.get(wanted, Constant(value.init, len(value)))
                    assigns.append((ports[-1], net))
        ports += [Port(self.namespace.claim(clock), 1, False) for clock in clocks]
        head += [f"input  wire {clock}" for clock in clocks]

        blocks = {self.namespace.claim(block.name): block for block in self.structure.instances}
        for name, block in blocks.items():
            if missing := block.block_type.inputs.keys() - block.inputs.keys():
                raise DesignError(f"{name} has unconnected inputs: {', '.join(sorted(missing))}")
            for port, width in block.block_type.outputs.items():
                if width:
                    self.names[block[port]] = wire = self.namespace.claim(f"{name}_{port}")
                    self.lines.append(f"  wire {vector(width)}{wire};")

        body = [wrap(f"  assign {port.name} = {self._fit(net, port.width)};") for port, net in assigns]
        drivers: dict[tuple[str, str], set[str]] = defaultdict(set)
        for name, block in blocks.items():
            nets = {port: block.inputs[port] for port in block.block_type.inputs}
            nets |= {port: block[port] for port in block.block_type.outputs}
            wired = [(identifier(port), self._text(net)) for port, net in nets.items() if net.width]
            clocking = dict(CLOCK_CONNECTIONS) | ({"rst": self._text(block.reset)} if block.reset else {})
            for port, text in (*wired, ("rst", clocking["rst"])):
                drivers[modules[block.block_type], port].add(text)
            wired += [(clock, clock) for clock in types[block.block_type].definition.clocks]
            body.append("  " + instance(modules[block.block_type], name, [*clocking.items(), *wired]))
        self._check_paths(types, ports, assigns)
        return Definition(
            text="\n".join([port_list([*CLOCK_PORTS, *head]), *self.lines, "", *body, "endmodule\n"]),
            comment=description(self.structure),
            ports=tuple(ports),
            instances=tuple((name, modules[block.block_type]) for name, block in blocks.items()),
            structural=True,
            broadcasts=frozenset(pin for pin, texts in drivers.items() if len(texts) == 1),
            clocks=tuple(clocks),
            structure=self.structure,
        )

    def _check_paths(
        self, types: Mapping[BlockType, Converted], ports: list[Port], assigns: list[tuple[Port, Net]]
    ) -> None:
        g = self._graph
        drivers: dict[str, Node | Output] = {port.name: self._node(net) for port, net in assigns}
        wires = []
        for block in self.structure.instances:
            net = partial(self._input, {identifier(port): net for port, net in block.inputs.items()})
            for port, width in block.block_type.outputs.items():
                if width:
                    wires.append(self._node(block[port]))
                    drivers[wires[-1].detail] = Output(types[block.block_type].paths, identifier(port), net)
        self.paths = Paths(drivers, ((g.wire(port.name, port.width), port.output) for port in ports))
        self.paths.check(wires)

    def _input(self, nets: Mapping[str, Net], port: str) -> Node:
        return self._node(nets[port]) if port in nets else self._graph.wire(port, 1)  # else a clock

    def _node(self, net: Net | Table) -> Node:
        """A node that depends on the same bits as the net."""
        g = self._graph
        match net:
            case Pin() if net.width:
                return g.wire(self.names[net], net.width)
            case Bits():
                return g.node("slice", net.width, self._node(net.source), detail=net.low)
            case Lookup():
                return g.node("mux", net.width, self._node(net.index), self._node(net.table))
            case Bus() | Table():
                if net not in self._nodes:
                    parts = [
                        self._node(part) for part in (net.parts if isinstance(net, Bus) else net.entries)
                    ]
                    op, width = ("cat", net.width) if isinstance(net, Bus) else ("|", parts[0].width)
                    self._nodes[net] = g.node(op, width, *parts)
                return self._nodes[net]
        return g.const(0, net.width)

    def _fit(self, net: Net, width: int) -> str:
        if net.width != width:
            raise DesignError(f"an output of {width} bits is driven by {net.width}")
        return self._text(net)

    def _text(self, net: Net) -> str:
        match net:
            case Pin():
                return self.names[net]
            case Constant():
                return literal(net.value, net.width)
            case Bits():
                return bit_range(self._text(net.source), net.source.width, net.low, net.width)
            case Bus():
                if net not in self.names:
                    parts = ", ".join(self._text(part) for part in reversed(net.parts) if part.width)
                    self.names[net] = name = self.namespace.claim(net.name)
                    self.lines.append(wrap(f"  wire {vector(net.width)}{name} = {{{parts}}};"))
                return self.names[net]
            case Lookup():
                digits = (len(net.table.entries) - 1).bit_length()
                if not digits or not net.index.width:
                    return self._text(net.table.entries[0])
                index = bit_range(self._text(net.index), net.index.width, 0, min(digits, net.index.width))
                if net.index.width < digits:
                    index = f"{{{literal(0, digits - net.index.width)}, {index}}}"
                return f"{self._table(net.table, 1 << digits)}[{index}]"

    def _table(self, table: Table, size: int) -> str:
        if table not in self.names:
            width = table.entries[0].width
            # Zeros fill the array to a power of two, so that no index reads X.
            entries = [self._text(entry) for entry in table.entries]
            entries += [literal(0, width)] * (size - len(entries))
            self.names[table] = name = self.namespace.claim(table.name)
            self.lines.append(f"  wire {vector(width)}{name} [0:{size - 1}];")
            self.lines += [f"  assign {name}[{index}] = {entry};" for index, entry in enumerate(entries)]
        return self.names[table]
