"""Checks of the arguments that several calls share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from upn512.numerics import dtype_of, numpy_dtype
from upn512.protocol import DType, InputError, Op
from upn512.protocol.ethernet import ETHERNET_FIELDS
from upn512.protocol.transport import MAX_TRANSFER_BYTES

from ..runtime.checks import whole_number
from ..runtime.memory import native

Shape = int | Sequence[int]
Type = DType | DTypeLike

_MOST_DIMENSIONS = 32


def checked_priority(priority: int) -> int:
    """A priority that a frame's VLAN tag can hold."""
    return whole_number("a priority", priority, 0, (1 << ETHERNET_FIELDS["priority"].bits) - 1)


def checked_op(op: Op | str) -> Op:
    """An operation, given by its name in any letter case."""
    if isinstance(op, Op):
        return op
    if not isinstance(op, str) or op.upper() not in Op.__members__:
        raise InputError(f"{op!r} is not one of the operations sum, min, max, avg")
    return Op[op.upper()]


def checked_out_dtype(out_dtype: Type | None) -> DType | None:
    """An operand type, given in any form that names one."""
    return None if out_dtype is None else dtype_of(_numpy_type(out_dtype))


def checked_layout(shape: Shape, dtype: Type) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """The shape, NumPy type and size in bytes of an array that a region could hold."""
    given = shape if isinstance(shape, Sequence) or np.ndim(shape) == 1 else (shape,)
    sides = tuple(whole_number("a dimension", side, 0, MAX_TRANSFER_BYTES) for side in given)  # type: ignore[union-attr]
    whole_number("the number of dimensions", len(sides), 0, _MOST_DIMENSIONS)
    element = _numpy_type(dtype)
    whole_number("an array's size", math.prod(filter(None, sides)) * element.itemsize, 0, MAX_TRANSFER_BYTES)
    return sides, element, math.prod(sides) * element.itemsize


def _numpy_type(dtype: Type) -> np.dtype[Any]:
    named = {each.label: each for each in DType}.get(dtype, dtype) if isinstance(dtype, str) else dtype
    try:
        found = numpy_dtype(named) if isinstance(named, DType) else np.dtype(named)
    except (TypeError, ValueError, SyntaxError):
        raise InputError(f"{dtype!r} is not a type of element") from None
    if found.hasobject or not found.itemsize or found.shape:
        raise InputError(f"{dtype!r} is not a type of number")
    return native(found)
