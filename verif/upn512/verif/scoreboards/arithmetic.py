"""Which arithmetic rules a result exercised, for coverage."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from upn512.model.alu import Beat
from upn512.numerics import from_bits, numpy_dtype
from upn512.protocol import Op


def arithmetic_bins(final: Beat, operands: Sequence[int], result: int) -> Iterator[str]:
    """The bins of one element, given the bits of its operands and of its correct result."""
    dtype, shape = final.dtype, final.dtype.format
    with np.errstate(invalid="ignore"):
        *values, rounded = from_bits(np.array([*operands, result]), dtype).astype(np.float64).tolist()
    if shape is None:
        yield from ["A8.wraps"] * (final.op == Op.SUM and sum(values) != rounded)
        yield from ["A8.signs_differ"] * (final.op != Op.SUM and min(values) < 0 < max(values))
    elif any(np.isnan(values)):
        yield f"A6.nan_operand.{final.op.name.lower()}"
    elif final.op != Op.SUM:
        yield from [f"A7.both_zeros.{final.op.name.lower()}"] * (
            {0, shape.sign_bit} <= set(operands) and not rounded
        )
        yield from [f"A7.negatives.{final.op.name.lower()}"] * (len(set(values)) > 1 and max(values) < 0)
    elif any(np.isinf(values)):
        yield from ["A6.opposite_infinities"] * bool(np.isnan(rounded))
        yield from ["A5.infinite_operand"] * bool(np.isfinite(rounded))
    elif not np.isfinite(rounded):
        yield "A4.infinity" if shape.has_infinity else "A4.nan"
    elif (exact := sum(map(Fraction, values))) == 0:
        yield "A3.minus_zero" if result else "A3.cancels" if any(values) else "A3.plus_zero"
    elif exact == rounded:
        yield "A2.subnormal_result" if result & shape.sign_bit - 1 < 1 << shape.fraction_bits else "A1.exact"
    elif final.saturate and abs(exact) > abs(rounded) * 1.25:
        yield "A5.saturates"
    else:
        mirrored = 2 * exact - Fraction(rounded)
        with np.errstate(over="ignore", invalid="ignore"):
            tie = float(np.array(float(mirrored)).astype(numpy_dtype(dtype))) == mirrored
        yield "A1.tie" if tie else "A1.rounded"
