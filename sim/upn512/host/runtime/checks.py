"""Checks of users' arguments."""

from collections.abc import Iterable
from numbers import Real
from operator import index
from typing import Any

from upn512.protocol import InputError


def whole_number(name: str, value: int, low: int, high: int) -> int:
    """`value` as an int, or `InputError` if it is no whole number from `low` to `high`."""
    try:
        if low <= index(value) <= high:
            return index(value)
    except TypeError:
        pass
    raise InputError(f"{name} must be a whole number from {low} to {high}, not {value!r}")


def real_number(name: str, value: float, low: float, high: float) -> float:
    """`value` as a float, or `InputError` if it is no number from `low` to `high`."""
    if not isinstance(value, Real) or not low <= value <= high:
        raise InputError(f"{name} must be from {low} to {high}, not {value!r}")
    return float(value)


def one_of(name: str, value: str, choices: Iterable[str]) -> str:
    """`value`, or `InputError` if it is none of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(choices)}, not {value!r}")
    return value


def truth(name: str, value: bool) -> bool:
    """`value` as a bool, or `InputError` if it has no one truth value, as an array has not."""
    try:
        return bool(value)
    except ValueError:
        raise InputError(f"{name} must be true or false, not {value!r}") from None


def items_of(name: str, values: Iterable[Any], size: int | None = None) -> list[Any]:
    """`values` as a list, or `InputError` if it is no collection, or has other than `size` items."""
    try:
        items = None if isinstance(values, str) else list(values)
    except TypeError:
        items = None
    if items is None or size not in (None, len(items)):
        wanted = "a list" if size is None else f"a list of {size} items"
        raise InputError(f"{name} must be {wanted}, not {type(values).__name__}")
    return items
