"""Operand types as NumPy types and as bit patterns, and the one rounding step."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from upn512.protocol import DType, InputError
from upn512.protocol.operands import FloatFormat

Array = NDArray[Any]

WORKING_VALUES = 1 << 16
"""Values handled at a time: bounds the temporaries and keeps them in cache."""

_NUMPY: dict[DType, np.dtype[Any]] = {
    DType.BF16: np.dtype(ml_dtypes.bfloat16),
    DType.FP16: np.dtype(np.float16),
    DType.FP32: np.dtype(np.float32),
    DType.FP8E4M3: np.dtype(ml_dtypes.float8_e4m3fn),
    DType.FP8E5M2: np.dtype(ml_dtypes.float8_e5m2),
    DType.INT32: np.dtype(np.int32),
}


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    """The NumPy type that holds `dtype`."""
    return _NUMPY[dtype]


def dtype_of(numpy_type: DTypeLike) -> DType:
    """The operand type of a NumPy type in either byte order. Any other raises `InputError`."""
    given = np.dtype(numpy_type)
    for dtype, candidate in _NUMPY.items():
        if candidate == (given if given.isnative else given.newbyteorder()):
            return dtype
    raise InputError(f"{given.name} is not one of the operand types {', '.join(d.label for d in DType)}")


def bits_of(values: Array) -> Array:
    """A view of `values` as unsigned integers of the same size."""
    return values.view(np.dtype(f"u{values.itemsize}").newbyteorder("=" if values.dtype.isnative else "S"))


def from_bits(bits: ArrayLike, dtype: DType) -> Array:
    """The values of `dtype` that have these bit patterns."""
    return np.asarray(bits).astype(f"u{dtype.itemsize}").view(numpy_dtype(dtype))


def widen(values: Array) -> Array:
    """`values` as float64, which holds every operand type exactly."""
    with np.errstate(invalid="ignore"):  # raised by signalling NaNs
        return values.astype(np.float64)


def round_float64(values: Array, shape: FloatFormat, *, saturate: bool = False) -> Array:
    """The bit patterns nearest to float64 `values`, ties to even, with NaNs made canonical."""
    least = 1 - shape.bias
    # Anything from 2**200 up overflows every format, so the clamp also disposes of Inf and NaN.
    magnitude = np.fmin(np.abs(values), 2.0**200)
    exponent = np.frexp(np.maximum(magnitude, 2.0**least))[1] - 1
    significand = np.rint(np.ldexp(magnitude, shape.fraction_bits - exponent)).astype(np.int64)
    # The hidden bit adds one to the exponent field, and a significand that rounded up carries into it.
    code = ((exponent - least).astype(np.int64) << shape.fraction_bits) + significand
    invalid = np.isnan(values)
    if not saturate and not shape.has_infinity:
        invalid |= code > shape.largest
    code = np.minimum(code, shape.largest if saturate else shape.largest + 1)
    return np.where(invalid, shape.canonical_nan, code + np.signbit(values) * shape.sign_bit)
