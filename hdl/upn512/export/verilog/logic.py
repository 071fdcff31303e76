"""One scope as a Verilog module."""

from collections.abc import Container, Iterator, Sequence
from functools import partial
from typing import Any

from amaranth.lib import wiring

from .assertions import assertion_section
from .cells import Cell
from .clocked import always_block, nodes_in
from .comments import PortNotes, description
from .design import Definition, Port, RamUse
from .fields import Field, fields_of, spans_of
from .loops import Output, Paths
from .names import Namespace, source_names
from .nodes import Node
from .pieces import Pieces
from .printer import Printer
from .registers import Registers
from .scope import Scope
from .syntax import CLOCK_CONNECTIONS, CLOCK_PORTS, attributes, instance, port_list, vector, wrap


class LogicModule:
    """Names the signals of a scope; `definition` then prints it."""

    paths: Paths
    """Set by `definition`."""

    def __init__(self, scope: Scope, children: Sequence["LogicModule"]) -> None:
        self.scope = scope
        self.graph = scope.graph
        self.values = scope.values
        self.children = children
        self.namespace = Namespace("clk", "rst")
        self.names: dict[int, str] = {}
        self.ports: list[tuple[Port, Any]] = []
        self._members: dict[str, str] = {}
        self._signals: dict[str, Any] = {}

        for name, flow, value in scope.declared:
            self._add_port(name, value, flow == wiring.Out or id(value) in scope.outputs)
        for key, signal in (scope.inputs | scope.outputs).items():
            if key not in self.names:
                self._add_port(signal.name, signal, key in scope.outputs)
        # Lint objects to an instance that has the name of something inside it.
        wanted: list[tuple[str, Container[str]]] = [
            (name, child.namespace) for (name, _), child in zip(scope.children, children, strict=True)
        ]
        wanted += [(cell.name, {*cell.inputs, *cell.outputs, "words", "address"}) for cell in scope.cells]
        self.instances = [self.namespace.claim(f"{n}_i" if n in inside else n) for n, inside in wanted]
        """The names of the children, then of the cells."""
        self._name_signals()
        self.pieces = Pieces(scope, self.names, self.namespace)

    def _add_port(self, wanted: str, value: Any, output: bool) -> None:
        name = self.namespace.claim(wanted)
        self.ports.append((Port(name, len(value), output, fields_of(value)), value))
        self._members[name] = wanted
        self.values.need(value)
        if id(value) not in self.names and id(value) in (self.scope.outputs if output else self.scope.inputs):
            self._name(name, value)

    def _name(self, name: str, signal: Any) -> None:
        self.names[id(signal)], self._signals[name] = name, signal
        self.scope.nodes[id(signal)] = self.graph.wire(name, len(signal))

    def _name_signals(self) -> None:
        wanted = [
            (f"{name}_{port.name}", signal)
            for name, child in zip(self.instances, self.children, strict=False)
            for port, signal in child.ports
            if id(signal) in child.scope.outputs or id(signal) in self.scope.driven
        ]
        wanted.sort(key=lambda entry: id(entry[1]) in self.scope.driven)
        for cell in (cell for cell in self.scope.cells if not isinstance(cell.module, str)):
            pins = (cell.inputs | cell.outputs).items()
            wanted += [(f"{cell.name}_{port}", signal) for port, signal in pins if not port.startswith("clk")]
        wanted += source_names(self.scope.driven.values())
        outputs = {key for child in self.children for key in child.scope.outputs}
        for name, signal in wanted:
            if id(signal) not in self.names and (id(signal) in self.scope.driven or id(signal) in outputs):
                self._name(self.namespace.claim(name), signal)

    def definition(self, modules: Sequence[str]) -> Definition:
        """The module, given the module name of each child and then of each cell."""
        assigns = self.pieces.wires()
        assigns += [(self.names[key], self.scope.nodes[key]) for key, of in self.pieces.of.items() if of[1:]]
        for port, value in self.ports:
            if port.output and self.names.get(id(value)) != port.name:
                assigns.append((port.name, self.values.lower(value)))
        registers = Registers(self.pieces)
        blocks = list(registers.blocks())
        self._check_paths([*assigns, *registers.triggers()])

        owners = {node: name for name, node in reversed(assigns) if node.op not in ("const", "wire", "slice")}
        wired = [node for _, node in assigns]
        wired += [self._net(value) for cell in self.scope.cells for value in cell.inputs.values()]
        uses = [*wired, *(node for block in blocks for node in nodes_in(block.body))]
        unconditional = [*wired, *(node for block in blocks for node in nodes_in(block.body, nested=False))]
        printer = Printer(self.namespace, uses, unconditional, owners, dict(self._structs()))
        logic = []
        for name, node in assigns:
            text = printer.definition(node) if owners.get(node) == name else printer.text(node)
            logic.append(wrap(f"  assign {name} = {text};"))
        clocked = [always_block(block, printer) for block in blocks]
        instances = list(self._instances(modules, printer))
        groups = [
            (None if domain == "comb" else registers.edge(domain), group)
            for domain, group in self.scope.assertions.items()
            if group
        ]
        assertions = assertion_section(groups, self.values, printer)

        head, declared = self._declarations()
        sections = (printer.constants, declared, printer.wires, logic, instances, registers.initial_block())
        body = "\n\n".join("\n".join(section) for section in (*sections, *clocked, assertions) if section)
        return Definition(
            text=f"{port_list([*CLOCK_PORTS, *head])}\n{body}\nendmodule\n",
            comment=description(self.scope.block) if self.scope.block is not None else "",
            ports=tuple(port for port, _ in self.ports),
            instances=(
                *zip(self.instances, modules[: len(self.children)], strict=False),
                *((name, module) for name, module, cell in self._cells(modules) if cell.is_memory),
            ),
            rams=tuple(
                RamUse(name, cell.parameters["WIDTH"], cell.parameters["DEPTH"], 1)
                for name, _, cell in self._cells(modules)
                if cell.module is None
            ),
            registers=frozenset(piece.name for piece in registers.all),
            clocks=tuple(self.names[key] for key in self.scope.pins),
        )

    def _cells(self, modules: Sequence[str]) -> Iterator[tuple[str, str, Cell]]:
        first = len(self.children)
        return zip(self.instances[first:], modules[first:], self.scope.cells, strict=True)

    def _structs(self) -> Iterator[tuple[str, Sequence[Field]]]:
        """The fields of each wire and register, counted from its own lowest bit."""
        for name, signal in self._signals.items():
            yield name, (spans := spans_of(signal))
            for piece in (piece for piece in self.pieces.of.get(id(signal), ()) if piece.name != name):
                shifted = ((field, low - piece.low, bits) for field, low, bits in spans)
                # A field that holds the whole piece is in the piece's name already.
                yield piece.name, [s for s in shifted if s[1] > 0 or s[1] + s[2] < piece.width]

    def _declarations(self) -> tuple[list[str], list[str]]:
        """Those of the ports, and those of all else."""
        kinds = {name: ("", "wire", len(signal)) for name, signal in self._signals.items()}
        for piece in self.pieces:
            kinds[piece.name] = (
                attributes(piece.signal.attrs),
                "reg " if piece.domain else "wire",
                piece.width,
            )
        notes, head = PortNotes(self.scope.component), []
        for port, _ in self.ports:
            marks, kind, _ = kinds.pop(port.name, ("", "wire", 0))
            declaration = f"{marks}{'output' if port.output else 'input '} {kind} {vector(port.width)}"
            head.append(notes.above(self._members[port.name], port) + declaration + port.name)
        return head, [f"  {marks}{kind} {vector(bits)}{name};" for name, (marks, kind, bits) in kinds.items()]

    def _check_paths(self, followers: Sequence[tuple[str, Node]]) -> None:
        g = self.graph
        drivers: dict[str, Node | Output] = dict(followers)
        for child in self.children:
            net = partial(self._net_of, {port.name: value for port, value in child.ports})
            for key in child.scope.outputs:
                drivers[self.names[key]] = Output(child.paths, child.names[key], net)
        for cell in self.scope.cells:
            for port, source in cell.paths.items():
                data = cell.outputs[port]
                drivers[self.names[id(data)]] = g.node("read", len(data), self._net(cell.inputs[source]))
        self.paths = Paths(drivers, ((g.wire(port.name, port.width), port.output) for port, _ in self.ports))
        self.paths.check(g.wire(name, len(signal)) for name, signal in self._signals.items())

    def _instances(self, modules: Sequence[str], printer: Printer) -> Iterator[str]:
        def nets(ports: dict[str, Any]) -> list[tuple[str, str]]:
            return [(port, self.names.get(id(v)) or printer.text(self._net(v))) for port, v in ports.items()]

        for name, module, child in zip(self.instances, modules, self.children, strict=False):
            # An output that repeats another port or a constant has no signal of its own to drive.
            own = {p.name: v for p, v in child.ports if not p.output or child.names.get(id(v)) == p.name}
            spare = [(port.name, "") for port, _ in child.ports if port.name not in own]
            yield "  " + instance(module, name, [*CLOCK_CONNECTIONS, *nets(own), *spare])
        for name, module, cell in self._cells(modules):
            text = instance(module, name, nets(cell.inputs | cell.outputs), cell.parameters)
            yield f"  {attributes(cell.attributes)}{text}"

    def _net_of(self, values: dict[str, Any], port: str) -> Node:
        return self._net(values[port])

    def _net(self, value: Any) -> Node:
        self.values.need(value)
        return self.values.lower(value)
