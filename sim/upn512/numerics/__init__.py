"""The switch's arithmetic on NumPy arrays. docs/arithmetic.md gives the rules."""

from .compression import BLOCK_VALUES, Compressed, compress, decompress
from .conversion import convert
from .formats import bits_of, dtype_of, from_bits, numpy_dtype
from .reduction import extend_mean, reduce
from .tensors import count_differing, random_tensor

__all__ = [
    "BLOCK_VALUES",
    "Compressed",
    "bits_of",
    "compress",
    "convert",
    "count_differing",
    "decompress",
    "dtype_of",
    "extend_mean",
    "from_bits",
    "numpy_dtype",
    "random_tensor",
    "reduce",
]
