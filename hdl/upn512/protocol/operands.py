"""Operand types and reduction operations, with their codes on the wire."""

from enum import IntEnum
from typing import NamedTuple

from .errors import InputError


class Op(IntEnum):
    """A reduction operation."""

    SUM = 0
    MIN = 1
    MAX = 2
    AVG = 3
    """The mean: the exact sum over the number of operands, rounded once."""

    @property
    def adds(self) -> bool:
        """Whether it rests on the sum of the operands."""
        return self in (Op.SUM, Op.AVG)


class FloatFormat(NamedTuple):
    """The shape of a binary floating-point type."""

    exponent_bits: int
    fraction_bits: int
    has_infinity: bool
    canonical_nan: int

    @property
    def bias(self) -> int:
        """The exponent field of 1.0."""
        return (1 << self.exponent_bits - 1) - 1

    @property
    def sign_bit(self) -> int:
        """The bit pattern of -0."""
        return 1 << self.exponent_bits + self.fraction_bits

    @property
    def largest(self) -> int:
        """The bit pattern of the largest finite value."""
        return self.sign_bit - 1 - (1 << self.fraction_bits if self.has_infinity else 1)

    @property
    def highest(self) -> int:
        """The bit pattern of +Inf, or without one of the largest value. Greater magnitudes are NaN."""
        return self.largest + self.has_infinity


class DType(IntEnum):
    """An operand type. Elements are little-endian in a payload."""

    BF16 = 0
    FP16 = 1
    FP32 = 2
    FP8E4M3 = 3
    FP8E5M2 = 4
    INT32 = 5

    @property
    def label(self) -> str:
        """The name used in files and on the command line."""
        return self.name.lower()

    @property
    def format(self) -> FloatFormat | None:
        """The floating-point shape, or None for an integer."""
        return _FORMATS.get(self)

    @property
    def itemsize(self) -> int:
        """Bytes in one element."""
        shape = self.format
        return 4 if shape is None else (1 + shape.exponent_bits + shape.fraction_bits) // 8

    @property
    def wider(self) -> tuple["DType", ...]:
        """The types that a reduction may give in place of this one: the floats of twice its size."""
        return tuple(dtype for dtype in _FORMATS if dtype.itemsize == 2 * self.itemsize)


_FORMATS = {
    DType.BF16: FloatFormat(8, 7, True, 0x7FC0),
    DType.FP16: FloatFormat(5, 10, True, 0x7E00),
    DType.FP32: FloatFormat(8, 23, True, 0x7FC00000),
    DType.FP8E4M3: FloatFormat(4, 3, False, 0x7F),
    DType.FP8E5M2: FloatFormat(5, 2, True, 0x7E),
}


def widen_code(out_dtype: DType | None) -> int:
    """The `widen` field that asks for a result of this type. None stands for the operands' own."""
    return 0 if out_dtype is None else 1 + out_dtype


def widened_to(widen: int) -> DType | None:
    """The type that a `widen` field asks for."""
    return DType(widen - 1) if widen else None


def check_reduction(dtype: DType, op: Op, out_dtype: DType | None = None) -> None:
    """Refuse a reduction that the arithmetic does not define."""
    if op == Op.AVG and dtype.format is None:
        raise InputError(f"avg is for floating-point types, not for {dtype.label}")
    if out_dtype is not None and out_dtype not in (dtype, *dtype.wider):
        choices = " or ".join(each.label for each in (dtype, *dtype.wider))
        raise InputError(f"a reduction of {dtype.label} gives {choices}, not {out_dtype.label}")
