"""The Reed-Solomon encoder (rule Y8)."""

from functools import cache
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.phy import MESSAGE_SYMBOLS, SYMBOL_BITS, PhyMode

from ..common.bitsets import gate
from ..common.linear import linear
from .field import ORDER, alpha, in_row, times

LANE_SYMBOLS = 8
"""The symbols of one lane in a word. Four words take five cycles of the line."""


def word_bits(mode: PhyMode) -> int:
    """The width at which the encoder and the decoder work."""
    return LANE_SYMBOLS * SYMBOL_BITS * mode.lanes


def codeword_words(mode: PhyMode) -> int:
    """The words of a codeword."""
    return mode.codeword_symbols // (LANE_SYMBOLS * mode.lanes)


@cache
def _feedback(correctable: int) -> list[int]:
    """What each symbol adds to the parity register on leaving it: itself times the generator's tail."""
    terms = [1]
    for root in map(alpha, range(2 * correctable)):
        terms = [each ^ times(root, higher) for each, higher in zip([*terms, 0], [0, *terms], strict=True)]
    table = [0]
    for bit in range(SYMBOL_BITS):
        added = in_row(times(1 << bit, each) for each in terms[1:])
        table += [entry ^ added for entry in table]
    return table


def _divided(symbols: int, count: int, correctable: int) -> int:
    """The parity register after `count` symbols have left it."""
    for _ in range(count):
        symbols = symbols >> SYMBOL_BITS ^ _feedback(correctable)[symbols & ORDER]
    return symbols


class RsEncoder(wiring.Component):
    """Fills in each codeword's parity. A word leaves in the cycle after it came in.

    A message ends two symbols into a word. The parity register therefore takes each word's first two
    symbols with the rest of the word before, and is complete just as the message's last word leaves.

    Members
    -------
    i
        A word for each word of the codeword. What stands in the place of parity is ignored.
    used
        The message bits in the word that `i` is to give next.
    o
        The codewords.
    """

    def __init__(self, mode: PhyMode) -> None:
        self.mode, words = mode, stream.Signature(word_bits(mode))
        super().__init__({"i": In(words), "used": Out(range(word_bits(mode) + 1)), "o": Out(words)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bits, t, words = word_bits(self.mode), self.mode.correctable, codeword_words(self.mode)
        ending, tail = divmod(MESSAGE_SYMBOLS * SYMBOL_BITS, bits)
        index, first = Signal(range(words)), Signal(init=1)
        held, parity = Signal(bits), Signal(2 * t * SYMBOL_BITS)
        held_ends, held_is_parity = Signal(), Signal()
        mixed = Signal(max(bits, len(parity)))
        m.d.comb += [
            self.i.ready.eq(~self.o.valid | self.o.ready),
            self.used.eq(Mux(index < ending, bits, Mux(index == ending, tail, 0))),
            mixed.eq(gate(~first, parity ^ held[tail:]) ^ self.i.payload[:tail] << bits - tail),
            self.o.payload.eq(
                Mux(held_is_parity, parity[bits - tail :], Mux(held_ends, Cat(held[:tail], parity), held))
            ),
        ]
        with m.If(self.i.ready):
            m.d.sync += self.o.valid.eq(self.i.valid)
        with m.If(self.i.ready & self.i.valid):
            m.d.sync += [
                index.eq(Mux(index == words - 1, 0, index + 1)),
                first.eq(index == words - 1),
                held.eq(self.i.payload),
                held_ends.eq(index == ending),
                held_is_parity.eq(index > ending),
            ]
            with m.If(index <= ending):
                m.d.sync += parity.eq(
                    linear(mixed, lambda symbols: _divided(symbols, bits // SYMBOL_BITS, t), len(parity))
                )
        return m
