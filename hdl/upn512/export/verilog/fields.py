"""The named bit ranges of a signal that holds a struct."""

from collections.abc import Iterator
from typing import Any

from amaranth.hdl import Format


def fields_of(signal: Any) -> tuple[tuple[str, int, int], ...]:
    """(name, lowest bit, width) of each field, with those of an inner struct as `outer.inner`."""
    # A plain signal has lost its layout, but keeps the format that was made from it.
    return tuple(field for field in _leaves(getattr(signal, "_format", None), "", 0) if field[2])


def _leaves(shape: Any, prefix: str, low: int) -> Iterator[tuple[str, int, int]]:
    if not isinstance(shape, Format.Struct):
        return
    widths = {
        name: len(field._chunks[0][0] if isinstance(field, Format) else field._value)
        for name, field in shape._fields.items()
    }
    if sum(widths.values()) != len(shape._value):  # a union
        return
    for name, field in shape._fields.items():
        yield from list(_leaves(field, f"{prefix}{name}.", low)) or [(f"{prefix}{name}", low, widths[name])]
        low += widths[name]
