"""The exact Sum or mean of one floating-point element."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux
from amaranth.utils import ceil_log2, exact_log2

from upn512.protocol import DType
from upn512.protocol.config import ceil_div

from .accumulator import SEEN, Accumulator
from .pipeline import Pipeline
from .rounding import Rounder
from .unit import STORED_CYCLE, WRITE_CYCLE, Options, Unit, by_type, fill, is_nan, is_special, pad_below

SHORTEST_WORD = 16
LONGEST_CARRY = 160
"""The most bits that one cycle adds. A wider sum takes two, low half first."""


class FloatSum(Unit):
    """Adds the element at the top of `operand` to a fixed-point sum, and rounds the final one."""

    def __init__(self, accumulator: Accumulator, options: Options) -> None:
        self.accumulator = accumulator
        self._word_bits = max(SHORTEST_WORD, 1 << ceil_log2(accumulator.precision))
        super().__init__(accumulator.element_bits, accumulator.state.size, options)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        with Pipeline(m, "unpack", self.valid, WRITE_CYCLE, command=self.command) as pipe:
            self._unpack(pipe)
            self._align(pipe)
            self._add(pipe)
            assert pipe.cycle == WRITE_CYCLE
            command, state = pipe["command"], self.accumulator.state(pipe["state"])
            m.d.comb += self.updated.eq(state)
            rounder = Rounder(self.accumulator, self.options)
            element, narrow, wide = rounder.round(m, pipe.valid & command.final, command, state)
            m.d.comb += self.result.eq(Mux(narrow, element[-len(self.result) :], 0))
            if self.options.mixed_precision:
                m.d.comb += self.wide_result.eq(Mux(wide, pad_below(element, len(self.wide_result)), 0))
        return m

    def _unpack(self, pipe: Pipeline) -> None:
        negative = self.operand[-1]
        significands: dict[DType, Any] = {}
        exponents: dict[DType, Any] = {}
        infinities: dict[DType, Any] = {}
        for dtype, shape in self.accumulator.formats.items():
            element = self.operand[-8 * dtype.itemsize :]
            exponents[dtype] = exponent = element[shape.fraction_bits : -1]
            significand = Cat(element[: shape.fraction_bits], exponent.any())
            significands[dtype] = pad_below(significand, self.accumulator.precision)
            infinity = Mux(is_special(element, shape), Mux(negative, 0b10, 0b01), 0)
            infinities[dtype] = Mux(is_nan(element, shape), 0b11, infinity)
        code = self.command.dtype
        exponent = by_type(code, exponents)
        pipe.advance(
            "shift_bits",
            significand=by_type(code, significands),
            shift=(exponent - exponent.any())[: len(exponent)],
            seen=Cat(~negative, by_type(code, infinities)),
        )

    def _align(self, pipe: Pipeline) -> None:
        """Rotate the significand within two words, and mark the two words of the sum that it may touch."""
        word, shift = self._word_bits, pipe["shift"]
        coarse = shift[exact_log2(word) :]
        turned = pipe["significand"] << shift[: exact_log2(2 * word)]
        pipe.advance(
            "spread",
            pair=turned[: 2 * word] | turned[2 * word :],
            touched=(Const(0b11) << coarse)[: ceil_div(self.accumulator.width, word)],
        )

    def _addend(self, pipe: Pipeline, low: int, high: int) -> Any:
        """These bits of the operand. If negative it is complemented, and the adder's carry adds its one."""
        word, pair, touched = self._word_bits, pipe["pair"], pipe["touched"]
        # Words above the highest shift hold only guard bits, and their slice of `touched` is empty.
        words = (
            Mux(touched[index : index + 1], pair.word_select(index % 2, word), 0)
            for index in range(low // word, ceil_div(high, word))
        )
        return Cat(words)[: high - low] ^ fill(~SEEN(pipe["seen"]).positive, high - low)

    def _add(self, pipe: Pipeline) -> None:
        width = self.accumulator.width
        cut = width if width <= LONGEST_CARRY else width // 64 * 32
        pipe.advance("add_low", addend=self._addend(pipe, 0, cut))
        assert pipe.cycle == STORED_CYCLE
        stored = self.accumulator.state(self.stored)
        seen = pipe["seen"] | stored.seen.as_value()
        low = stored.total[:cut] + pipe["addend"] + ~SEEN(pipe["seen"]).positive
        if cut == width:
            pipe.advance("add_high", seen=seen, low=low[:cut])
            total = pipe["low"]
        else:
            addend = self._addend(pipe, cut, width)
            pipe.advance("add_high", seen=seen, low=low[: cut + 1], old=stored.total[cut:], addend=addend)
            total = Cat(pipe["low"][:cut], pipe["old"] + pipe["addend"] + pipe["low"][cut])[:width]
        pipe.advance("write", reset=self.options.ecc, state=Cat(pipe["seen"], total))
