"""The aimed operands hit what they aim at."""

from fractions import Fraction

import numpy as np
import pytest

from upn512.numerics import bits_of, from_bits, reduce
from upn512.protocol import DType, Op
from upn512.verif.arithmetic import cases

COUNT = 200
pytestmark = [
    pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype.format]),
    pytest.mark.parametrize("ranks", [3, 8]),
]


def aim(kind, dtype, ranks):
    """The operands, and the magnitudes of their rounded sums."""
    operands = from_bits(kind(np.random.default_rng(1), dtype.format, (ranks, COUNT)), dtype)
    return operands, bits_of(reduce(operands, Op.SUM)).astype(int) & dtype.format.sign_bit - 1


def test_ties_fall_midway_between_two_values(dtype, ranks):
    operands, sums = aim(cases.ties, dtype, ranks)
    midway = 0
    for column, code in zip(operands.astype(float).T, sums, strict=True):
        if 0 < code < dtype.format.largest:
            below, nearest, above = map(Fraction, from_bits([code - 1, code, code + 1], dtype).astype(float))
            midway += 2 * abs(sum(map(Fraction, column))) - nearest in (below, above)
    assert COUNT / 4 < midway < COUNT * 3 / 4


def test_overflow_lands_on_both_sides_of_the_limit(dtype, ranks):
    _, sums = aim(cases.overflow, dtype, ranks)
    assert min((sums == dtype.format.largest).sum(), (sums > dtype.format.largest).sum()) > COUNT / 20


def test_cancellation_reaches_zero(dtype, ranks):
    _, sums = aim(cases.cancellation, dtype, ranks)
    assert COUNT / 20 < (sums == 0).sum() < COUNT / 2


def test_subnormals_give_subnormal_sums(dtype, ranks):
    _, sums = aim(cases.subnormals, dtype, ranks)
    assert ((sums > 0) & (sums < 1 << dtype.format.fraction_bits)).sum() > COUNT / 20
