"""A block's docstring, and what its `Members` section says of each port, as Verilog comments."""

import re
from collections.abc import Iterator
from functools import cache
from textwrap import wrap
from typing import Any, NamedTuple

from amaranth.lib import wiring
from docstring_parser.numpydoc import NumpydocParser, ParamSection

from .design import Port

_COLUMNS = 112
_PARSER = NumpydocParser([ParamSection("Members", "member")])  # type: ignore[arg-type]
# Tools take a comment that starts with one of these words for an order.
_DIRECTIVE = re.compile(
    r"^\s*(verilator|synthesis|synopsys|pragma|cadence|ambit|altera|xilinx|exemplar|coverage|psl)\w*",
    re.IGNORECASE,
)


class _Entry(NamedTuple):
    """One entry of a `Members` section. `<i>` in a name stands for any number."""

    names: tuple[str, ...]
    meaning: str


def comment(text: str) -> str:
    """Text as lines of comment, in ASCII, that no tool acts on."""
    lines = (line.encode("ascii", "namereplace").decode() for line in text.splitlines())
    lines = (_DIRECTIVE.sub(r'"\g<0>"', re.sub(r"[\x00-\x1f\x7f]", " ", line)).rstrip() for line in lines)
    # A backslash would join the next line to the comment, and Yosys reads `*/` as its end.
    lines = (re.sub(r"\\$", r"\\ .", line).replace("*/", "* /") for line in lines)
    return "".join(f"// {line}".rstrip() + "\n" for line in lines)


def description(block: Any) -> str:
    """The comment above a block's module. A library's block gets only its docstring's first line."""
    documented = [kind for kind in type(block).__mro__ if kind.__doc__ and kind.__module__ != "builtins"]
    if not documented or documented[0] is wiring.Component:
        return ""
    text, _ = _parse(documented[0])
    return comment(text.partition("\n")[0] if documented[0].__module__.startswith("amaranth.") else text)


def meanings(component: Any) -> dict[str, list[str]]:
    """What the docstrings say of each port, by its flat name: first the block's, then the interface's."""
    found = {}
    for path, _, _ in component.signature.flatten(component):
        owner, signature, notes = component, component.signature, []
        for name in (step for step in path if isinstance(step, str)):
            if entry := _entry(type(owner), name):
                notes.append(f"{', '.join(entry.names)}: {entry.meaning}")
            if (member := signature.members[name]).is_signature:
                signature = member.signature
                owner = signature.flip() if isinstance(signature, wiring.FlippedSignature) else signature
        found["_".join(map(str, path))] = notes
    return found


class PortNotes:
    """The comment above each port of a module, in the order of their declaration."""

    def __init__(self, component: Any) -> None:
        self._meanings = meanings(component) if component is not None else {}
        self._previous: list[str] = []
        self._families: set[str] = set()

    def above(self, member: str, port: Port) -> str:
        """What the port before has not said already. Of numbered ports only the first has a comment."""
        notes, previous = self._meanings.get(member, []), self._previous
        self._previous = notes
        family = re.sub(r"\d+", "", member)
        if family in self._families and any("<i>" in note for note in notes):
            return ""
        self._families.add(family)
        lines = [
            line
            for depth, note in enumerate(notes)
            if notes[: depth + 1] != previous[: depth + 1]
            for line in _paragraph(note, depth)
        ]
        if port.fields:
            places = (f"[{f'{low + bits - 1}:' * (bits > 1)}{low}]{name}" for name, low, bits in port.fields)
            lines += (line.replace("]", "] ") for line in _paragraph(", ".join(places), len(notes)))
        return comment("\n".join(lines))


def _paragraph(text: str, depth: int) -> Iterator[str]:
    indent = "  " * depth
    yield from wrap(text, _COLUMNS - 12, initial_indent=indent, subsequent_indent=indent + "  ")


@cache
def _parse(kind: type) -> tuple[str, tuple[_Entry, ...]]:
    parsed = _PARSER.parse(kind.__doc__)
    entries = (
        _Entry(tuple(re.split(r",\s*", entry.args[1])), " ".join((entry.description or "").split()))
        for entry in parsed.meta
    )
    return (parsed.description or "").strip(), tuple(entries)


def _entry(kind: type, member: str) -> _Entry | None:
    numbered = re.sub(r"\d+", "<i>", member, count=1)
    own = (base for base in kind.__mro__ if base.__doc__ and not base.__module__.startswith("amaranth."))
    entries = (entry for base in own for entry in _parse(base)[1])
    return next((entry for entry in entries if member in entry.names or numbered in entry.names), None)
