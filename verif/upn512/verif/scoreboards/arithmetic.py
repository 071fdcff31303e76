"""Which arithmetic rules a result exercised, for coverage."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from upn512.model.alu import Beat
from upn512.numerics import from_bits, numpy_dtype
from upn512.protocol import DType, Op
from upn512.protocol.operands import widened_to


def arithmetic_bins(final: Beat, operands: Sequence[int], result: int) -> Iterator[str]:
    """The bins of one element, given the bits of its operands and of its correct result."""
    wider = widened_to(final.widen)
    for name in _plain_bins(final, final.dtype if wider is None else wider, operands, result):
        # A mean and a wider result meet the same rules on other paths, so they have bins of their own.
        rules = [*["A12"] * (final.op == Op.AVG), *["A13"] * (wider is not None)]
        yield from [f"{rule}.{name.partition('.')[2]}" for rule in rules] or [name]


def _plain_bins(final: Beat, dtype: DType, operands: Sequence[int], result: int) -> Iterator[str]:
    shape, operand_shape = dtype.format, final.dtype.format
    with np.errstate(invalid="ignore"):
        values = from_bits(np.array(operands), final.dtype).astype(np.float64).tolist()
        rounded = float(from_bits(np.array(result), dtype))
    if shape is None or operand_shape is None:
        yield from ["A8.wraps"] * (final.op == Op.SUM and sum(values) != rounded)
        yield from ["A8.signs_differ"] * (final.op != Op.SUM and min(values) < 0 < max(values))
    elif any(np.isnan(values)):
        yield f"A6.nan_operand.{final.op.name.lower()}"
    elif not final.op.adds:
        yield from [f"A7.both_zeros.{final.op.name.lower()}"] * (
            {0, operand_shape.sign_bit} <= set(operands) and not rounded
        )
        yield from [f"A7.negatives.{final.op.name.lower()}"] * (len(set(values)) > 1 and max(values) < 0)
    elif any(np.isinf(values)):
        yield from ["A6.opposite_infinities"] * bool(np.isnan(rounded))
        yield from ["A5.infinite_operand"] * bool(np.isfinite(rounded))
    elif not np.isfinite(rounded):
        yield "A4.infinity" if shape.has_infinity else "A4.nan"
    elif (exact := sum(map(Fraction, values)) / Fraction(len(values) if final.op == Op.AVG else 1)) == 0:
        yield "A3.minus_zero" if result else "A3.cancels" if any(values) else "A3.plus_zero"
    elif not rounded:
        yield "A2.underflow_negative" if result else "A2.underflow_positive"
    elif exact == rounded:
        yield "A2.subnormal_result" if result & shape.sign_bit - 1 < 1 << shape.fraction_bits else "A1.exact"
    elif final.saturate and abs(exact) > abs(rounded) * 1.25:
        yield "A5.saturates"
    else:
        mirrored = 2 * exact - Fraction(rounded)
        with np.errstate(over="ignore", invalid="ignore"):
            tie = float(np.array(float(mirrored)).astype(numpy_dtype(dtype))) == mirrored
        yield "A1.tie" if tie else "A1.rounded"
