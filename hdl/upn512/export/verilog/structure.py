"""A `Structure` as a Verilog module of instances and wires."""

from collections import defaultdict
from collections.abc import Mapping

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

from .design import Definition, Port
from .fields import fields_of
from .names import Namespace, identifier
from .printer import bit_range, instance, literal, port_list, vector, wrap


class StructureModule:
    """Prints a structure without elaborating it."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.namespace = Namespace("clk", "rst")
        self.names: dict[Pin | Bus | Table, str] = {}
        self.lines: list[str] = []

    def definition(self, modules: Mapping[BlockType, str]) -> Definition:
        """The module, given the module name of each kind."""
        ports, assigns = [], []
        for wanted, flow, value in flat_ports(self.structure):
            if len(value):
                ports.append(
                    Port(self.namespace.claim(wanted), len(value), flow == wiring.Out, fields_of(value))
                )
                self.names[Pin(None, wanted, len(value))] = ports[-1].name
                if flow == wiring.Out:
                    net = self.structure.outputs.get(wanted, Constant(value.init, len(value)))
                    assigns.append((ports[-1], net))

        blocks = {self.namespace.claim(block.name): block for block in self.structure.instances}
        for name, block in blocks.items():
            if missing := block.block_type.inputs.keys() - block.inputs.keys():
                raise ValueError(f"{name} has unconnected inputs: {', '.join(sorted(missing))}")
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
            for port, text in wired:
                drivers[modules[block.block_type], port].add(text)
            body.append(instance(modules[block.block_type], name, [("clk", "clk"), ("rst", "rst"), *wired]))
        head = port_list((("output wire" if p.output else "input  wire"), p.name, p.width) for p in ports)
        return Definition(
            text="\n".join([head, *self.lines, "", *body, "endmodule\n"]),
            ports=tuple(ports),
            instances=tuple((name, modules[block.block_type]) for name, block in blocks.items()),
            structural=True,
            broadcasts=frozenset(pin for pin, texts in drivers.items() if len(texts) == 1),
        )

    def _fit(self, net: Net, width: int) -> str:
        if net.width != width:
            raise ValueError(f"an output of {width} bits is driven by {net.width}")
        return self._text(net)

    def _text(self, net: Net) -> str:
        match net:
            case Pin():
                return self.names[net]
            case Constant():
                return literal(net.value % (1 << net.width), net.width)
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
