"""Conversion of any real array to an operand type, with one rounding."""

import numpy as np

from upn512.protocol import DType, InputError

from .formats import WORKING_VALUES, Array, from_bits, numpy_dtype, round_float64, widen


def convert(array: Array, dtype: DType, *, saturate: bool = False) -> Array:
    """A new array of `dtype` with each value rounded once, ties to even.

    Floats overflow as a Sum does. A value that does not fit INT32 raises `InputError`. An array that
    already has the type keeps its bits.
    """
    target = numpy_dtype(dtype)
    if array.dtype.type is target.type:
        return array.astype(target, order="C")
    if not np.can_cast(array.dtype, np.float64):
        raise InputError(f"{array.dtype.name} values cannot be converted to {dtype.label}")
    result = np.empty(array.size, target)
    source = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, WORKING_VALUES):
        block = source[start : start + WORKING_VALUES]
        values = _widen_to_odd(block)
        if dtype.format is None:
            values = _whole_numbers(values, block)
        else:
            values = from_bits(round_float64(values, dtype.format, saturate=saturate), dtype)
        result[start : start + WORKING_VALUES] = values
    return result.reshape(array.shape)


def _widen_to_odd(block: Array) -> Array:
    """`block` as float64. Integer bits that do not fit are folded into one, so a later rounding sees them."""
    if block.dtype.kind not in "iu" or block.itemsize < 8:
        return widen(block)
    negative = block < 0
    magnitude = np.where(negative, -block, block).astype(np.uint64)
    spare = np.uint64((1 << 11) - 1)
    folded = (magnitude | ((magnitude & spare) + spare)) & ~spare
    values = widen(np.where(magnitude >> np.uint64(53), folded, magnitude))
    return np.where(negative, -values, values)


def _whole_numbers(values: Array, originals: Array) -> Array:
    limits = np.iinfo(np.int32)
    with np.errstate(invalid="ignore"):
        whole: Array = np.rint(values)
    fits = (whole >= limits.min) & (whole <= limits.max)
    if not fits.all():
        raise InputError(f"the value {originals[np.argmin(fits)]} does not fit int32")
    return whole
