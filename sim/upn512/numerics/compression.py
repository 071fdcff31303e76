"""Block-scaled FP8: E4M3 values with one FP32 scale for each 128 along the last axis."""

from typing import NamedTuple

import numpy as np

from upn512.protocol import DType, InputError
from upn512.protocol.config import ceil_div

from .conversion import convert
from .formats import WORKING_VALUES, Array, dtype_of, numpy_dtype, widen

BLOCK_VALUES = 128
_E4M3_LARGEST = 448.0
_LEAST_SCALE = 2.0**-126


class Compressed(NamedTuple):
    """E4M3 `values[..., n]` and FP32 `scales[..., ceil(n / 128)]`. The last block of a row may be short."""

    values: Array
    scales: Array


def compress(array: Array) -> Compressed:
    """Compress an array of one of the float operand types.

    A block's scale is its largest finite magnitude over 448, rounded up, and at least 2**-126. For a
    finite x, value * scale is within max(|x| / 16, scale / 1024) of x. Inf and NaN become NaN and do
    not affect their neighbours.
    """
    if dtype_of(array.dtype).format is None or array.ndim == 0:
        raise InputError(f"compression takes rows of floats, not {array.dtype.name} of shape {array.shape}")
    result = Compressed(
        np.empty(array.shape, numpy_dtype(DType.FP8E4M3)), np.empty(_scales_shape(array), np.float32)
    )
    for values_at, scales_at in _pieces(array):
        piece = widen(_rows(array)[values_at])
        magnitude = np.where(np.isfinite(piece), np.abs(piece), 0)
        peaks = np.maximum.reduceat(magnitude, np.arange(0, piece.shape[1], BLOCK_VALUES), axis=1)
        wanted = np.maximum(peaks / _E4M3_LARGEST, _LEAST_SCALE)
        scales = wanted.astype(np.float32)
        scales = np.where(scales < wanted, np.nextafter(scales, np.float32(np.inf)), scales)
        _rows(result.scales)[scales_at] = scales
        with np.errstate(invalid="ignore"):
            _rows(result.values)[values_at] = convert(piece / _spread(scales, piece), DType.FP8E4M3)
    return result


def decompress(values: Array, scales: Array, dtype: DType) -> Array:
    """Each value times its block's scale, rounded once to `dtype`. Overflow saturates."""
    if (dtype_of(values.dtype), dtype_of(scales.dtype)) != (DType.FP8E4M3, DType.FP32):
        raise InputError(f"expected fp8e4m3 values and fp32 scales, not {values.dtype} and {scales.dtype}")
    if values.ndim == 0 or scales.shape != _scales_shape(values):
        raise InputError(f"scales of shape {scales.shape} do not fit values of shape {values.shape}")
    result = np.empty(values.shape, numpy_dtype(dtype))
    for values_at, scales_at in _pieces(values):
        piece = widen(_rows(values)[values_at])
        with np.errstate(invalid="ignore"):
            products = piece * _spread(_rows(scales)[scales_at], piece)
        _rows(result)[values_at] = convert(products, dtype, saturate=True)
    return result


def _scales_shape(array: Array) -> tuple[int, ...]:
    return (*array.shape[:-1], ceil_div(array.shape[-1], BLOCK_VALUES))


def _rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def _pieces(array: Array) -> list[tuple[tuple[slice, slice], tuple[slice, slice]]]:
    """Indices into the rows of values and of scales that cover them in pieces of bounded size."""
    if array.size == 0:
        return []
    length = array.shape[-1]
    height = max(1, WORKING_VALUES // length)
    return [
        (
            np.s_[row : row + height, start : start + WORKING_VALUES],
            np.s_[row : row + height, start // BLOCK_VALUES : (start + WORKING_VALUES) // BLOCK_VALUES],
        )
        for row in range(0, array.size // length, height)
        for start in range(0, length, WORKING_VALUES)
    ]


def _spread(scales: Array, piece: Array) -> Array:
    return np.repeat(widen(scales), BLOCK_VALUES, axis=1)[:, : piece.shape[1]]
