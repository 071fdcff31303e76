"""The `always` blocks of a module's clock domains, and the initial values of its registers.

Registers keep the `if` and `case` structure of their source, so a simulator skips what is not enabled.
"""

from collections.abc import Container, Iterator, Sequence

from .assertions import ASSERTIONS_MACRO
from .clocked import Always, Body, Branches, Line
from .errors import DesignError
from .nodes import Node
from .pieces import Piece, Pieces
from .statements import Choice, Statement
from .syntax import literal
from .values import exact


class Registers:
    """The registers among one scope's pieces."""

    def __init__(self, pieces: Pieces) -> None:
        self.pieces = pieces
        self.scope = pieces.scope
        self.graph = self.scope.graph
        self.values = self.scope.values
        self.all = [piece for piece in pieces if piece.domain]

    def edge(self, domain: str) -> Line:
        """The event at which a domain's registers change."""
        definition = self.scope.domains[domain]
        if (clock := self.scope.read(definition.clk)).op == "const":
            raise DesignError(f"nothing drives the clock of the domain {domain}")
        return f"{definition.clk_edge}edge ", clock

    def blocks(self) -> Iterator[Always]:
        """One block for each domain, and a second for those of its registers that reset asynchronously."""
        for domain, statements in self.scope.clocked.items():
            members = [piece for piece in self.all if piece.domain == domain]
            cleared = dict.fromkeys(piece for piece in members if self._reset(piece))
            resets: list[Line] = [(f"{piece.name} <= ", piece.initial, ";") for piece in cleared]
            reset = self._reset(next(iter(cleared))) if cleared else None
            if reset and self.scope.domains[domain].async_reset:
                either = Branches(
                    None, [(reset, resets), (None, list(self._statements(statements, cleared)))]
                )
                yield Always((*self.edge(domain), " or posedge ", reset), [either])
                members, reset = [piece for piece in members if piece not in cleared], None
            if members:
                body = list(self._statements(statements, set(members)))
                yield Always(self.edge(domain), [*body, Branches(None, [(reset, resets)])] if reset else body)

    def initial_block(self) -> list[str]:
        """The values at power-up.

        The project's own blocks are written for an ASIC, which has none. There a register with a reset
        has no value before it, and one that is `reset_less` without an `init` has none before it is written.
        """
        valued = [
            piece
            for piece in self.all
            if not self.scope.own
            or not (self._reset(piece) or (piece.signal.reset_less and not piece.signal.init))
        ]

        def block(for_assertions: bool) -> list[str]:
            lines = [
                f"    {piece.name} = {literal(piece.initial.detail, piece.width)};"
                for piece in valued
                if hasattr(piece.signal, "power_up_for_assertions") == for_assertions
            ]
            return ["  initial begin", *lines, "  end"] if lines else []

        assumed = block(True)
        return block(False) + ([f"`ifdef {ASSERTIONS_MACRO}", *assumed, "`endif"] if assumed else [])

    def triggers(self) -> Iterator[tuple[str, Node]]:
        """Each register with its clock and asynchronous reset, which reach it without waiting for an edge."""
        for piece in self.all:
            domain = self.scope.domains[str(piece.domain)]
            reset = self._reset(piece) if domain.async_reset else None
            causes = self.scope.read(domain.clk), *([reset] if reset else [])
            yield piece.name, self.graph.node("register", piece.width, *causes)

    def _reset(self, piece: Piece) -> Node | None:
        reset = self.scope.domains[str(piece.domain)].rst
        if reset is None or piece.signal.reset_less or self.scope.read(reset).equals(0):
            return None
        return self.scope.read(reset)

    def _statements(
        self, statements: Sequence[Statement], kept: Container[Piece]
    ) -> Iterator[Line | Branches]:
        g = self.graph
        for statement in statements:
            if isinstance(statement, Choice):
                yield from self._choice(statement, kept)
                continue
            source = self.pieces.source(statement)
            for piece, low, width in self.pieces.overlaps(statement):
                if piece not in kept:
                    continue
                if statement.index is None:
                    target = g.node("target", width, piece.wire, detail=low - piece.low)
                    yield target, " <= ", g.take(source, low - statement.low, width), ";"
                    continue
                index, digits = self.values.lower(statement.index), (piece.width - 1).bit_length()
                position = g.binary("+", g.resize(index, digits), g.const(low - piece.low, digits))
                inside = g.below(index, width)
                guard = () if inside.equals(1) else ("if (", inside, ") ")
                yield *guard, f"{piece.name}[", position, "] <= ", source, ";"

    def _choice(self, choice: Choice, kept: Container[Piece]) -> Iterator[Line | Branches]:
        test = self.values.lower(choice.test)
        as_case = len(choice.cases) > 2 and exact(test, [patterns for patterns, _ in choice.cases])
        arms: list[tuple[Node | str | None, Body]] = []
        otherwise: Body = []
        seen: set[str] = set()
        for patterns, body in choice.cases:
            condition = self.values.matches(test, patterns)
            if condition.equals(1):
                otherwise = list(self._statements(body, kept))
                break
            fresh = sorted(set(patterns or ()) - seen)
            seen.update(fresh)
            if fresh and not condition.equals(0):
                labels = (literal(int(pattern, 2), test.width) for pattern in fresh)
                arms.append((", ".join(labels) if as_case else condition, list(self._statements(body, kept))))
        while arms and not arms[-1][1] and not otherwise:
            arms.pop()
        if not arms:
            yield from otherwise
        else:
            last = [(None, otherwise)] if as_case or otherwise else []
            yield Branches(test if as_case else None, [*arms, *last])
