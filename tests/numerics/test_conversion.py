"""`convert`, and the helpers that make and compare tensors."""

import numpy as np
import pytest

from upn512.numerics import bits_of, convert, count_differing, dtype_of, from_bits, numpy_dtype, random_tensor
from upn512.protocol import DType, InputError

FLOATS = [dtype for dtype in DType if dtype.format]


@pytest.mark.parametrize("dtype", FLOATS)
def test_float64_beside_every_midpoint_rounds_once(dtype):
    below = np.arange(0, dtype.format.largest, 32_771 if dtype == DType.FP32 else 1)
    middle = (from_bits(below, dtype).astype(float) + from_bits(below + 1, dtype).astype(float)) / 2
    values = np.stack([np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf)])
    expected = np.stack([below, below + (below & 1), below + 1])
    assert np.array_equal(bits_of(convert(values, dtype)), expected)
    assert np.array_equal(bits_of(convert(-values.T, dtype)), expected.T | dtype.format.sign_bit)


def test_wide_integers_round_once():
    tie = 2**62 + 2**38
    values = np.array([tie, tie + 1, -tie - 1, -(2**63), 0], np.int64)
    assert convert(values, DType.FP32).tolist() == [2**62, 2**62 + 2**39, -(2**62) - 2**39, -(2**63), 0]
    assert convert(np.array([2**64 - 1], np.uint64), DType.FP32).tolist() == [2**64]


def test_overflow_and_nan():
    values = np.array([464, 465, -1e300, -np.inf, -np.nan, -1e-300])
    assert bits_of(convert(values, DType.FP8E4M3)).tolist() == [0x7E, 0x7F, 0x7F, 0x7F, 0x7F, 0x80]
    assert bits_of(convert(values, DType.FP8E4M3, saturate=True)).tolist() == [
        0x7E,
        0x7E,
        0xFE,
        0xFE,
        0x7F,
        0x80,
    ]
    assert bits_of(convert(values[2:], DType.FP16)).tolist() == [0xFC00, 0xFC00, 0x7E00, 0x8000]


def test_int32_rounds_to_even():
    assert convert(np.array([0.5, 1.5, -2.5, -(2.0**31)]), DType.INT32).tolist() == [0, 2, -2, -(2**31)]


@pytest.mark.parametrize("value", [2**31, -(2**31) - 1, 2**63, 2**31 - 0.5, np.nan, np.inf])
def test_values_outside_int32_are_refused(value):
    with pytest.raises(InputError, match="does not fit int32"):
        convert(np.array([value]), DType.INT32)


@pytest.mark.parametrize("kind", [complex, "U1", "V2", object, "datetime64[s]"])
def test_values_that_are_not_real_numbers_are_refused(kind):
    with pytest.raises(InputError, match="cannot be converted"):
        convert(np.zeros(2, kind), DType.BF16)


@pytest.mark.parametrize("source", DType)
@pytest.mark.parametrize("target", DType)
def test_every_operand_type_converts_to_every_other(source, target):
    result = convert(np.array([[-3, 0, 12]]).astype(numpy_dtype(source)), target)
    assert dtype_of(result.dtype) == target
    assert result.astype(float).tolist() == [[-3, 0, 12]]


@pytest.mark.parametrize("dtype", DType)
def test_random_tensors_follow_their_seed(dtype):
    first, again, other = (random_tensor((3, 100), dtype, seed) for seed in (1, 1, 2))
    assert dtype_of(first.dtype) == dtype
    assert count_differing(first, again) == 0
    assert count_differing(first, other) > 250


def test_comparison_is_by_bits():
    assert count_differing(np.float32([0.0, np.nan, 1]), np.float32([-0.0, np.nan, 1])) == 1
    with pytest.raises(ValueError, match="cannot compare"):
        count_differing(np.float32([0]), np.float32([0, 0]))
