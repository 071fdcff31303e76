"""The fixed-point form in which a floating-point sum is kept."""

from collections.abc import Iterable

from amaranth.lib import data
from amaranth.utils import ceil_log2

from upn512.protocol import DType

from .unit import float_formats

SEEN = data.StructLayout({"positive": 1, "plus_infinity": 1, "minus_infinity": 1})
"""What the operands so far included. A NaN counts as both infinities, whose sum it is."""


class Formats:
    """The sizes of a datapath that serves each float among `dtypes` in turn."""

    def __init__(self, dtypes: Iterable[DType]) -> None:
        self.formats = float_formats(dtypes)
        self.element_bits = 8 * max(dtype.itemsize for dtype in self.formats)
        self.exponent_bits = max(shape.exponent_bits for shape in self.formats.values())
        self.precision = 1 + max(shape.fraction_bits for shape in self.formats.values())


class Accumulator(Formats):
    """The sizes of one two's complement sum that serves each of `dtypes` in turn.

    Every type's significand is padded below to the longest, so the hidden bit of each type's least
    normal number falls on the same bit, and one shifter and one normaliser serve them all. A type with
    a shorter range uses only the low bits; those above may hold anything.
    """

    def __init__(self, dtypes: Iterable[DType], operands: int) -> None:
        super().__init__(dtypes)
        self._guard_bits = ceil_log2(operands)
        self.width = max(map(self.sum_bits, self.formats))
        self.state = data.StructLayout({"seen": SEEN, "total": self.width})

    def range_bits(self, dtype: DType) -> int:
        """The bits that the normaliser can reach. A sum that needs more has overflowed."""
        return self.precision + (1 << self.formats[dtype].exponent_bits) - 1

    def sum_bits(self, dtype: DType) -> int:
        """The bits that any sum of `dtype` fits, with its sign."""
        shape = self.formats[dtype]
        highest_shift = (shape.largest >> shape.fraction_bits) - 1
        return 1 + max(self.precision + highest_shift + self._guard_bits, self.range_bits(dtype))

    def state_bits(self, dtype: DType) -> int:
        """The low bits of the state that matter to `dtype`."""
        return len(SEEN.members) + self.sum_bits(dtype)
