"""One scope as a Verilog module.

Combinational logic becomes continuous assignments, which cannot infer a latch or be left at X by a
simulator. Registers keep the `if` and `case` structure of their source, so a simulator skips what
is not enabled.
"""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from amaranth.lib import wiring

from .assertions import assertion_section
from .clocked import Body, Branches, Line, always_block, nodes_in
from .design import Definition, Port, RamUse
from .fields import fields_of
from .names import Namespace, source_names
from .nodes import Node
from .printer import Printer, bit_range, instance, literal, port_list, vector, wrap
from .scope import Scope
from .statements import Choice, Statement, Write, writes
from .values import exact

_INSIDE_RAM = Namespace("words")


@dataclass(eq=False)
class _Piece:
    """Bits of a signal that have a wire or register of their own."""

    low: int
    width: int
    name: str
    clocked: bool
    initial: Node


class LogicModule:
    """Names the signals of a scope; `definition` then prints it."""

    def __init__(self, scope: Scope, children: Sequence["LogicModule"]) -> None:
        self.scope = scope
        self.graph = scope.graph
        self.values = scope.values
        self.children = children
        self.namespace = Namespace("clk", "rst")
        self.names: dict[int, str] = {}
        self.ports: list[tuple[Port, Any]] = []
        self.pieces: dict[int, list[_Piece]] = {}
        self.assigns: list[tuple[str, Node]] = []
        self.declarations: dict[str, tuple[str, int]] = {}

        for name, flow, value in scope.declared:
            self._add_port(name, value, flow == wiring.Out or id(value) in scope.outputs)
        for key, signal in (scope.inputs | scope.outputs).items():
            if key not in self.names:
                self._add_port(signal.name, signal, key in scope.outputs)
        # Lint objects to an instance that has the name of something inside it.
        inside = [child.namespace for child in children] + [_INSIDE_RAM] * len(scope.rams)
        self.instances = [
            self.namespace.claim(f"{name}_i" if name in taken else name)
            for (name, _), taken in zip((*scope.children, *scope.rams), inside, strict=True)
        ]
        self._name_signals()
        self._split_signals()

    def _add_port(self, wanted: str, value: Any, output: bool) -> None:
        name = self.namespace.claim(wanted)
        self.ports.append((Port(name, len(value), output, fields_of(value)), value))
        self.values.need(value)
        if id(value) not in self.names and id(value) in (self.scope.outputs if output else self.scope.inputs):
            self.names[id(value)] = name
            self.scope.nodes[id(value)] = self.graph.wire(name, len(value))

    def _name_signals(self) -> None:
        wanted = [
            (f"{name}_{port.name}", signal)
            for name, child in zip(self.instances, self.children, strict=False)
            for port, signal in child.ports
            if id(signal) in child.scope.outputs or id(signal) in self.scope.driven
        ]
        wanted.sort(key=lambda entry: id(entry[1]) in self.scope.driven)
        for name, ram in self.scope.rams:
            wanted += [(f"{name}_{port}", signal) for port, (signal, _) in ram.ports.items() if port != "clk"]
        wanted += source_names(self.scope.driven.values())
        outputs = {key for child in self.children for key in child.scope.outputs}
        for name, signal in wanted:
            if id(signal) not in self.names and (id(signal) in self.scope.driven or id(signal) in outputs):
                self.names[id(signal)] = name = self.namespace.claim(name)
                self.declarations[name] = "wire", len(signal)
                self.scope.nodes[id(signal)] = self.graph.wire(name, len(signal))

    def _split_signals(self) -> None:
        """Give each separately assigned range its own wire, so that one may depend on another."""
        g = self.graph
        cuts: dict[int, set[int]] = defaultdict(set)
        clocked: dict[int, int] = defaultdict(int)
        for write in writes(self.scope.sync):
            clocked[id(write.signal)] |= ((1 << write.width) - 1) << write.low
        for write in writes(self.scope.comb):
            if clocked[id(write.signal)] >> write.low & ((1 << write.width) - 1):
                raise ValueError(f"{self.scope.path}: {write.signal.name} is both a wire and a register")
            cuts[id(write.signal)] |= {write.low, write.low + write.width}
        for key, mask in clocked.items():  # bits that are never assigned are constants, not registers
            edges = mask ^ mask << 1
            cuts[key] |= {bit for bit in range(edges.bit_length()) if edges >> bit & 1}
        from_rams = {id(ram.ports["read_data"][0]) for _, ram in self.scope.rams}
        for key, signal in self.scope.driven.items():
            if key in from_rams:
                continue
            ranges = list(pairwise(sorted(cuts[key] | {0, len(signal)})))
            fields = {(low, low + bits): name for name, low, bits in fields_of(signal)} if cuts[key] else {}
            self.pieces[key] = []
            for low, high in ranges:
                name, width = self.names[key], high - low
                if len(ranges) > 1:
                    name = self.namespace.claim(f"{name}_{fields.get((low, high), low)}")
                register = bool(clocked[key] >> low & ((1 << width) - 1))
                self.declarations[name] = "reg " if register else "wire", width
                self.pieces[key].append(
                    _Piece(low, width, name, register, g.const(signal.init >> low, width))
                )
            if len(ranges) > 1:
                self.scope.nodes[key] = g.cat(g.wire(piece.name, piece.width) for piece in self.pieces[key])
                self.assigns.append((self.names[key], self.scope.nodes[key]))

    def _overlaps(self, write: Write) -> Iterator[tuple[_Piece, int, int]]:
        """Each piece that a write touches, with the lowest bit (of the signal) and the width."""
        for piece in self.pieces[id(write.signal)]:
            low, high = max(piece.low, write.low), min(piece.low + piece.width, write.low + write.width)
            if low < high:
                yield piece, low, high - low

    def _source(self, write: Write) -> Node:
        width = write.width if write.index is None else 1
        return self.graph.take(self.values.lower(write.source, write.skip + width), write.skip, width)

    def _evaluate(self, statements: Sequence[Statement], state: ChainMap[_Piece, Node]) -> None:
        """Run combinational statements symbolically."""
        g = self.graph
        for statement in statements:
            if isinstance(statement, Write):
                source = self._source(statement)
                for piece, low, width in self._overlaps(statement):
                    if statement.index is None:
                        state[piece] = g.take(source, low - statement.low, width)
                        continue
                    index = self.values.lower(statement.index)
                    hot = g.node("<<", statement.width, g.const(1, statement.width), index)
                    hot, old = g.take(hot, low - statement.low, width), state.get(piece, piece.initial)
                    state[piece] = g.mux(source, g.binary("|", old, hot), g.binary("&", old, g.invert(hot)))
                continue
            test = self.values.lower(statement.test)
            cases = [(patterns, state.new_child()) for patterns, _ in statement.cases]
            for (_, body), (_, inner) in zip(statement.cases, cases, strict=True):
                self._evaluate(body, inner)
            for piece in dict.fromkeys(piece for _, inner in cases for piece in inner.maps[0]):
                old = state.get(piece, piece.initial)
                results = [(patterns, inner.maps[0].get(piece, old)) for patterns, inner in cases]
                state[piece] = self.values.switch(test, results, old)

    def _clocked(self, statements: Sequence[Statement]) -> Iterator[Line | Branches]:
        g = self.graph
        for statement in statements:
            if isinstance(statement, Choice):
                yield from self._clocked_choice(statement)
                continue
            source = self._source(statement)
            for piece, low, width in self._overlaps(statement):
                if statement.index is None:
                    target = bit_range(piece.name, piece.width, low - piece.low, width)
                    yield f"{target} <= ", g.take(source, low - statement.low, width), ";"
                    continue
                index, digits = self.values.lower(statement.index), (piece.width - 1).bit_length()
                position = g.binary("+", g.resize(index, digits), g.const(low - piece.low, digits))
                inside = g.below(index, width)
                guard = () if inside.equals(1) else ("if (", inside, ") ")
                yield *guard, f"{piece.name}[", position, "] <= ", source, ";"

    def _clocked_choice(self, choice: Choice) -> Iterator[Line | Branches]:
        test = self.values.lower(choice.test)
        as_case = len(choice.cases) > 2 and exact(test, [patterns for patterns, _ in choice.cases])
        arms: list[tuple[Node | str | None, Body]] = []
        otherwise: Body = []
        seen: set[str] = set()
        for patterns, body in choice.cases:
            condition = self.values.matches(test, patterns)
            if condition.equals(1):
                otherwise = list(self._clocked(body))
                break
            fresh = sorted(set(patterns or ()) - seen)
            seen.update(fresh)
            if fresh and not condition.equals(0):
                labels = (literal(int(pattern, 2), test.width) for pattern in fresh)
                arms.append((", ".join(labels) if as_case else condition, list(self._clocked(body))))
        while arms and not arms[-1][1] and not otherwise:
            arms.pop()
        if not arms:
            yield from otherwise
        else:
            last = [(None, otherwise)] if as_case or otherwise else []
            yield Branches(test if as_case else None, [*arms, *last])

    def _always(self) -> Body:
        resets: list[Line] = [
            (f"{piece.name} <= ", piece.initial, ";")
            for key, pieces in self.pieces.items()
            for piece in pieces
            if piece.clocked and not self.scope.driven[key].reset_less
        ]
        reset = [Branches(None, [(self.graph.wire("rst", 1), resets)])] if resets else []
        return [*self._clocked(self.scope.sync), *reset]

    def definition(self, modules: Sequence[str], ram_module: str) -> Definition:
        """The module, given the module name of each child."""
        state: ChainMap[_Piece, Node] = ChainMap()
        self._evaluate(self.scope.comb, state)
        wires = (piece for pieces in self.pieces.values() for piece in pieces if not piece.clocked)
        assigns = [(piece.name, state.get(piece, piece.initial)) for piece in wires] + self.assigns
        for port, value in self.ports:
            if port.output and self.names.get(id(value)) != port.name:
                assigns.append((port.name, self.values.lower(value)))
        always = self._always()

        owners = {node: name for name, node in reversed(assigns) if node.op not in ("const", "wire", "slice")}
        wired = [node for _, node in assigns]
        uses, unconditional = [*wired, *nodes_in(always)], [*wired, *nodes_in(always, nested=False)]
        printer = Printer(self.namespace, uses, unconditional, owners)
        logic = []
        for name, node in assigns:
            text = printer.definition(node) if owners.get(node) == name else printer.text(node)
            logic.append(wrap(f"  assign {name} = {text};"))
        clocked = always_block(always, printer)
        instances = list(self._instances(modules, ram_module, printer))
        events = {"comb": "*", "sync": "(posedge clk)"}
        groups = [(events[domain], group) for domain, group in self.scope.assertions.items()]
        assertions = assertion_section(groups, self.values, printer)

        registers = frozenset(name for name, (kind, _) in self.declarations.items() if kind != "wire")
        head = []
        for port, _ in self.ports:
            kind, _ = self.declarations.pop(port.name, ("wire", 0))
            head.append((f"{'output' if port.output else 'input '} {kind}", port.name, port.width))
        declared = [f"  {kind} {vector(width)}{name};" for name, (kind, width) in self.declarations.items()]
        sections = (declared, printer.wires, logic, instances, clocked, assertions)
        body = "\n\n".join("\n".join(section) for section in sections if section)
        rams = zip(
            self.instances[len(modules) :], (ram.parameters for _, ram in self.scope.rams), strict=True
        )
        return Definition(
            text=f"{port_list(head)}\n{body}\nendmodule\n",
            ports=tuple(port for port, _ in self.ports),
            instances=tuple(zip(self.instances, modules, strict=False)),
            rams=tuple(RamUse(name, shape["WIDTH"], shape["DEPTH"], 1) for name, shape in rams),
            registers=registers,
        )

    def _instances(self, modules: Sequence[str], ram_module: str, printer: Printer) -> Iterator[str]:
        def nets(ports: Mapping[str, Any]) -> list[tuple[str, str]]:
            return [(port, self.names.get(id(v)) or printer.text(self._net(v))) for port, v in ports.items()]

        for name, module, child in zip(self.instances, modules, self.children, strict=False):
            # An output that repeats another port or a constant has no signal of its own to drive.
            own = {p.name: v for p, v in child.ports if not p.output or child.names.get(id(v)) == p.name}
            spare = [(port.name, "") for port, _ in child.ports if port.name not in own]
            yield instance(module, name, [("clk", "clk"), ("rst", "rst"), *nets(own), *spare])
        for name, (_, ram) in zip(self.instances[len(modules) :], self.scope.rams, strict=True):
            shape = "#(.WIDTH({WIDTH}), .DEPTH({DEPTH}))".format(**ram.parameters)
            yield instance(
                f"{ram_module} {shape}", name, nets({port: v for port, (v, _) in ram.ports.items()})
            )

    def _net(self, value: Any) -> Node:
        self.values.need(value)
        return self.values.lower(value)
