"""Checks of users' arguments."""

from operator import index

from upn512.protocol import InputError


def whole_number(name: str, value: int, low: int, high: int) -> int:
    """`value` as an int, or `InputError` if it is no whole number from `low` to `high`."""
    try:
        if low <= index(value) <= high:
            return index(value)
    except TypeError:
        pass
    raise InputError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
