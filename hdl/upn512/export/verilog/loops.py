"""Finds combinational loops, bit by bit and across modules.

The search follows ranges of bits. Slices, concatenations and bitwise logic pass a range on, and any
other operator depends on all of its operands. A range that leads back to itself is a loop. So one
field of a struct may depend on another, and a bit of a vector on its neighbour.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from .errors import DesignError
from .nodes import Node

_BITWISE = frozenset(("~", "&", "|", "^"))
_NAMES_SHOWN = 12

_Range = tuple[Node, int, int]
"""A node, the lowest bit and the width."""


class Output(NamedTuple):
    """An output of an instance. `net` gives the node on one of that instance's inputs."""

    module: "Paths"
    port: str
    net: Callable[[str], Node]


class Paths:
    """The combinational paths of one module."""

    def __init__(self, drivers: Mapping[str, Node | Output], ports: Iterable[tuple[Node, bool]]) -> None:
        """`drivers` has what each wire follows, and `ports` each port's wire and whether it is an output."""
        self._drivers = drivers
        ports = list(ports)
        self._inputs = {wire for wire, output in ports if not output}
        self._outputs = {wire.detail: wire for wire, output in ports if output}
        self._known: dict[tuple[str, int, int], list[_Range]] = {}

    def check(self, wires: Iterable[Node]) -> None:
        """Raise `DesignError` if there is a loop behind one of `wires`."""
        try:
            TopologicalSorter(self._behind(map(_whole, wires))).prepare()
        except CycleError as error:
            names = [node.detail for node, _, _ in error.args[1][1:] if node.op == "wire"]
            steps = [*names[:_NAMES_SHOWN], *["..."] * (len(names) > _NAMES_SHOWN), names[0]]
            raise DesignError(f"a combinational loop runs through {' -> '.join(steps)}") from None

    def inputs_behind(self, port: str, low: int, width: int) -> list[_Range]:
        """The bits of the inputs that some bits of an output follow."""
        if (port, low, width) not in self._known:
            behind = self._behind([(self._outputs[port], low, width)])
            self._known[port, low, width] = [bits for bits in behind if bits[0] in self._inputs]
        return self._known[port, low, width]

    def _behind(self, starts: Iterable[_Range]) -> dict[_Range, list[_Range]]:
        graph: dict[_Range, list[_Range]] = {}
        pending = list(starts)
        while pending:
            if (bits := pending.pop()) not in graph:
                graph[bits] = list(self._sources(*bits))
                pending += graph[bits]
        return graph

    def _sources(self, node: Node, low: int, width: int) -> Iterator[_Range]:
        if node.op == "wire":
            driver = self._drivers.get(node.detail)
            if isinstance(driver, Output):
                for port, start, bits in driver.module.inputs_behind(driver.port, low, width):
                    yield driver.net(port.detail), start, bits
            elif driver:
                yield driver, low, width
        elif node.op == "slice":
            yield node.args[0], node.detail + low, width
        elif node.op == "cat":
            for part in node.args:
                if (start := max(low, 0)) < (end := min(low + width, part.width)):
                    yield part, start, end - start
                low -= part.width
        elif node.op == "mux":
            yield _whole(node.args[0])
            yield from ((arg, low, width) for arg in node.args[1:])
        elif node.op in _BITWISE:
            yield from ((arg, low, width) for arg in node.args)
        else:
            yield from map(_whole, node.args)


def _whole(node: Node) -> _Range:
    return node, 0, node.width
