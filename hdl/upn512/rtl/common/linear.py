"""Functions that are linear over GF(2), as XOR networks."""

from collections.abc import Callable
from typing import Any

from amaranth.hdl import Cat


def xor_masks(function: Callable[[int], int], inputs: int, outputs: int) -> tuple[int, ...]:
    """For each output bit of a linear function, the input bits that it is the XOR of."""
    columns = [function(1 << bit) for bit in range(inputs)]
    return tuple(
        sum((column >> row & 1) << bit for bit, column in enumerate(columns)) for row in range(outputs)
    )


def xor_network(value: Any, masks: tuple[int, ...]) -> Any:
    """The function of `xor_masks`, applied to `value`."""
    return Cat((value & mask).xor() for mask in masks)


def linear(value: Any, function: Callable[[int], int], outputs: int) -> Any:
    """A linear function of `value`."""
    return xor_network(value, xor_masks(function, len(value), outputs))
