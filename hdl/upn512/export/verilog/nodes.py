"""Unsigned expressions in which every operand already has the width that Verilog would give it.

Verilog never has to extend or truncate one, so its context rules cannot change a result and lint
finds no width to report. Equal expressions are one object, which lets the printer share them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False, slots=True)
class Node:
    """An operator, or one of `const`, `wire`, `slice`, `cat`, `select`, `mux` and `target`.

    A `target` is a slice of a register on the left of an assignment.
    """

    op: str
    width: int
    args: tuple["Node", ...]
    detail: Any
    """The value of a constant, the name of a wire, or the lowest bit of a slice."""

    def equals(self, value: int) -> bool:
        """Whether this is the constant `value`; -1 stands for all ones."""
        return self.op == "const" and bool(self.detail == value % (1 << self.width))


class Graph:
    """Builds the nodes of one module, folding what is constant."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[Any, ...], Node] = {}

    def node(self, op: str, width: int, *args: Node, detail: Any = None) -> Node:
        key = (op, width, args, detail)
        if key not in self._nodes:
            self._nodes[key] = Node(*key)
        return self._nodes[key]

    def const(self, value: int, width: int) -> Node:
        return self.node("const", width, detail=value % (1 << width))

    def wire(self, name: str, width: int) -> Node:
        return self.node("wire", width, detail=name)

    def take(self, node: Node, low: int, width: int) -> Node:
        """`width` bits from bit `low`."""
        if width == node.width:
            return node
        if width == 0:
            return self.const(0, 0)
        if node.op == "const":
            return self.const(node.detail >> low, width)
        if node.op == "slice":
            return self.take(node.args[0], node.detail + low, width)
        if node.op != "cat":
            return self.node("slice", width, node, detail=low)
        parts = []
        for part in node.args:
            if low < part.width:
                start = max(low, 0)
                parts.append(self.take(part, start, min(part.width, low + width) - start))
            low -= part.width
            if low + width <= 0:
                break
        return self.cat(parts)

    def cat(self, parts: Iterable[Node]) -> Node:
        """A concatenation, first part in the low bits."""
        joined: list[Node] = []
        for part in (leaf for node in parts for leaf in (node.args if node.op == "cat" else (node,))):
            if not part.width:
                continue
            last = joined[-1] if joined else None
            if last and last.op == part.op == "const":
                joined[-1] = self.const(last.detail | part.detail << last.width, last.width + part.width)
            elif (
                last
                and last.op == part.op == "slice"
                and (last.args, last.detail + last.width) == (part.args, part.detail)
            ):
                joined[-1] = self.take(last.args[0], last.detail, last.width + part.width)
            else:
                joined.append(part)
        if len(joined) < 2:
            return joined[0] if joined else self.const(0, 0)
        return self.node("cat", sum(part.width for part in joined), *joined)

    def resize(self, node: Node, width: int, signed: bool = False) -> Node:
        """Truncate or extend."""
        if width <= node.width:
            return self.take(node, 0, width)
        if signed:
            return self.cat([node, *[self.take(node, node.width - 1, 1)] * (width - node.width)])
        return self.cat([node, self.const(0, width - node.width)])

    def invert(self, node: Node) -> Node:
        if node.op == "const":
            return self.const(~node.detail, node.width)
        return node.args[0] if node.op == "~" else self.node("~", node.width, node)

    def binary(self, op: str, a: Node, b: Node) -> Node:
        """`&`, `|`, `^`, `+`, `-` or `*`, on equal widths."""
        for x, y in ((a, b), (b, a)):
            if y.equals(-1 if op == "&" else int(op == "*")) and (op != "-" or y is b):
                return x
            if (op in "&*" and y.equals(0)) or (op == "|" and y.equals(-1)):
                return y
        return self.node(op, a.width, a, b)

    def reduce(self, op: str, node: Node) -> Node:
        """`&`, `|` or `^` over all bits."""
        if node.op == "const":
            ones = node.detail.bit_count()
            return self.const({"&": ones == node.width, "|": ones > 0, "^": ones}[op], 1)
        return node if node.width == 1 else self.node(f"r{op}", 1, node)

    def equal(self, a: Node, b: Node) -> Node:
        if a is b or a.op == b.op == "const":
            return self.const(a is b, 1)
        if a.width == 1 and b.op == "const":
            return a if b.detail else self.invert(a)
        return self.node("==", 1, a, b)

    def less(self, a: Node, b: Node) -> Node:
        """Unsigned `a < b`. Lint objects to a comparison that the widths alone decide."""
        (least_a, most_a), (least_b, most_b) = _bounds(a), _bounds(b)
        if most_a < least_b or least_a >= most_b:
            return self.const(most_a < least_b, 1)
        return self.node("<", 1, a, b)

    def below(self, node: Node, limit: int) -> Node:
        """Whether `node` is less than a number of any size."""
        return self.const(1, 1) if limit >> node.width else self.less(node, self.const(limit, node.width))

    def mux(self, test: Node, yes: Node, no: Node) -> Node:
        if test.op == "const" or yes is no:
            return no if test.equals(0) else yes
        if test.op == "~":
            return self.mux(test.args[0], no, yes)
        if yes.width == 1 and no.op == "const":
            return self.binary("|", self.invert(test), yes) if no.detail else self.binary("&", test, yes)
        if yes.width == 1 and yes.op == "const":
            return self.binary("|", test, no) if yes.detail else self.binary("&", self.invert(test), no)
        return self.node("mux", yes.width, test, yes, no)

    def any_of(self, tests: Iterable[Node]) -> Node:
        return self.reduce("|", self.cat(tests))

    def choose(self, index: Node, entries: Mapping[int, Node], default: Node) -> Node:
        """The entry at `index`, as a tree: a chain of comparisons is slow in gates and in simulation."""
        entries = {key: node for key, node in entries.items() if node is not default}
        if not entries:
            return default
        if len(entries) > 2 and 2 * len(entries) >= 1 << index.width:
            return self._tree(index, {key: entries.get(key, default) for key in range(1 << index.width)})
        listed = self.any_of(self.equal(index, self.const(key, index.width)) for key in entries)
        return self.mux(listed, self._tree(index, entries), default)

    def _tree(self, index: Node, entries: Mapping[int, Node]) -> Node:
        if len(entries) == 1:
            return next(iter(entries.values()))
        bit = (min(entries) ^ max(entries)).bit_length() - 1
        high, low = ({k: node for k, node in entries.items() if k >> bit & 1 == side} for side in (1, 0))
        return self.mux(self.take(index, bit, 1), self._tree(index, high), self._tree(index, low))


def _bounds(node: Node) -> tuple[int, int]:
    least = most = 0
    for part in reversed(node.args if node.op == "cat" else (node,)):
        known = part.op == "const"
        least = least << part.width | (part.detail if known else 0)
        most = most << part.width | (part.detail if known else (1 << part.width) - 1)
    return least, most
