"""Arithmetic in GF(2^10), on numbers and in hardware.

Hardware keeps a vector of symbols as ten *planes*: plane b has bit b of every symbol. One operation on
planes then serves the whole vector, which keeps the Verilog short and its simulation quick.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from operator import xor
from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal

from upn512.protocol.phy import FIELD_POLYNOMIAL, SYMBOL_BITS

from ..common.linear import xor_masks

ORDER = (1 << SYMBOL_BITS) - 1
_BITS = range(SYMBOL_BITS)
_SUBFIELD = 1 << SYMBOL_BITS // 2

Planes = Sequence[Any]


def times(a: int, b: int) -> int:
    """The product of two symbols."""
    product = 0
    while b:
        product ^= a * (b & 1)
        a, b = a << 1 ^ FIELD_POLYNOMIAL * (a >> SYMBOL_BITS - 1), b >> 1
    return product


@cache
def power(base: int, exponent: int) -> int:
    """A symbol to any whole power."""
    if not (exponent := exponent % ORDER):
        return 1
    return times(power(times(base, base), exponent // 2), base if exponent % 2 else 1)


def alpha(exponent: int) -> int:
    """A power of the field's generator."""
    return power(2, exponent % ORDER)


def centred(count: int) -> range:
    """So many exponents around 0. A product with a small power of the generator takes few gates."""
    return range(-(count // 2), count - count // 2)


def in_row(symbols: Iterable[int]) -> int:
    """Symbols one after the other, as on the line."""
    return sum(symbol << SYMBOL_BITS * index for index, symbol in enumerate(symbols))


def from_row(bits: int, count: int) -> list[int]:
    """The inverse of `in_row`."""
    return [bits >> SYMBOL_BITS * index & ORDER for index in range(count)]


def in_planes(symbols: Sequence[int]) -> int:
    """Symbols as their planes, one after the other."""
    places = ((index, bit) for index, symbol in enumerate(symbols) for bit in _BITS if symbol >> bit & 1)
    return sum(1 << bit * len(symbols) + index for index, bit in places)


def value_at(coefficients: Iterable[int], exponents: Iterable[int]) -> int:
    """The sum of each coefficient times its power of the generator."""
    pairs = zip(coefficients, exponents, strict=False)
    return reduce(xor, (times(each, alpha(exponent)) for each, exponent in pairs if each), 0)


def planes_of(value: Any) -> list[Any]:
    """The planes of a value that holds them one after the other."""
    return [value.word_select(bit, len(value) // SYMBOL_BITS) for bit in _BITS]


def row_of(planes: Planes) -> Any:
    """The symbols of planes, one after the other."""
    return Cat(plane[index] for index in range(len(planes[0])) for plane in planes)


def planes_of_row(row: Any) -> list[Any]:
    """The inverse of `row_of`."""
    return [row[bit::SYMBOL_BITS] for bit in _BITS]


def named(m: Module, planes: Iterable[Any], name: str, domain: str = "comb") -> list[Any]:
    """Planes as wires of their own, or as registers."""
    values = list(planes)
    signals = [Signal(len(value), name=f"{name}{bit}") for bit, value in enumerate(values)]
    m.d[domain] += [signal.eq(value) for signal, value in zip(signals, values, strict=True)]
    return signals


def _combined(planes: Planes, function: Callable[[int], int]) -> list[Any]:
    """A linear function of each symbol."""
    masks = xor_masks(function, len(planes), SYMBOL_BITS)
    return [reduce(xor, (plane for bit, plane in enumerate(planes) if mask >> bit & 1)) for mask in masks]


def _balanced_xor(terms: Sequence[Any]) -> Any:
    while len(terms) > 1:
        terms = [reduce(xor, terms[low : low + 2]) for low in range(0, len(terms), 2)]
    return terms[0]


def products(m: Module, *pairs: tuple[Planes, Planes], name: str) -> list[Any]:
    """The sum of the pairs' products, symbol by symbol."""
    terms = (
        [a[low] & b[degree - low] for a, b in pairs for low in _BITS if degree - low in _BITS]
        for degree in range(2 * SYMBOL_BITS - 1)
    )
    unreduced = named(m, map(_balanced_xor, terms), f"{name}_term")
    return _combined(unreduced, lambda one_hot: alpha(one_hot.bit_length() - 1))


def _looked_up(index: Planes, entries: Sequence[int]) -> Any:
    """A plane with the entry, 0 or 1, at each symbol's index."""
    if len(set(entries)) == 1:
        return Const(entries[0], 1).replicate(len(index[0]))
    half = len(entries) // 2
    select = index[half.bit_length() - 1]
    return _looked_up(index, entries[:half]) & ~select | _looked_up(index, entries[half:]) & select


DIVIDE_CYCLES = 3


def divide(m: Module, dividend: Planes, divisor: Planes) -> list[Any]:
    """The quotients, `DIVIDE_CYCLES` later.

    A symbol b times its conjugate b^32 lies in the subfield of 32 symbols, where a small table inverts it.
    So a / b is a times the conjugate, times that table's entry.
    """
    conjugate = named(m, _combined(divisor, lambda symbol: power(symbol, _SUBFIELD)), "conjugate", "sync")
    dividend, divisor = named(m, dividend, "dividend", "sync"), named(m, divisor, "divisor", "sync")

    subfield = [0, *(alpha((_SUBFIELD + 1) * index) for index in range(_SUBFIELD - 1))]
    mask = next(
        mask
        for mask in sorted(range(ORDER), key=int.bit_count)
        if len({symbol & mask for symbol in subfield}) == _SUBFIELD
    )
    inverses = [symbol and power(symbol, -1) for symbol in sorted(subfield, key=lambda each: each & mask)]
    norm = products(m, (divisor, conjugate), name="norm")
    index = named(m, (norm[bit] for bit in _BITS if mask >> bit & 1), "norm", "sync")
    scaled = named(m, products(m, (dividend, conjugate), name="scaled"), "scaled", "sync")

    inverse = named(
        m, (_looked_up(index, [each >> bit & 1 for each in inverses]) for bit in _BITS), "inverse"
    )
    return named(m, products(m, (scaled, inverse), name="quotient"), "quotient", "sync")
