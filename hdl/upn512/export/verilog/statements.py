"""Amaranth statements, reduced to writes of plain bit ranges and choices between them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from amaranth.hdl import Const, Signal
from amaranth.hdl._ast import Assign, Concat, Operator, Part, Property, Slice, Switch, SwitchValue

from .errors import DesignError, Unsupported
from .values import Patterns, Values


@dataclass
class Write:
    """Bits of `source` from `skip` go to `width` bits of `signal` from `low`.

    With an `index`, one bit goes to that position within the range.
    """

    signal: Any
    low: int
    width: int
    source: Any
    skip: int
    index: Any = None

    @property
    def mask(self) -> int:
        """The bits of `signal` that it may change."""
        return (1 << self.width) - 1 << self.low


@dataclass
class Choice:
    """The first case that `test` fits runs."""

    test: Any
    cases: list[tuple[Patterns, list["Statement"]]]


Statement = Write | Choice


def simplify(statements: Iterable[Any], values: Values) -> list[Statement]:
    """Flatten assignment targets and note what is read. Assertions are left to `find_assertions`."""
    result: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Assign):
            width = values.shape(statement.lhs).width
            values.need(statement.rhs, width)
            result += _assign(statement.lhs, 0, width, statement.rhs, 0, values)
        elif isinstance(statement, Switch):
            cases = [(patterns, simplify(body, values)) for patterns, body, _ in statement.cases]
            if any(body for _, body in cases):
                values.need(statement.test)
                result.append(Choice(statement.test, cases))
        elif not isinstance(statement, Property):
            raise Unsupported(type(statement).__name__)
        elif statement.kind is not Property.Kind.Assert:
            raise Unsupported(statement.kind.name)
    return result


def writes(statements: Iterable[Statement]) -> Iterator[Write]:
    """Every write, under whatever condition."""
    for statement in statements:
        if isinstance(statement, Write):
            yield statement
        else:
            for _, body in statement.cases:
                yield from writes(body)


def _assign(target: Any, low: int, width: int, source: Any, skip: int, values: Values) -> list[Statement]:
    width = min(width, values.shape(target).width - low)
    if width <= 0:
        return []
    target = values.resolve(target)
    if isinstance(target, Signal):
        return [Write(target, low, width, source, skip)]
    if isinstance(target, Slice):
        return _assign(target.value, target.start + low, width, source, skip, values)
    if isinstance(target, Operator):  # as_signed or as_unsigned
        return _assign(target.operands[0], low, width, source, skip, values)
    if isinstance(target, Concat):
        result = []
        for part in target.parts:
            before = max(-low, 0)
            result += _assign(part, low + before, width - before, source, skip + before, values)
            low -= values.shape(part).width
        return result
    if isinstance(target, SwitchValue):
        values.need(target.test)
        cases = [(fits, _assign(entry, low, width, source, skip, values)) for fits, entry in target.cases]
        return [Choice(target.test, cases)]
    if not isinstance(target, Part):
        raise DesignError(f"{target!r} cannot be assigned")
    values.need(target.offset)
    size, digits = values.shape(target.value).width, values.shape(target.offset).width
    if target.width == target.stride == 1 and size > 1 and not isinstance(target.offset, Const):
        # One indexed write, not a case for each bit: these are bitmaps with a bit for every port.
        match _assign(target.value, 0, size, source, skip, values):
            case [Write(index=None) as whole]:
                whole.index = target.offset
                return [whole]
    cases = []
    for word in range(min(-(-size // target.stride), 1 << digits)):
        body = _assign(target.value, word * target.stride + low, width, source, skip, values)
        cases.append(((f"{word:0{digits}b}",) if digits else None, body))
    return [Choice(target.offset, cases)]
