"""The Reed-Solomon codes (rules Y8 and Y9), by the textbook: Berlekamp-Massey, Chien and Forney.

A word is a list of symbols in sending order, so its highest coefficient comes first.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from upn512.protocol.phy import FIELD_POLYNOMIAL, SYMBOL_BITS

_ORDER = (1 << SYMBOL_BITS) - 1
_EXP = [1]
while len(_EXP) < _ORDER:
    _EXP.append(_EXP[-1] << 1 ^ (FIELD_POLYNOMIAL if _EXP[-1] >> SYMBOL_BITS - 1 else 0))
_LOG = [0, *np.argsort(_EXP).tolist()]
_EXPS, _LOGS = np.array(_EXP), np.array(_LOG)


def _times(a: int, b: int) -> int:
    return _EXP[(_LOG[a] + _LOG[b]) % _ORDER] if a and b else 0


def _over(a: int, b: int) -> int:
    return _times(a, _EXP[-_LOG[b]])


def _values(lowest_first: Sequence[int], logs: Sequence[int]) -> list[int]:
    """A polynomial's value at each of the points with these logarithms."""
    coefficients = np.array(lowest_first)
    (degrees,) = coefficients.nonzero()
    terms = _EXPS[(_LOGS[coefficients[degrees]] + np.outer(logs, degrees)) % _ORDER]
    return [int(value) for value in np.bitwise_xor.reduce(terms, axis=1)]


@cache
def generator(correctable: int) -> list[int]:
    """The generator polynomial, highest coefficient first."""
    product = [1]
    for root in _EXP[: 2 * correctable]:
        product = [high ^ _times(low, root) for high, low in zip([*product, 0], [0, *product], strict=True)]
    return product


@cache
def _multiples(correctable: int) -> list[int]:
    """Each symbol times the generator without its leading 1, packed with the highest coefficient lowest."""
    return [
        join_symbols([_times(symbol, each) for each in generator(correctable)[1:]])
        for symbol in range(_ORDER + 1)
    ]


def split_symbols(bits: int, count: int) -> list[int]:
    """The first `count` symbols of a string of bits."""
    return [bits >> SYMBOL_BITS * index & _ORDER for index in range(count)]


def join_symbols(symbols: Sequence[int]) -> int:
    """Symbols as a string of bits."""
    return sum(symbol << SYMBOL_BITS * index for index, symbol in enumerate(symbols))


def parity(message: Sequence[int], correctable: int) -> list[int]:
    """The symbols that follow a message."""
    remainder, multiples = 0, _multiples(correctable)
    for symbol in message:
        remainder = remainder >> SYMBOL_BITS ^ multiples[symbol ^ remainder & _ORDER]
    return split_symbols(remainder, 2 * correctable)


def find_errors(word: Sequence[int], correctable: int) -> dict[int, int] | None:
    """The error at each wrong place, or None if no codeword is within `correctable` symbols."""
    syndromes = _values(word[::-1], range(2 * correctable))
    if not any(syndromes):
        return {}
    locator = _locator(syndromes)
    logs = [place + 1 - len(word) for place in range(len(word))]
    places = [place for place, value in enumerate(_values(locator, logs)) if not value]
    if len(places) != len(locator) - 1 or len(places) > correctable:
        return None
    evaluator = [_convolved(locator, syndromes, degree) for degree in range(len(places))]
    odd_terms = [each if degree % 2 else 0 for degree, each in enumerate(locator)]
    roots = [logs[place] for place in places]
    return dict(zip(places, map(_over, _values(evaluator, roots), _values(odd_terms, roots)), strict=True))


def _convolved(locator: Sequence[int], syndromes: Sequence[int], degree: int) -> int:
    total = 0
    for coefficient, syndrome in zip(locator, syndromes[degree::-1], strict=False):
        total ^= _times(coefficient, syndrome)
    return total


def _locator(syndromes: Sequence[int]) -> list[int]:
    """The shortest recurrence of the syndromes, with a coefficient for each step of its length."""
    locator, length = [1] + [0] * len(syndromes), 0
    earlier = locator
    for step in range(len(syndromes)):
        earlier = [0, *earlier[:-1]]
        if discrepancy := _convolved(locator, syndromes, step):
            mended = [old ^ _times(discrepancy, each) for old, each in zip(locator, earlier, strict=True)]
            if 2 * length <= step:
                earlier, length = [_over(each, discrepancy) for each in locator], step + 1 - length
            locator = mended
    return locator[: length + 1]
