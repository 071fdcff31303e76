"""Operands aimed at the corners of exact summation. Each pattern gives the bits of `[ranks, count]`."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from upn512.numerics import bits_of, convert, from_bits
from upn512.numerics.formats import Array, widen
from upn512.protocol import DType
from upn512.protocol.operands import FloatFormat

Size = tuple[int, int]


def _signed(rng: Generator, shape: FloatFormat, magnitudes: Array) -> Array:
    signed: Array = magnitudes | rng.integers(0, 2, magnitudes.shape) * shape.sign_bit
    return signed


def _fractions(rng: Generator, shape: FloatFormat, size: Size) -> Array:
    """Random fractions, many of them a run of ones or of zeros, which carries travel through."""
    runs = (1 << rng.integers(0, shape.fraction_bits + 1, size)) - 1
    ones = (1 << shape.fraction_bits) - 1
    fractions: Array = np.choose(
        rng.integers(0, 3, size), [rng.integers(0, ones + 1, size), runs, ones ^ runs]
    )
    return fractions


def _numbers(rng: Generator, shape: FloatFormat, exponents: Array) -> Array:
    size = (exponents.shape[0], exponents.shape[1])
    magnitudes = np.maximum(exponents, 0) << shape.fraction_bits | _fractions(rng, shape, size)
    return _signed(rng, shape, np.minimum(magnitudes, shape.largest))


def _exponents(rng: Generator, shape: FloatFormat, size: Size | int) -> Array:
    return rng.integers(0, (shape.largest >> shape.fraction_bits) + 1, size)


def _power(shape: FloatFormat, position: Array) -> Array:
    """The least subnormal times two to the `position`, or zero for a negative one."""
    normal = (position - shape.fraction_bits + 1) << shape.fraction_bits
    subnormal = np.where(position < 0, 0, 1 << np.clip(position, 0, shape.fraction_bits))
    return np.where(position < shape.fraction_bits, subnormal, normal)


def _hidden(rng: Generator, shape: FloatFormat, terms: Array, ranks: int) -> Array:
    """`terms` shuffled among pairs of any size that cancel."""
    terms = terms[:ranks]
    pairs, odd = divmod(ranks - len(terms), 2)
    halves = spread(rng, shape, (pairs, terms.shape[1]))
    zeros = _signed(rng, shape, np.zeros((odd, terms.shape[1]), np.int64))
    return rng.permuted(np.vstack([terms, halves, halves ^ shape.sign_bit, zeros]), axis=0)


def spread(rng: Generator, shape: FloatFormat, size: Size) -> Array:
    """Finite values from the whole range."""
    return _numbers(rng, shape, _exponents(rng, shape, size))


def close(rng: Generator, shape: FloatFormat, size: Size) -> Array:
    """Values whose significands overlap."""
    below = rng.integers(0, shape.fraction_bits + 3, size)
    return _numbers(rng, shape, _exponents(rng, shape, size[1]) - below)


def ties(rng: Generator, shape: FloatFormat, size: Size) -> Array:
    """A value and half its last place; in half the cases, one far lower bit breaks the tie."""
    ranks, count = size
    value = spread(rng, shape, (1, count))[0]
    half = ((value & shape.sign_bit - 1) >> shape.fraction_bits) - 2
    crumb = np.where(rng.integers(0, 2, count), rng.integers(0, np.maximum(half, 1)), -1)
    return _hidden(
        rng, shape, np.vstack([value, _signed(rng, shape, _power(shape, np.stack([half, crumb])))]), ranks
    )


def cancellation(rng: Generator, shape: FloatFormat, size: Size) -> Array:
    """All but a few last places cancel, or everything does."""
    ranks, count = size
    value = spread(rng, shape, (1, count))
    neighbour = np.clip((value & shape.sign_bit - 1) + rng.integers(-2, 3, count), 0, shape.largest)
    rest = spread(rng, shape, (1, count)) * rng.integers(0, 2, count)
    return _hidden(rng, shape, np.vstack([value, neighbour | ~value & shape.sign_bit, rest]), ranks)


def subnormals(rng: Generator, shape: FloatFormat, size: Size) -> Array:
    """Values on both sides of the least normal one."""
    return _numbers(rng, shape, rng.integers(-3, 3, size))


def overflow(rng: Generator, shape: FloatFormat, size: Size) -> Array:
    """The largest values, and about half a last place more."""
    ranks, count = size
    half = (shape.largest >> shape.fraction_bits) - 2
    large = shape.largest - rng.integers(0, 2, count)
    small = _power(shape, np.stack([half + rng.integers(-1, 2, count), rng.integers(-half, half, count)]))
    return _hidden(rng, shape, _signed(rng, shape, np.vstack([large, small])), ranks)


def guard_bits(rng: Generator, shape: FloatFormat, size: Size) -> Array:
    """The largest value in one sign, then from some rank on in the other: the widest partial sums."""
    ranks, count = size
    turn = np.choose(rng.integers(0, 3, count), [ranks, (ranks + 1) // 2, rng.integers(0, ranks + 1, count)])
    first = _signed(rng, shape, np.full(count, shape.largest))
    return np.where(np.arange(ranks)[:, np.newaxis] < turn, first, first ^ shape.sign_bit)


def specials(rng: Generator, shape: FloatFormat, size: Size) -> Array:
    """Zeros, mostly -0, with about one infinity, NaN or extreme value in a case."""
    nans = rng.integers(shape.highest + 1, shape.sign_bit, size)
    rare = _signed(
        rng,
        shape,
        np.choose(rng.integers(0, 6, size), [0, 1, shape.largest, shape.highest, shape.highest, nans]),
    )
    return np.where(rng.random(size) * size[0] < 1.5, rare, shape.sign_bit)


PATTERNS: tuple[Callable[[Generator, FloatFormat, Size], Array], ...] = (
    spread,
    close,
    ties,
    cancellation,
    subnormals,
    overflow,
    guard_bits,
    specials,
)


def aimed_operands(rng: Generator, dtype: DType, ranks: int, count: int) -> Array:
    """`count` cases of `ranks` operands, with the families mixed so that neighbouring elements differ."""
    if dtype.format is None:
        centres = rng.choice([0, 1 << 31, 1 << 16], (ranks, count))
        offsets = rng.integers(-(1 << 31), 1 << 31, (ranks, count)) >> rng.integers(0, 32, count)
        return from_bits(centres * rng.integers(0, 2, count) + offsets, dtype)
    each = (ranks, count // len(PATTERNS) + 1)
    bits = np.hstack([pattern(rng, dtype.format, each) for pattern in PATTERNS])
    return from_bits(bits[:, rng.permutation(bits.shape[1])[:count]], dtype)


def near_ties(rng: Generator, dtype: DType, result: DType, ranks: int, divisor: int, count: int) -> Array:
    """Cases whose sum over `divisor` is on or beside a tie of the type `result`, if `ranks` can hold it.

    Each operand takes what those before have left of that sum. The last may be a far lower bit.
    """
    shape, fine = dtype.format, result.format
    assert shape is not None and fine is not None
    value = widen(
        from_bits(np.hstack([each(rng, shape, (1, count))[0] for each in (spread, subnormals)]), dtype)
    )
    value = rng.permutation(value)[:count] * rng.uniform(0.5, 1, count) / rng.choice([1, divisor], count)
    place = np.maximum(np.frexp(value)[1] - 1, 1 - fine.bias) - fine.fraction_bits
    rest = np.ldexp(np.floor(np.ldexp(value, -place)) + 0.5, place) * divisor
    rows = []
    for _ in range(ranks - 1):
        rows.append(convert(rest, dtype, saturate=True))
        rest = rest - widen(rows[-1])
    crumb = convert(np.ldexp(rng.integers(-1, 2, count), place - rng.integers(2, 60, count)), dtype)
    last = np.where(rest == 0, bits_of(crumb), bits_of(convert(rest, dtype, saturate=True)))
    return from_bits(rng.permuted(np.vstack([*map(bits_of, rows), last]), axis=0), dtype)


def all_pairs(dtype: DType) -> Array:
    """Every pair of values of an 8-bit type."""
    return from_bits(np.indices((256, 256)).reshape(2, -1), dtype)
