"""`Assert` statements, as a section of a module that only the macro `UPN_ASSERTIONS` switches on.

A simulator stops with `$fatal` and the message. With `FORMAL` defined too, as by Yosys's
`read_verilog -formal`, each is an `assert` whose label is made from the message.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from amaranth.hdl._ast import Const, Property, Switch, SwitchValue

from .clocked import Line, line_text
from .errors import Unsupported
from .nodes import Node
from .printer import Printer
from .syntax import string, wrap
from .values import Patterns, Values

ASSERTIONS_MACRO = "UPN_ASSERTIONS"

_CONVERSIONS = {"": "%0d", "d": "%0d", "b": "%0b", "o": "%0o", "x": "%0h", "s": "%0s"}
_CONVERSIONS |= {f"#{base}": f"0{base}{_CONVERSIONS[base]}" for base in "box"}
_LABEL_CHARACTERS = 60

_Case = tuple[Any, Sequence[Patterns], Patterns]
"""A value, the patterns that it must not fit, and those that it must."""


@dataclass(frozen=True)
class Assertion:
    """`holds` must be true whenever all of `cases` are taken. `chunks` are its message's text and values."""

    cases: tuple[_Case, ...]
    holds: Any
    chunks: Sequence[str | tuple[Any, str]]


def find_assertions(
    statements: Iterable[Any], values: Values, cases: tuple[_Case, ...] = ()
) -> Iterator[Assertion]:
    """The assertions among Amaranth statements. What they read is noted in `values`."""
    for statement in statements:
        if isinstance(statement, Switch):
            earlier: list[Patterns] = []
            for patterns, body, _ in statement.cases:
                yield from find_assertions(body, values, (*cases, (statement.test, tuple(earlier), patterns)))
                earlier.append(patterns)
        elif isinstance(statement, Property):
            chunks = statement.message._chunks if statement.message else ()
            shown = [chunk for chunk in chunks if not isinstance(chunk, str)]
            for _, spec in shown:
                if spec not in _CONVERSIONS:
                    raise Unsupported(f"the format {{:{spec}}} in the message of an Assert")
            for value in (statement.test, *(case[0] for case in cases), *(value for value, _ in shown)):
                values.need(value)
            yield Assertion(cases, statement.test, chunks)


def assertion_section(
    groups: Sequence[tuple[Line | None, Sequence[Assertion]]], values: Values, outer: Printer
) -> list[str]:
    """The lines of the section, from the assertions of each clock edge, or of None for `comb`."""
    lowered = [
        (event, [(a, _broken(a, values), list(_arguments(a, values))) for a in assertions])
        for event, assertions in groups
    ]
    if not lowered:
        return []
    # A broken condition is printed twice, which gives it a wire.
    printer = outer.beside(
        node for _, group in lowered for _, broken, shown in group for node in (broken, broken, *dict(shown))
    )
    proved, simulated = [], []
    for event, group in lowered:
        opening = f"  always @({line_text(event, printer) if event else '*'}) begin"
        proved.append(opening)
        simulated.append(opening)
        if not event:
            simulated += ["`ifndef VERILATOR", "    #0;  // lets glitches pass", "`endif"]
        for assertion, broken, shown in group:
            words = " ".join(chunk for chunk in assertion.chunks if isinstance(chunk, str))
            label = printer.names.claim(f"{words[:_LABEL_CHARACTERS] or 'assertion'}_holds".lower())
            proved.append(wrap(f"    {label}: assert (!{printer.operand(broken)});"))
            arguments = "".join(", " + form.format(printer.text(node)) for node, form in shown)
            simulated.append(wrap(f"    if ({printer.text(broken)})"))
            simulated.append(f"      $fatal(1, {string(_template(assertion))}{arguments});")
        proved.append("  end")
        simulated.append("  end")
    return [
        f"`ifdef {ASSERTIONS_MACRO}",
        "  // verilator coverage_off",
        *printer.constants,
        *printer.wires,
        *("`ifdef FORMAL", *proved, "`else", *simulated, "`endif"),
        "  // verilator coverage_on",
        "`endif",
    ]


def _broken(assertion: Assertion, values: Values) -> Node:
    g = values.graph
    broken = g.invert(g.reduce("|", values.lower(assertion.holds)))
    for value, earlier, patterns in reversed(assertion.cases):
        test = values.lower(value)
        passed_over = g.invert(g.any_of(values.matches(test, other) for other in earlier))
        broken = g.binary("&", g.binary("&", passed_over, values.matches(test, patterns)), broken)
    return broken


def _template(assertion: Assertion) -> str:
    parts = (c.replace("%", "%%") if isinstance(c, str) else _CONVERSIONS[c[1]] for c in assertion.chunks)
    return "".join(parts) or "an assertion does not hold"


def _arguments(assertion: Assertion, values: Values) -> Iterator[tuple[Node, str]]:
    """Each value of the message, with a form that has `{}` for its text."""
    for value, spec in (chunk for chunk in assertion.chunks if not isinstance(chunk, str)):
        node = (
            _characters(value, values) if spec == "s" and len(value) else values.lower(value, len(value) or 1)
        )
        yield node, "$signed({})" if values.shape(value).signed and spec in ("", "d") else "{}"


def _characters(value: Any, values: Values) -> Node:
    """Amaranth has a string's first character in the low bits, and Verilog its last."""
    g, width = values.graph, len(value)
    if isinstance(value, SwitchValue) and all(isinstance(name, Const) for _, name in value.cases):
        # The names of an enumeration, each without the padding of the longest.
        names = [(fits, g.resize(_characters(name, values), width)) for fits, name in value.cases]
        return values.switch(values.lower(value.test), names, g.const(0, width))
    return g.cat(g.take(values.lower(value), low, 8) for low in reversed(range(0, width - 7, 8)))
