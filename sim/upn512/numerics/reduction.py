"""Exact Sum, Min and Max over the ranks of an array."""

import numpy as np

from upn512.protocol import DType, InputError, Op
from upn512.protocol.operands import FloatFormat

from .formats import WORKING_VALUES, Array, bits_of, dtype_of, from_bits, numpy_dtype, round_float64, widen

_FLOAT64_BITS = 53
_LIMB_BITS = 26
"""Two limbs and a sticky bit fill a float64, and hold at least two bits more than an FP32 significand."""
_LIMB_MASK = (1 << _LIMB_BITS) - 1


def reduce(operands: Array, op: Op, *, saturate: bool = False) -> Array:
    """Reduce `operands[ranks, elements]` to `[elements]` of the same type, as the switch does.

    With no ranks the result is the identity: +0 for Sum, the type's highest value for Min and its
    lowest for Max.
    """
    dtype, op = dtype_of(operands.dtype), Op(op)
    if operands.ndim != 2:
        raise InputError(f"operands must have the shape (ranks, elements), not {operands.shape}")
    ranks, elements = operands.shape
    if ranks == 0:
        return from_bits(np.full(elements, _identity(dtype, op)), dtype)
    shape = dtype.format
    if shape is None:
        integers: Array = (np.add, np.minimum, np.maximum)[op].reduce(operands, axis=0, dtype=np.int32)
        return integers
    result = np.empty(elements, numpy_dtype(dtype))
    step = max(1, WORKING_VALUES // ranks)
    for start in range(0, elements, step):
        block = operands[:, start : start + step]
        if op == Op.SUM:
            bits = round_float64(_sum(block, shape), shape, saturate=saturate)
        else:
            bits = _extreme(bits_of(block), shape, op)
        bits_of(result)[start : start + step] = bits
    return result


def _identity(dtype: DType, op: Op) -> int:
    shape = dtype.format
    if op == Op.SUM:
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
    """Each column's sum as a float64 that rounds to `shape` as the exact sum does."""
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
    """The exact sums of finite columns, cut to their top two limbs and a sticky bit."""
    ranks, count = bits.shape
    columns = np.arange(count)
    magnitude = bits & (shape.sign_bit - 1)
    position = np.maximum(magnitude >> shape.fraction_bits, 1) - 1
    significand = magnitude - (position << shape.fraction_bits)
    limb = position // _LIMB_BITS
    shifted = np.where(bits >= shape.sign_bit, -significand, significand) << (position - limb * _LIMB_BITS)

    # Two empty limbs at the bottom give every leading limb a neighbour and a sticky limb below it.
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
    sticky = used.any(axis=0) & (used.argmax(axis=0) < top - 1)
    head = (limbs[top, columns] << _LIMB_BITS | limbs[top - 1, columns]) << 1 | sticky
    scale = (top - 1 - spare) * _LIMB_BITS - shape.bias - shape.fraction_bits
    sums: Array = np.ldexp((sign * head).astype(np.float64), scale.astype(np.int32))
    return sums


def _carry(limbs: Array) -> None:
    """Bring every limb but the last, which keeps the sign, into its range."""
    for index in range(len(limbs) - 1):
        limbs[index + 1] += limbs[index] >> _LIMB_BITS
        limbs[index] &= _LIMB_MASK
