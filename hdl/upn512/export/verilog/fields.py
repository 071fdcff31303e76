"""The named bit ranges of a signal that holds a struct."""

from collections.abc import Iterator, Sequence
from typing import Any

from amaranth.hdl import Format

Field = tuple[str, int, int]
"""The name, the lowest bit and the width."""


def fields_of(signal: Any) -> tuple[Field, ...]:
    """Each field, with those of an inner struct as `outer.inner`."""
    # A plain signal has lost its layout, but keeps the format that was made from it.
    return tuple(field for field in _leaves(getattr(signal, "_format", None), "", 0) if field[2])


def _leaves(shape: Any, prefix: str, low: int) -> Iterator[Field]:
    if not isinstance(shape, Format.Struct):
        return
    widths = {name: _width(field) for name, field in shape._fields.items()}
    if sum(widths.values()) != len(shape._value):  # a union
        return
    for name, field in shape._fields.items():
        yield from list(_leaves(field, f"{prefix}{name}.", low)) or [(f"{prefix}{name}", low, widths[name])]
        low += widths[name]


def spans_of(signal: Any) -> list[Field]:
    """The fields at every depth, outer ones first. An array of structs counts as a struct of them."""
    return [span for span in _spans(getattr(signal, "_format", None), "", 0) if span[2]]


def field_at(spans: Sequence[Field], low: int, width: int) -> tuple[str, int] | None:
    """The field that is exactly these bits, or else the innermost with bit `low`, and that bit's offset."""
    exact = [name for name, start, bits in spans if (start, bits) == (low, width)]
    around = [(name, low - start) for name, start, bits in spans if start <= low < start + bits]
    return (exact[-1], 0) if exact else around[-1] if around else None


def _spans(shape: Any, prefix: str, low: int) -> Iterator[Field]:
    if isinstance(shape, Format.Struct):
        fields = shape._fields
    elif isinstance(shape, Format.Array) and any(isinstance(f, Format.Struct) for f in shape._fields):
        fields = dict(enumerate(shape._fields))
    else:
        return
    if sum(map(_width, fields.values())) != len(shape._value):  # a union
        return
    for name, field in fields.items():
        yield f"{prefix}{name}", low, _width(field)
        yield from _spans(field, f"{prefix}{name}.", low)
        low += _width(field)


def _width(field: Any) -> int:
    return len(field._chunks[0][0] if isinstance(field, Format) else field._value)
