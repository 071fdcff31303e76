"""Amaranth values as nodes.

Amaranth widens every sum and shift so that nothing is lost. `need` first finds how many low bits of
each value are used at all, so that `lower` builds no more than those.
"""

from collections.abc import Callable, Sequence
from typing import Any

from amaranth.hdl import ClockSignal, Const, ResetSignal, Shape, Signal
from amaranth.hdl._ast import AnyValue, Concat, Operator, Part, Slice, SwitchValue

from .errors import Unsupported
from .nodes import Graph, Node

_LOW_BITS_SUFFICE = frozenset(("~", "+", "-", "*", "&", "|", "^", "<<", "u", "s"))

Patterns = Sequence[str] | None


class Values:
    """Lowers the values of one module. Call `need` for all of them before the first `lower`."""

    def __init__(self, graph: Graph, read: Callable[[Any], Node], resolve: Callable[[Any], Any]) -> None:
        self.resolve = resolve
        """Gives the signal behind a `ClockSignal` or a `ResetSignal`."""
        self.graph = graph
        self.signals: dict[int, Any] = {}
        """The signals that are read, by id."""
        self._read = read
        self._shapes: dict[int, tuple[Any, Any]] = {}
        self._needed: dict[int, int] = {}
        self._nodes: dict[int, Node] = {}

    def shape(self, value: Any) -> Any:
        if id(value) not in self._shapes:
            self._shapes[id(value)] = value.shape(), value  # holding the value keeps its id unique
        return self._shapes[id(value)][0]

    def need(self, value: Any, bits: int | None = None) -> None:
        """Note that the low `bits` of `value` are used; by default all."""
        width = self.shape(value).width
        bits = width if bits is None else min(bits, width)
        if bits <= self._needed.get(id(value), 0):
            return
        self._needed[id(value)] = bits
        if isinstance(value, Signal):
            self.signals[id(value)] = value
        elif isinstance(value, Slice):
            self.need(value.value, value.start + bits)
        elif isinstance(value, Operator):
            for position, operand in enumerate(value.operands):
                narrow = value.operator in _LOW_BITS_SUFFICE and (value.operator, position) != ("<<", 1)
                self.need(operand, bits if narrow else None)
        elif isinstance(value, Concat):
            for part in value.parts:
                self.need(part, bits)
                bits -= self.shape(part).width
        elif isinstance(value, Part):
            self.need(value.value)
            self.need(value.offset)
        elif isinstance(value, SwitchValue):
            self.need(value.test)
            for _, choice in value.cases:
                self.need(choice, bits)
        elif isinstance(value, ClockSignal | ResetSignal):
            self.need(self.resolve(value))
        elif not isinstance(value, Const):
            raise Unsupported(value.kind.name if isinstance(value, AnyValue) else type(value).__name__)

    def lower(self, value: Any, bits: int | None = None) -> Node:
        """`value`, truncated or extended to `bits`."""
        shape = self.shape(value)
        if bits == 0 or shape.width == 0:
            return self.graph.const(0, bits or 0)
        if id(value) not in self._nodes:
            self._nodes[id(value)] = self._build(value, self._needed[id(value)])
        return self.graph.resize(self._nodes[id(value)], bits or shape.width, shape.signed)

    def matches(self, test: Node, patterns: Patterns) -> Node:
        """Whether `test` fits any of the patterns; None fits all."""
        g = self.graph
        if patterns is None:
            return g.const(1, 1)
        hits = []
        for pattern in patterns:
            fixed = [(bit, int(digit)) for bit, digit in enumerate(reversed(pattern)) if digit != "-"]
            actual = g.cat(g.take(test, bit, 1) for bit, _ in fixed) if "-" in pattern else test
            hits.append(g.equal(actual, g.cat(g.const(digit, 1) for _, digit in fixed)))
        return g.any_of(hits)

    def switch(self, test: Node, cases: Sequence[tuple[Patterns, Node]], default: Node) -> Node:
        """The node of the first case that `test` fits."""
        g = self.graph
        if exact(test, [patterns for patterns, _ in cases]):
            entries: dict[int, Node] = {}
            for patterns, node in cases:
                if patterns is None:
                    return g.choose(test, entries, node)
                for pattern in patterns:
                    entries.setdefault(int(pattern, 2), node)
            return g.choose(test, entries, default)
        for patterns, node in reversed(cases):
            default = g.mux(self.matches(test, patterns), node, default)
        return default

    def _build(self, value: Any, bits: int) -> Node:
        g = self.graph
        if isinstance(value, Const):
            return g.const(value.value, bits)
        if isinstance(value, Signal):
            return self._read(value)
        if isinstance(value, Slice):
            return g.take(self.lower(value.value, value.start + bits), value.start, bits)
        if isinstance(value, Operator):
            return self._operator(value.operator, value.operands, bits)
        if isinstance(value, Concat):
            parts = []
            for part in value.parts:
                parts.append(self.lower(part, min(bits, self.shape(part).width)))
                bits -= parts[-1].width
            return g.cat(parts)
        if isinstance(value, Part):
            return self._part(value, bits)
        if isinstance(value, SwitchValue):
            test = self.lower(value.test)
            cases = [(patterns, self.lower(choice, bits)) for patterns, choice in value.cases]
            if [patterns for patterns, _ in cases] == [("0" * test.width,), None]:
                return g.mux(g.reduce("|", test), cases[1][1], cases[0][1])
            return self.switch(test, cases, g.const(0, bits))
        return self.lower(self.resolve(value))

    def _operator(self, op: str, operands: Sequence[Any], bits: int) -> Node:
        g = self.graph
        if op in ("b", "r|", "r&", "r^"):
            return g.reduce("|" if op == "b" else op[1], self.lower(operands[0]))
        if len(operands) == 1:
            node = self.lower(operands[0], bits)
            if op == "-":
                return g.binary("-", g.const(0, bits), node)
            return g.invert(node) if op == "~" else node
        if op in ("<<", ">>"):
            return self._shift(op, operands[0], self.lower(operands[1]), bits)
        if op in _LOW_BITS_SUFFICE:
            return g.binary(op, self.lower(operands[0], bits), self.lower(operands[1], bits))

        shape = Shape._unify(map(self.shape, operands))
        a, b = (self.lower(operand, max(shape.width, 1)) for operand in operands)
        if op in ("//", "%"):
            if shape.signed:
                raise Unsupported(f"signed division ({op})")
            return g.mux(g.reduce("|", b), g.node(op[0], a.width, a, b), g.const(0, a.width))
        if op in ("==", "!="):
            result = g.equal(a, b)
        else:
            a, b = (b, a) if op in (">", "<=") else (a, b)
            result = g.node("signed<", 1, a, b) if shape.signed else g.less(a, b)
        return g.invert(result) if op in ("!=", "<=", ">=") else result

    def _shift(self, op: str, value: Any, amount: Node, bits: int) -> Node:
        g = self.graph
        if op == "<<":
            node = self.lower(value, bits)
            if amount.op == "const":
                return g.take(g.cat([g.const(0, min(amount.detail, bits)), node]), 0, bits)
            return g.node("<<", bits, node, amount)
        node, signed = self.lower(value), self.shape(value).signed
        if amount.op == "const":
            low = min(amount.detail, node.width)
            return g.take(g.resize(node, low + bits, signed), low, bits)
        return g.node(">>>" if signed else ">>", node.width, node, amount)

    def _part(self, part: Any, bits: int) -> Node:
        g = self.graph
        source, offset, signed = (
            self.lower(part.value),
            self.lower(part.offset),
            self.shape(part.value).signed,
        )
        count = max(1, min(-(-source.width // part.stride), 1 << offset.width))
        index = g.take(offset, 0, (count - 1).bit_length())
        # Verilog reads X past the end of a vector, so the source grows to cover every index.
        beyond = g.take(g.resize(source, source.width + bits, signed), source.width, bits)
        source = g.resize(source, ((1 << index.width) - 1) * part.stride + bits, signed)
        if part.stride.bit_count() == 1 and index.op != "const" and source.op != "const":
            low = g.cat([g.const(0, part.stride.bit_length() - 1), index])
            inside = g.node("select", bits, source, g.resize(low, (source.width - 1).bit_length()))
        else:
            words = {word: g.take(source, word * part.stride, bits) for word in range(1 << index.width)}
            inside = g.choose(index, words, beyond)
        return g.mux(g.below(offset, 1 << index.width), inside, beyond)


def exact(test: Node, cases: Sequence[Patterns]) -> bool:
    """Whether a switch compares a number with whole values, as a Verilog `case` does."""
    return test.width > 1 and not any("-" in pattern for patterns in cases for pattern in patterns or ())
