"""Making tensors to reduce, and comparing results."""

import numpy as np

from upn512.protocol import DType, InputError

from .conversion import convert
from .formats import WORKING_VALUES, Array, bits_of, numpy_dtype


def random_tensor(shape: int | tuple[int, ...], dtype: DType, seed: int) -> Array:
    """Seeded values: standard normal for floats, uniform over the whole range for INT32."""
    if seed < 0:
        raise InputError(f"the seed must not be negative, not {seed}")
    generator = np.random.default_rng(seed)
    if dtype.format is None:
        return generator.integers(-(1 << 31), 1 << 31, shape, np.int32)
    result = np.empty(shape, numpy_dtype(dtype))
    for start in range(0, result.size, WORKING_VALUES):
        block = result.reshape(-1)[start : start + WORKING_VALUES]
        block[:] = convert(generator.standard_normal(len(block)), dtype)
    return result


def count_differing(actual: Array, expected: Array) -> int:
    """The number of elements whose bits differ: -0 is not +0, and a NaN equals only the same NaN."""
    if actual.shape != expected.shape or actual.dtype.type is not expected.dtype.type:
        raise ValueError(f"cannot compare {actual.dtype}{actual.shape} with {expected.dtype}{expected.shape}")
    return int(np.count_nonzero(bits_of(actual) != bits_of(expected)))
