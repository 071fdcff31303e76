"""Exact Sum, Min, Max and mean over the ranks of an array."""

import numpy as np

from upn512.protocol import DType, InputError, Op
from upn512.protocol.operands import FloatFormat, check_reduction

from .conversion import convert
from .formats import WORKING_VALUES, Array, bits_of, dtype_of, from_bits, numpy_dtype, round_float64, widen

_FLOAT64_BITS = 53
_LIMB_BITS = 26
"""Two limbs fit a float64. Three and a sticky bit are longer than one."""
_LIMB_MASK = (1 << _LIMB_BITS) - 1


def reduce(operands: Array, op: Op, *, saturate: bool = False, out_dtype: DType | None = None) -> Array:
    """Reduce `operands[ranks, elements]` to `[elements]` of that type or of `out_dtype`, as the switch does.

    With no ranks the result is the identity: +0 for Sum and Avg, the type's highest value for Min and its
    lowest for Max.
    """
    dtype, op = dtype_of(operands.dtype), Op(op)
    check_reduction(dtype, op, out_dtype)
    out_dtype = dtype if out_dtype is None else out_dtype
    if operands.ndim != 2:
        raise InputError(f"operands must have the shape (ranks, elements), not {operands.shape}")
    ranks, elements = operands.shape
    if ranks == 0:
        return from_bits(np.full(elements, _identity(out_dtype, op)), out_dtype)
    shape, out_shape = dtype.format, out_dtype.format
    if shape is None or out_shape is None:
        integers: Array = (np.add, np.minimum, np.maximum)[op].reduce(operands, axis=0, dtype=np.int32)
        return integers
    result = np.empty(elements, numpy_dtype(out_dtype))
    step = max(1, WORKING_VALUES // ranks)
    for start in range(0, elements, step):
        block = operands[:, start : start + step]
        if op.adds:
            total = _sum(block, shape)
            bits = round_float64(_over(total, ranks) if op == Op.AVG else total, out_shape, saturate=saturate)
        else:
            bits = bits_of(convert(from_bits(_extreme(bits_of(block), shape, op), dtype), out_dtype))
        bits_of(result)[start : start + step] = bits
    return result


def extend_mean(mean: Array, count: int, operand: Array, *, saturate: bool = False) -> Array:
    """The mean of `count` operands that all equal `mean`, and of one more, rounded once to the same type."""
    dtype = dtype_of(mean.dtype)
    check_reduction(dtype, Op.AVG)
    assert dtype.format is not None
    total = _add_to_odd(widen(mean) * count, widen(operand))
    return from_bits(round_float64(_over(total, count + 1), dtype.format, saturate=saturate), dtype)


def _add_to_odd(left: Array, right: Array) -> Array:
    """The float64 sum if it is exact, and else its neighbour with an odd significand."""
    with np.errstate(invalid="ignore"):
        near = left + right
        of_right = near - left
        error = (left - (near - of_right)) + (right - of_right)
        even = (np.abs(error) > 0) & (near.view(np.uint64) & 1 == 0)
        return np.where(even, np.nextafter(near, np.copysign(np.inf, error)), near)


def _over(total: Array, count: int) -> Array:
    """A sum that is exact or rounded to odd, divided so that it rounds to any operand type as the exact one.

    A tie of such a type times `count` is an even float64. The sum is on the same side of it as the exact
    sum, and its last place over `count` is more than half the quotient's, so the division keeps that side.
    """
    with np.errstate(invalid="ignore"):
        return total / count


def _identity(dtype: DType, op: Op) -> int:
    shape = dtype.format
    if op.adds:
        return 0
    if shape is None:
        return (1 << 31) - (op == Op.MIN)
    return shape.highest | (shape.sign_bit if op == Op.MAX else 0)


def _extreme(bits: Array, shape: FloatFormat, op: Op) -> Array:
    magnitude = (bits & (shape.sign_bit - 1)).astype(np.int32)
    # Complementing the negative values orders all of them as integers, with -0 below +0.
    keys = np.where(bits >= shape.sign_bit, ~magnitude, magnitude)
    best = (keys.min(axis=0) if op == Op.MIN else keys.max(axis=0)).astype(np.int64)
    chosen = np.where(best < 0, ~best | shape.sign_bit, best)
    return np.where(magnitude.max(axis=0) > shape.highest, shape.canonical_nan, chosen)


def _sum(block: Array, shape: FloatFormat) -> Array:
    """Each column's sum as a float64, exact or rounded to odd."""
    with np.errstate(invalid="ignore"):
        total: Array = np.add.reduce(widen(block), axis=0, initial=-0.0)
    # A float64 sum is exact while the operands' bits and the carries span no more than its significand.
    room = _FLOAT64_BITS - (shape.fraction_bits + 1) - (len(block) - 1).bit_length()
    if room >= 1 << shape.exponent_bits:
        return total
    bits = bits_of(block)
    magnitude = bits & (shape.sign_bit - 1)
    highest = magnitude.max(axis=0) >> shape.fraction_bits
    lowest = (magnitude - 1).min(axis=0) >> shape.fraction_bits  # zeros wrap round and so do not count
    wide = (highest.astype(np.int64) - lowest > room) & np.isfinite(total)
    if wide.any():
        total[wide] = _fixed_point_sum(bits[:, wide].astype(np.int64), shape)
    return total


def _fixed_point_sum(bits: Array, shape: FloatFormat) -> Array:
    """The exact sums of finite columns, rounded to odd."""
    ranks, count = bits.shape
    columns = np.arange(count)
    magnitude = bits & (shape.sign_bit - 1)
    position = np.maximum(magnitude >> shape.fraction_bits, 1) - 1
    significand = magnitude - (position << shape.fraction_bits)
    limb = position // _LIMB_BITS
    shifted = np.where(bits >= shape.sign_bit, -significand, significand) << (position - limb * _LIMB_BITS)

    # Empty limbs at the bottom give every leading limb two neighbours below it.
    spare = 2
    limbs = np.zeros((spare + int(limb.max()) + 3 + ranks.bit_length() // _LIMB_BITS, count), np.int64)
    cells = ((limb + spare) * count + columns).reshape(-1)
    np.add.at(limbs.reshape(-1), cells, (shifted & _LIMB_MASK).reshape(-1))
    np.add.at(limbs.reshape(-1), cells + count, (shifted >> _LIMB_BITS).reshape(-1))
    _carry(limbs)
    sign = np.where(limbs[-1] < 0, -1, 1)
    limbs *= sign
    _carry(limbs)

    used = limbs != 0
    top = len(limbs) - 1 - used[::-1].argmax(axis=0)
    sticky = used.any(axis=0) & (used.argmax(axis=0) < top - 2)
    head = sign * (limbs[top, columns] << _LIMB_BITS | limbs[top - 1, columns])
    tail = sign * (limbs[top - 2, columns] << 1 | sticky)
    scale = (top - 2 - spare) * _LIMB_BITS - shape.bias - shape.fraction_bits
    leading = _add_to_odd(np.ldexp(head.astype(np.float64), _LIMB_BITS + 1), tail.astype(np.float64))
    sums: Array = np.ldexp(leading, scale.astype(np.int32))
    return sums


def _carry(limbs: Array) -> None:
    """Bring every limb but the last, which keeps the sign, into its range."""
    for index in range(len(limbs) - 1):
        limbs[index + 1] += limbs[index] >> _LIMB_BITS
        limbs[index] &= _LIMB_MASK
