"""Block-scaled FP8."""

import numpy as np
import pytest

from upn512.numerics import bits_of, compress, convert, decompress, from_bits
from upn512.protocol import DType, InputError


@pytest.mark.parametrize("shape", [(1,), (127,), (3, 129), (2, 2, 256), (600, 200), (70_001,)])
@pytest.mark.parametrize("size", [1e-42, 1e-3, 1e33])
def test_error_stays_within_the_bound(shape, size):
    rng = np.random.default_rng(1)
    array = convert(rng.standard_normal(shape) * size * 2.0 ** rng.integers(-12, 12, shape), DType.FP32)
    values, scales = compress(array)
    assert scales.shape == (*shape[:-1], -(-shape[-1] // 128))
    exact, each = array.astype(float), np.repeat(scales.astype(float), 128, axis=-1)[..., : shape[-1]]
    products = values.astype(float) * each
    assert (abs(products - exact) <= np.maximum(abs(exact) / 16, each / 1024)).all()
    assert (each <= max(abs(exact).max() / 447.99, 2.0**-126)).all()
    assert np.array_equal(decompress(values, scales, DType.FP32), products.astype(np.float32))


def test_zeros_keep_their_sign_and_specials_spoil_no_neighbour():
    array = np.float32([[0.0, -0.0, 0.0, 0.0], [np.inf, np.nan, 448, -1], [-np.inf] * 4])
    restored = decompress(*compress(array), DType.BF16)
    assert bits_of(restored).tolist() == [[0, 0x8000, 0, 0], [0x7FC0, 0x7FC0, 0x43E0, 0xBF80], [0x7FC0] * 4]


@pytest.mark.parametrize("dtype", [DType.BF16, DType.FP16, DType.FP32])
def test_the_largest_value_stays_finite(dtype):
    array = from_bits([dtype.format.largest], dtype)
    assert bits_of(decompress(*compress(array), dtype)).tolist() == [dtype.format.largest]


@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0)])
def test_empty_arrays(shape):
    assert decompress(*compress(np.zeros(shape, np.float32)), DType.FP16).shape == shape


def test_mismatched_input_is_refused():
    values, scales = compress(np.ones(129, np.float32))
    with pytest.raises(InputError, match="do not fit"):
        decompress(values, scales[:1], DType.FP32)
    with pytest.raises(InputError, match="int32"):
        compress(np.ones(4, np.int32))
