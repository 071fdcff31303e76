"""The Reed-Solomon decoder (rule Y9).

i -+-> syndromes -> key equation -> error search -> RAM -> XOR -> o
   +------------------------------------------------> RAM ---^
"""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.phy import LANE_BITS, SYMBOL_BITS, PhyMode

from ..common.assertions import invariant
from ..common.bitsets import gate
from ..common.linear import linear
from ..common.ram import Ram
from .error_search import ErrorSearch, verdict_layout
from .field import centred, from_row, in_row, planes_of_row, value_at
from .key_equation import KeyEquationSteps
from .rs_encoder import codeword_words, word_bits
from .streams import pushed


class Syndromes(wiring.Component):
    """Evaluates each received word at the generator's roots, as if it stood half a word lower.

    Members
    -------
    i
        Codewords, from the first word of one on.
    o
        The syndromes, in the cycle after a codeword's last word.
    """

    def __init__(self, mode: PhyMode) -> None:
        self.mode = mode
        syndromes = pushed(2 * mode.correctable * SYMBOL_BITS)
        super().__init__({"i": In(pushed(word_bits(mode))), "o": Out(syndromes)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        count, places = 2 * self.mode.correctable, word_bits(self.mode) // SYMBOL_BITS
        index, first = Signal(range(codeword_words(self.mode))), Signal(init=1)
        last = index == codeword_words(self.mode) - 1

        def of_word(bits: int) -> int:
            lowest_first, powers = from_row(bits, places)[::-1], centred(places)
            return in_row(value_at(lowest_first, (root * n for n in powers)) for root in range(count))

        m.d.sync += self.o.valid.eq(self.i.valid & last)
        with m.If(self.i.valid):
            earlier = Cat(
                linear(
                    self.o.payload.word_select(root, SYMBOL_BITS),
                    lambda symbol, root=root: value_at([symbol], [root * places]),  # type: ignore[misc]
                    SYMBOL_BITS,
                )
                for root in range(count)
            )
            m.d.sync += [
                index.eq(Mux(last, 0, index + 1)),
                first.eq(last),
                self.o.payload.eq(gate(~first, earlier) ^ linear(self.i.payload, of_word, len(earlier))),
            ]
        return m


class RsDecoder(wiring.Component):
    """Corrects codewords at line rate. One leaves when it is known whether it can be corrected.

    One lane leaves time to share: the key equation takes two cycles a step, and one divider finds all
    error values. On four lanes a codeword is shorter than the key equation, which is therefore two stages.

    Members
    -------
    i
        Codewords, from the first word of one on, with four words in five cycles.
    o
        The codewords, corrected, or as they came if that failed. Each must be taken in a codeword's time.
    failed
        With `o`: its codeword could not be corrected.
    verdict
        What became of each codeword, two cycles before its first word leaves. It holds until the next.
    """

    def __init__(self, mode: PhyMode) -> None:
        self.mode = mode
        super().__init__(
            {
                "i": In(pushed(word_bits(mode))),
                "o": Out(stream.Signature(word_bits(mode))),
                "failed": Out(1),
                "verdict": Out(pushed(verdict_layout(mode))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        mode, t = self.mode, self.mode.correctable
        stages, fold = (1, 2) if mode.lanes == 1 else (2, 1)
        m.submodules.syndromes = syndromes = Syndromes(mode)
        solvers = [KeyEquationSteps(t, steps=2 * t // stages, fold=fold) for _ in range(stages)]
        for index, solver in enumerate(solvers):
            m.submodules[f"key_equation{index}"] = solver
        m.submodules.search = search = ErrorSearch(mode, serial=mode.lanes == 1)

        wiring.connect(m, wiring.flipped(self.i), syndromes.i)
        planes = planes_of_row(syndromes.o.payload)
        start = Cat(Cat(plane, Const(0, t), Const(bit == 0, 1)) for bit, plane in enumerate(planes))
        m.d.comb += [solvers[0].i.payload.eq(Cat(start, start, 1)), solvers[0].i.valid.eq(syndromes.o.valid)]
        for solver, following in zip(
            solvers, [*(each.i for each in solvers[1:]), search.solved], strict=True
        ):
            wiring.connect(m, solver.o, following)
        wiring.connect(m, search.verdict, wiring.flipped(self.verdict))

        arrival = mode.codeword_symbols * SYMBOL_BITS // (LANE_BITS * mode.lanes)
        depth = 1 << (arrival + 2 * t * fold + stages + search.cycles).bit_length()
        read, left = Signal(range(depth)), Signal(range(codeword_words(mode) + 1))
        fetch = Signal()
        m.d.comb += fetch.eq((left != 0) & (~self.o.valid | self.o.ready))
        stored = []
        for name, source in (("received", self.i), ("errors", search.errors)):
            m.submodules[name] = ram = Ram(word_bits(mode), depth)
            written = Signal(range(depth), name=f"{name}_written")
            m.d.comb += [ram.write(written, source.payload, source.valid), ram.read(read, fetch)]
            m.d.sync += written.eq(written + source.valid)
            invariant(m, ~fetch | (read != written), "a word is read after it was written")
            stored.append(ram.read_data)
        m.d.comb += self.o.payload.eq(stored[0] ^ gate(~self.failed, stored[1]))
        m.d.sync += self.o.valid.eq(fetch | self.o.valid & ~self.o.ready)
        with m.If(fetch):
            m.d.sync += [read.eq(read + 1), left.eq(left - 1), self.failed.eq(search.verdict.payload.failed)]
        with m.If(search.verdict.valid):
            invariant(m, left == 0, "a codeword has left before the verdict on the next")
            m.d.sync += left.eq(codeword_words(mode))
        return m
