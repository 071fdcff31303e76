"""The signals of a design that are worth a look, block by block. This module does not import Amaranth."""

from collections.abc import Iterator
from typing import NamedTuple

INPUT, OUTPUT, INSIDE = "inputs", "outputs", "inside"
"""What a signal is to its block."""


class Names(NamedTuple):
    """What the values of a signal are called."""

    title: str
    values: tuple[tuple[int, str], ...]


class Trace(NamedTuple):
    """`width` bits from bit `low` of the Verilog signal `signal`, which has `size` bits."""

    label: str
    signal: str
    size: int
    low: int
    width: int
    names: Names | None = None
    role: str = INSIDE


class Block(NamedTuple):
    """A group in the view. Its signals and children lie in the instance `scope` below its parent's."""

    title: str
    scope: str
    traces: tuple[Trace, ...] = ()
    children: tuple["Block", ...] = ()

    def find(self, path: str) -> Iterator["Block"]:
        """The block, if any, at a path of titles joined by dots. Its scope is then relative to this one's."""
        title, _, rest = path.partition(".")
        for child in self.children:
            if child.title == title:
                inner = child.find(rest) if rest else [child._replace(scope="")]
                yield from (block._replace(scope=join(child.scope, block.scope)) for block in inner)

    def walk(self, parent: str = "") -> Iterator[tuple[str, Trace]]:
        """Every trace, with the path of its scope."""
        path = join(parent, self.scope)
        yield from ((path, trace) for trace in self.traces)
        for child in self.children:
            yield from child.walk(path)


def join(*scopes: str) -> str:
    """A hierarchical name; empty parts are left out."""
    return ".".join(filter(None, scopes))
