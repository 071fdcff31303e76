"""The places of a codeword's errors, by Chien's search, and their values, by Forney's formula."""

from collections.abc import Sequence
from functools import reduce
from operator import or_, xor
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.phy import SYMBOL_BITS, PhyMode

from ..common.assertions import invariant
from ..common.bitsets import gate
from ..common.linear import linear
from ..common.pipeline import delay
from .field import (
    DIVIDE_CYCLES,
    centred,
    divide,
    from_row,
    in_planes,
    in_row,
    named,
    planes_of,
    row_of,
    value_at,
)
from .key_equation import state_layout
from .rs_encoder import codeword_words, word_bits
from .streams import pushed


def verdict_layout(mode: PhyMode) -> data.StructLayout:
    """What became of a codeword. `symbols` counts the corrected ones of each lane."""
    symbols = data.ArrayLayout(range(mode.correctable + 1), mode.lanes)
    return data.StructLayout({"symbols": symbols, "failed": 1})


def _scaled(terms: Any, exponents: Sequence[int]) -> Any:
    """Each term of a polynomial times its own power of the generator."""

    def scale(bits: int) -> int:
        pairs = zip(from_row(bits, len(exponents)), exponents, strict=True)
        return in_row(value_at([term], [exponent]) for term, exponent in pairs)

    return linear(terms, scale, len(terms))


def _values(terms: Any, degrees: Sequence[int], points: int) -> Any:
    """The planes of a polynomial's values at the powers of the generator around 1."""

    def evaluate(bits: int) -> int:
        row = from_row(bits, len(degrees))
        return in_planes([value_at(row, (degree * point for degree in degrees)) for point in centred(points)])

    return linear(terms, evaluate, points * SYMBOL_BITS)


class ErrorSearch(wiring.Component):
    """Searches a word of the codeword in each cycle.

    With `serial`, one divider serves all places of a word, so each further error in a word takes a cycle.

    Members
    -------
    solved
        The key equation's last state.
    errors
        What is to be XORed into each word of the codeword.
    verdict
        Comes `cycles` after `solved`, whatever the errors. It holds until the next.
    """

    def __init__(self, mode: PhyMode, *, serial: bool) -> None:
        self.mode, self.serial = mode, serial
        self.cycles = codeword_words(mode) + (mode.correctable - 1 if serial else 0) + 3
        super().__init__(
            {
                "solved": In(pushed(state_layout(mode.correctable))),
                "errors": Out(pushed(word_bits(mode))),
                "verdict": Out(pushed(verdict_layout(mode))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        mode, t, solved = self.mode, self.mode.correctable, self.solved
        places = word_bits(mode) // SYMBOL_BITS
        delta = named(m, solved.payload.delta, "delta")

        # RiBM's evaluator is the true one divided by z^2t, which its degrees make up for.
        # All three are divided by one power of z, which changes neither roots nor quotients.
        locator = centred(t + 1)
        polynomials = {
            "even": (range(t, 2 * t + 1, 2), locator[::2]),
            "odd": (range(t + 1, 2 * t + 1, 2), locator[1::2]),
            "evaluator": (range(t), range(locator[0] + 2 * t, locator[0] + 3 * t)),
        }
        # The syndromes and the points of the search are each half a word off.
        start = 1 - mode.codeword_symbols - 2 * centred(places)[0]
        words_left, slack = Signal(range(codeword_words(mode) + 1)), Signal.like(solved.payload.slack)
        searched, advance = Signal(), Signal()
        values = {}
        for name, (indices, degrees) in polynomials.items():
            first, register = (
                Signal(len(degrees) * SYMBOL_BITS, name=f"{name}_{n}") for n in ("first", "terms")
            )
            m.d.comb += first.eq(Cat(plane[index] for index in indices for plane in delta))
            values[name] = Signal(places * SYMBOL_BITS, name=name)
            with m.If(solved.valid):
                m.d.sync += register.eq(_scaled(first, [start * n for n in degrees]))
            with m.Elif(advance & (words_left != 0)):
                m.d.sync += register.eq(_scaled(register, [places * degree for degree in degrees]))
                m.d.sync += values[name].eq(_values(register, degrees, places))
        with m.If(solved.valid):
            invariant(m, words_left == 0, "a search begins when the one before has ended")
            m.d.sync += [words_left.eq(codeword_words(mode)), slack.eq(solved.payload.slack)]
        with m.Elif(advance):
            m.d.sync += [words_left.eq(words_left - (words_left != 0)), searched.eq(words_left != 0)]

        # The locator is zero where its even and odd terms are equal.
        differs = reduce(or_, map(xor, planes_of(values["even"]), planes_of(values["odd"])))
        roots, served, chosen = Signal(places), Signal(places), Signal(places)
        m.d.comb += [
            roots.eq(gate(searched & (slack >= 0), ~differs) & ~served),
            chosen.eq(roots & -roots if self.serial else roots),
            advance.eq(roots == chosen),
        ]
        m.d.sync += served.eq(gate(~advance, served | chosen))
        self._find_values(m, values["evaluator"], values["odd"], chosen, searched & advance)
        self._judge(m, chosen, slack)
        return m

    def _find_values(self, m: Module, evaluator: Any, odd: Any, chosen: Any, word_ends: Any) -> None:
        operands = [planes_of(evaluator), planes_of(odd)]
        if self.serial:
            operands = [[(plane & chosen).any() for plane in planes] for planes in operands]
        quotient = divide(m, *operands)
        places = delay(m, chosen, DIVIDE_CYCLES, "places")
        found = row_of(
            named(m, (each.replicate(len(places) // len(each)) & places for each in quotient), "found")
        )
        earlier = gate(~self.errors.valid, self.errors.payload) if self.serial else 0
        m.d.sync += [
            self.errors.payload.eq(earlier | found),
            self.errors.valid.eq(delay(m, word_ends, DIVIDE_CYCLES, "word_ends")),
        ]

    def _judge(self, m: Module, chosen: Any, slack: Any) -> None:
        """A codeword is corrected if the locator has as many roots as its degree."""
        lanes, verdict = self.mode.lanes, self.verdict
        counts, timer = Signal.like(verdict.payload.symbols), Signal(range(self.cycles))
        for lane, count in enumerate(counts):
            m.d.sync += count.eq(
                count + (chosen[lane::lanes].any() if self.serial else sum(chosen[lane::lanes]))
            )
        m.d.sync += [timer.eq(timer - (timer != 0)), verdict.valid.eq(timer == 1)]
        with m.If(timer == 1):
            invariant(m, chosen == 0, "the search has ended before its verdict")
            failed = (slack < 0) | (sum(counts) + slack[1:] != self.mode.correctable)
            m.d.sync += verdict.payload.as_value().eq(
                Mux(failed, 1 << len(counts.as_value()), counts.as_value())
            )
        with m.If(self.solved.valid):
            m.d.sync += [counts.as_value().eq(0), timer.eq(self.cycles - 1)]
