"""The operations whose state is no wider than their operands: Min, Max and the INT32 Sum."""

from collections.abc import Iterable
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux
from amaranth.lib import data

from upn512.protocol import DType, Op

from .pipeline import Pipeline
from .unit import (
    SLICE_BITS,
    STORED_CYCLE,
    WRITE_CYCLE,
    Options,
    Unit,
    by_type,
    conversion_code,
    fill,
    is_nan,
    is_special,
    pad_below,
)

_STATE = data.StructLayout({"word": SLICE_BITS, "nans": SLICE_BITS // 8})
"""The elements so far, and for each byte whether its element has met a NaN."""


class WordUnit(Unit):
    """Works on all the elements of a slice at once."""

    def __init__(self, dtypes: Iterable[DType], options: Options) -> None:
        self.dtypes = tuple(dtypes)
        super().__init__(SLICE_BITS, _STATE.size, options)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        with Pipeline(m, "fold", self.valid, WRITE_CYCLE, command=self.command, operand=self.operand) as pipe:
            pipe.wait_until(STORED_CYCLE)
            self._compare(pipe)
            word = _replace_bytes(pipe["kept"], pipe["offered"], pipe["replace"])
            pipe.advance("write", reset=self.options.ecc, state=Cat(word, pipe["nans"]))
            assert pipe.cycle == WRITE_CYCLE
            command, state = pipe["command"], _STATE(pipe["state"])
            m.d.comb += self.updated.eq(state)

            depth = self.options.result_cycle - WRITE_CYCLE
            with Pipeline(m, "finish", pipe.valid & command.final, depth) as finish:
                word = self._with_nans(command.dtype, state)
                if any(self.options.mixed_precision and dtype.wider for dtype in self.dtypes):
                    finish.advance("canonical", word=word, dtype=command.dtype, widen=command.widen)
                    finish.wait_until(depth - 1)
                    self._widen(m, finish)
                else:
                    finish.advance("canonical", word=word)
                    finish.wait_until(depth)
                    m.d.comb += self.result.eq(Mux(finish.valid, finish["word"], 0))
        return m

    def _widen(self, m: Module, pipe: Pipeline) -> None:
        """The last stage: each element in a wider type too, which holds it exactly."""
        words = {
            conversion_code(dtype, wider): Cat(
                _widened(element, dtype, wider) for element in _elements(pipe["word"], dtype)
            )
            for dtype in self.dtypes
            for wider in dtype.wider
        }
        code = Cat(pipe["dtype"], pipe["widen"])
        pipe.advance("result", wide_word=by_type(code, words), wide=pipe["widen"].any())
        m.d.comb += [
            self.result.eq(Mux(pipe.valid & ~pipe["wide"], pipe["word"], 0)),
            self.wide_result.eq(Mux(pipe.valid & pipe["wide"], pipe["wide_word"], 0)),
        ]

    def _compare(self, pipe: Pipeline) -> None:
        """Decide for each byte whether the word on offer replaces the kept one."""
        command, operand, stored = pipe["command"], pipe["operand"], _STATE(self.stored)
        below, nans = {}, {}
        for dtype in self.dtypes:
            pairs = list(zip(_elements(operand, dtype), _elements(stored.word, dtype), strict=True))
            below[dtype] = Cat(fill(_is_below(new, old, dtype), dtype.itemsize) for new, old in pairs)
            nans[dtype] = Cat(
                fill(is_nan(new, dtype.format) if dtype.format else 0, dtype.itemsize) for new, _ in pairs
            )
        count = len(stored.nans)
        wins = by_type(command.dtype, below) ^ fill(command.op == Op.MAX, count)
        adding = command.op == Op.SUM
        offered = operand
        if DType.INT32 in self.dtypes:
            offered = Mux(adding, (stored.word + operand)[:SLICE_BITS], operand)
        pipe.advance(
            "select",
            kept=stored.word,
            offered=offered,
            replace=wins | fill(adding | command.first, count),
            nans=stored.nans | by_type(command.dtype, nans),
        )

    def _with_nans(self, code: Any, state: Any) -> Any:
        patterns = {
            dtype: Cat(
                Const(dtype.format.canonical_nan if dtype.format else 0, len(element))
                for element in _elements(state.word, dtype)
            )
            for dtype in self.dtypes
        }
        return _replace_bytes(state.word, by_type(code, patterns), state.nans)


def _replace_bytes(word: Any, other: Any, which: Any) -> Any:
    return Cat(
        Mux(bit, other.word_select(byte, 8), word.word_select(byte, 8)) for byte, bit in enumerate(which)
    )


def _elements(word: Any, dtype: DType) -> list[Any]:
    bits = 8 * dtype.itemsize
    return [word[low : low + bits] for low in range(0, SLICE_BITS, bits)]


def _widened(element: Any, dtype: DType, wider: DType) -> Any:
    """An element, whose NaN is canonical, in a wider type."""
    shape, wide = dtype.format, wider.format
    assert shape is not None and wide is not None
    offset = wide.bias - shape.bias
    if not offset:
        return pad_below(element, 2 * len(element))

    def pack(fraction: Any, exponent: Any) -> Any:
        return Cat(pad_below(fraction, wide.fraction_bits), exponent[: wide.exponent_bits])

    fraction, exponent = element[: shape.fraction_bits], element[shape.fraction_bits : -1]
    subnormal = Const(0)
    for bit, leads in enumerate(fraction):
        lowered = Const(offset + 1 + bit - len(fraction), wide.exponent_bits)
        subnormal = Mux(leads, pack(fraction[:bit], lowered), subnormal)
    finite = Mux(exponent.any(), pack(fraction, exponent + Const(offset, wide.exponent_bits)), subnormal)
    special = Mux(fraction.any(), wide.canonical_nan, wide.highest)
    return Cat(Mux(is_special(element, shape), special, finite), element[-1])


def _is_below(new: Any, old: Any, dtype: DType) -> Any:
    """Whether `new` is the lesser, with -0 below +0. For equal elements either answer will do."""
    smaller = new[:-1] < old[:-1]
    return Mux(new[-1] == old[-1], smaller ^ new[-1] if dtype.format else smaller, new[-1])
