"""The arithmetic of `hierarchical`: the type of its partial results, and the step after the last."""

import numpy as np

from upn512.numerics import convert
from upn512.numerics.formats import Array
from upn512.protocol import DType, Op

from .call import Call

Leaves = tuple[tuple[int, ...], ...]
"""A group's ranks on each of its leaves."""


def stage(call: Call) -> Call:
    """What each tier does: floats are added in FP32, and saturate only if the result has that type."""
    dtype = DType.FP32 if call.op.adds and call.dtype.format is not None else call.dtype
    op = Op.SUM if call.op.adds else call.op
    saturate = call.saturate and call.result_dtype is dtype
    return Call(call.kind, dtype=dtype, op=op, saturate=saturate, priority=call.priority)


def finished(call: Call, total: Array, ranks: int) -> Array:
    """The result for the total over all leaves."""
    if call.op is Op.AVG:
        with np.errstate(invalid="ignore"):
            total = total.astype(np.float64) / ranks
    return convert(total, call.result_dtype, saturate=call.saturate)
