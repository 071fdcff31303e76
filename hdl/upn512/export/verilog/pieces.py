"""Splits each signal that a module drives into wires and registers, and evaluates the wires.

Each separately assigned range has a wire of its own, so that one may depend on another. They become
continuous assignments, which cannot infer a latch or be left at X by a simulator.
"""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from .errors import DesignError
from .fields import Field, field_at, spans_of
from .names import Namespace
from .nodes import Node
from .scope import Scope
from .statements import Statement, Write, writes


@dataclass(eq=False)
class Piece:
    """Bits of `signal` from `low`. They are a register of `domain`, or a wire if that is None."""

    signal: Any
    low: int
    wire: Node
    domain: str | None
    initial: Node

    @property
    def name(self) -> str:
        return str(self.wire.detail)

    @property
    def width(self) -> int:
        return self.wire.width


class Pieces:
    """The pieces of one scope's signals. A signal of several pieces is read as their concatenation."""

    def __init__(self, scope: Scope, names: Mapping[int, str], namespace: Namespace) -> None:
        self.scope = scope
        self.graph = g = scope.graph
        self.of: dict[int, list[Piece]] = {}
        """By the signal's id."""

        clocked: dict[int, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        for domain, statements in scope.clocked.items():
            for write in writes(statements):
                clocked[id(write.signal)][domain] |= write.mask
        cuts: dict[int, set[int]] = defaultdict(set)
        for write in writes(scope.comb):
            if any(mask & write.mask for mask in clocked.get(id(write.signal), {}).values()):
                raise DesignError(f"{write.signal.name} is both a wire and a register")
            cuts[id(write.signal)] |= {write.low, write.low + write.width}
        for key, masks in clocked.items():
            for mask in masks.values():  # bits that are never assigned are constants, not registers
                edges = mask ^ mask << 1
                cuts[key] |= {bit for bit in range(edges.bit_length()) if edges >> bit & 1}

        for key, signal in scope.driven.items():
            if key in scope.from_cells:
                continue
            ranges = [(low, high - low) for low, high in pairwise(sorted(cuts[key] | {0, len(signal)}))]
            spans = spans_of(signal) if len(ranges) > 1 else []
            self.of[key] = []
            for low, width in ranges:
                name = names[key]
                if len(ranges) > 1:
                    name = namespace.claim(f"{name}_{_suffix(spans, low, width)}")
                domains = [domain for domain, mask in clocked[key].items() if mask >> low & 1]
                if len(domains) > 1:
                    raise DesignError(f"{signal.name} is a register of both {domains[0]} and {domains[1]}")
                initial = g.const(signal.init >> low, width)
                self.of[key].append(
                    Piece(signal, low, g.wire(name, width), next(iter(domains), None), initial)
                )
            if len(ranges) > 1:
                scope.nodes[key] = g.cat(piece.wire for piece in self.of[key])

    def __iter__(self) -> Iterator[Piece]:
        return (piece for pieces in self.of.values() for piece in pieces)

    def overlaps(self, write: Write) -> Iterator[tuple[Piece, int, int]]:
        """Each piece that a write touches, with the lowest bit (of the signal) and the width."""
        for piece in self.of[id(write.signal)]:
            low, high = max(piece.low, write.low), min(piece.low + piece.width, write.low + write.width)
            if low < high:
                yield piece, low, high - low

    def source(self, write: Write) -> Node:
        """What a write assigns."""
        width = write.width if write.index is None else 1
        return self.graph.take(self.scope.values.lower(write.source, write.skip + width), write.skip, width)

    def wires(self) -> list[tuple[str, Node]]:
        """The name and the value of each piece that is no register."""
        state: ChainMap[Piece, Node] = ChainMap()
        self._evaluate(self.scope.comb, state)
        return [(piece.name, state.get(piece, piece.initial)) for piece in self if piece.domain is None]

    def _evaluate(self, statements: Sequence[Statement], state: ChainMap[Piece, Node]) -> None:
        """Run combinational statements symbolically."""
        g, values = self.graph, self.scope.values
        for statement in statements:
            if isinstance(statement, Write):
                source = self.source(statement)
                for piece, low, width in self.overlaps(statement):
                    if statement.index is None:
                        state[piece] = g.take(source, low - statement.low, width)
                        continue
                    index = values.lower(statement.index)
                    hot = g.node("<<", statement.width, g.const(1, statement.width), index)
                    hot, old = g.take(hot, low - statement.low, width), state.get(piece, piece.initial)
                    state[piece] = g.mux(source, g.binary("|", old, hot), g.binary("&", old, g.invert(hot)))
                continue
            test = values.lower(statement.test)
            cases = [(patterns, state.new_child()) for patterns, _ in statement.cases]
            for (_, body), (_, inner) in zip(statement.cases, cases, strict=True):
                self._evaluate(body, inner)
            for piece in dict.fromkeys(piece for _, inner in cases for piece in inner.maps[0]):
                old = state.get(piece, piece.initial)
                results = [(patterns, inner.maps[0].get(piece, old)) for patterns, inner in cases]
                state[piece] = values.switch(test, results, old)


def _suffix(spans: Sequence[Field], low: int, width: int) -> str:
    """What tells a piece from the others of its signal: its fields, or else its lowest bit."""
    first, last = field_at(spans, low, width), field_at(spans, low + width - 1, 1)
    if not first or not last:
        return str(low)
    if (first[0], low, width) in spans:
        return first[0]
    return f"{first[0]}_{first[1]}" if first[0] == last[0] else f"{first[0]}_to_{last[0].rpartition('.')[2]}"
