"""The exact Sum of one floating-point element."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux

from upn512.protocol import DType

from .accumulator import SEEN, Accumulator
from .pipeline import Pipeline
from .rounding import round_sum
from .unit import STORED_CYCLE, WRITE_CYCLE, Unit, by_type, fill, is_nan, is_special, pad_below

FINE_SHIFT_BITS = 5
LONGEST_CARRY = 160
"""The most bits that one cycle adds. A wider sum takes two, low half first."""


class FloatSum(Unit):
    """Adds the element at the top of `operand` to a fixed-point sum, and rounds the final one."""

    def __init__(self, accumulator: Accumulator) -> None:
        self.accumulator = accumulator
        super().__init__(accumulator.element_bits, accumulator.state.size)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        with Pipeline(m, "unpack", self.valid, WRITE_CYCLE, command=self.command) as pipe:
            self._unpack(pipe)
            self._align(pipe)
            assert pipe.cycle == STORED_CYCLE
            self._add(pipe)
            assert pipe.cycle == WRITE_CYCLE
            command, state = pipe["command"], self.accumulator.state(pipe["state"])
            m.d.comb += [
                self.updated.eq(state),
                self.result.eq(round_sum(m, self.accumulator, pipe.valid & command.final, command, state)),
            ]
        return m

    def _unpack(self, pipe: Pipeline) -> None:
        negative = self.operand[-1]
        significands: dict[DType, Any] = {}
        exponents: dict[DType, Any] = {}
        kinds: dict[DType, Any] = {}
        for dtype, shape in self.accumulator.formats.items():
            element = self.operand[-8 * dtype.itemsize :]
            exponents[dtype] = exponent = element[shape.fraction_bits : -1]
            significand = Cat(element[: shape.fraction_bits], exponent.any())
            significands[dtype] = pad_below(significand, self.accumulator.precision)
            infinity = Mux(is_special(element, shape), Mux(negative, 0b10, 0b01), 0)
            kinds[dtype] = Mux(is_nan(element, shape), 0b11, infinity)
        code = self.command.dtype
        exponent = by_type(code, exponents)
        pipe.advance(
            "shift_bits",
            significand=by_type(code, significands),
            shift=(exponent - exponent.any())[: len(exponent)],
            seen=Cat(~negative, by_type(code, kinds)),
        )

    def _align(self, pipe: Pipeline) -> None:
        width = self.accumulator.width
        fine, coarse = pipe["shift"][:FINE_SHIFT_BITS], pipe["shift"][FINE_SHIFT_BITS:]
        pipe.advance("shift_words", window=pipe["significand"] << fine)
        placed = pipe["window"]
        if len(coarse):
            placed <<= Cat(Const(0, FINE_SHIFT_BITS), pipe["shift"][FINE_SHIFT_BITS:])
        # A negative operand is complemented here, and gets its one as the adder's carry.
        pipe.advance("add_low", addend=(placed ^ fill(~SEEN(pipe["seen"]).positive, width))[:width])

    def _add(self, pipe: Pipeline) -> None:
        width = self.accumulator.width
        stored, addend = self.accumulator.state(self.stored), pipe["addend"]
        seen = pipe["seen"] | stored.seen.as_value()
        cut = width if width <= LONGEST_CARRY else width // 64 * 32
        low = stored.total[:cut] + addend[:cut] + ~SEEN(pipe["seen"]).positive
        if cut == width:
            pipe.advance("add_high", seen=seen, low=low[:cut])
            total = pipe["low"]
        else:
            pipe.advance(
                "add_high", seen=seen, low=low[: cut + 1], old=stored.total[cut:], addend=addend[cut:]
            )
            total = Cat(pipe["low"][:cut], pipe["old"] + pipe["addend"] + pipe["low"][cut])[:width]
        pipe.advance("write", reset=True, state=Cat(pipe["seen"], total))
