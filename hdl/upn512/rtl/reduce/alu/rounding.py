"""From a fixed-point sum to the nearest floating-point element.

A negative sum is never negated, which would take another full-width carry. It is only complemented,
which gives its magnitude less one. The decision whether to round up accounts for the missing one.
"""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux
from amaranth.lib import data

from .accumulator import SEEN, Accumulator
from .pipeline import Pipeline
from .unit import RESULT_CYCLE, WRITE_CYCLE, by_type, fill, is_one_of, is_special, pad_below

SHIFTS_BY_STAGE = ((128,), (64,), (32,), (16, 8), (4, 2, 1))
"""The normaliser's binary search, cut into cycles."""

_CONTEXT = data.StructLayout({"dtype": 3, "saturate": 1, "seen": SEEN, "negative": 1, "too_large": 1})


def round_sum(m: Module, accumulator: Accumulator, valid: Any, command: Any, state: Any) -> Any:
    """The rounded element, in the top bits, at `RESULT_CYCLE` for a sum at `WRITE_CYCLE`. Else zero."""
    signs, too_large = {}, {}
    for dtype in accumulator.formats:
        excess = state.total[accumulator.range_bits(dtype) : accumulator.sum_bits(dtype)]
        signs[dtype], too_large[dtype] = excess[-1], excess.any() & ~excess.all()
    code = command.dtype
    context = Cat(code, command.saturate, state.seen, by_type(code, signs), by_type(code, too_large))
    depth = RESULT_CYCLE - WRITE_CYCLE
    with Pipeline(m, "normalise", valid, depth, context=_CONTEXT(context)) as pipe:
        _normalise(pipe, accumulator, state.total)
        _round(pipe, accumulator)
        _pack(pipe, accumulator)
        pipe.wait_until(depth)
        return Mux(pipe.valid, pipe["element"], 0)


def _normalise(pipe: Pipeline, accumulator: Accumulator, total: Any) -> None:
    """Shift right until only a significand and a rounding bit remain; a subnormal needs no shift.

    Leaves `value`, complemented if negative, the `shift`, and `sticky` if the sum lost a set bit.
    """
    kept = accumulator.precision + 1
    reach = 1 << accumulator.exponent_bits
    stages = [steps for steps in ([s for s in group if s < reach] for group in SHIFTS_BY_STAGE) if steps]
    value, shift, sticky = Cat(Const(0, 1), total), Cat(), Const(0, 1)
    for steps in stages:
        context = pipe["context"]
        for step in steps:
            width = kept + step - 1
            above, below = value[width : width + step], value[:step]
            # The first step sees the sum itself; it complements only the half that it keeps.
            is_first = 2 * step == reach
            taken = above != fill(context.negative, step) if is_first else above.any()
            lost = below.any() if is_first else below != fill(context.negative, step)
            users = [dtype for dtype, shape in accumulator.formats.items() if step < 1 << shape.exponent_bits]
            if len(users) < len(accumulator.formats):
                taken &= is_one_of(context.dtype, users)
            value = Mux(taken, value[step : step + width], value[:width])
            if is_first:
                value ^= fill(context.negative, width)
            shift, sticky = Cat(taken, shift), sticky | (taken & lost)
        following = "round" if steps is stages[-1] else f"normalise{steps[-1] // 2}"
        pipe.advance(following, value=value, shift=shift, sticky=sticky)
        value, shift, sticky = pipe["value"], pipe["shift"], pipe["sticky"]


def _round(pipe: Pipeline, accumulator: Accumulator) -> None:
    """Leaves `magnitude`: exponent and fraction as in the result, with a carry in the sign's place."""
    context, value = pipe["context"], pipe["value"]
    truncated, increments = {}, {}
    for dtype, shape in accumulator.formats.items():
        cut = accumulator.precision - shape.fraction_bits
        fraction, hidden, half, rest = value[cut:-1], value[-1], value[cut - 1], value[: cut - 1]
        inexact = (
            pipe["sticky"] | (rest != fill(context.negative, len(rest))) if len(rest) else pipe["sticky"]
        )
        up = Mux(context.negative, half | (~inexact & fraction[0]), half & (inexact | fraction[0]))
        # The exponent field is the shift plus the hidden bit, plus any carry out of the fraction.
        exponent = pipe["shift"][: shape.exponent_bits]
        increment = Cat(up, Const(0, shape.fraction_bits - 1), hidden, Const(0, shape.exponent_bits - 1))
        truncated[dtype] = pad_below(Cat(fraction, exponent), accumulator.element_bits - 1)
        increments[dtype] = pad_below(increment, accumulator.element_bits - 1)
    pipe.advance("pack", magnitude=by_type(context.dtype, truncated) + by_type(context.dtype, increments))


def _pack(pipe: Pipeline, accumulator: Accumulator) -> None:
    """Leaves `element`, with the sign, overflow, Inf and NaN applied."""
    context, magnitude = pipe["context"], pipe["magnitude"]
    plus, minus = context.seen.plus_infinity, context.seen.minus_infinity
    beyond, limits, nans = {}, {}, {}
    for dtype, shape in accumulator.formats.items():
        padding = accumulator.element_bits - 8 * dtype.itemsize
        beyond[dtype] = is_special(magnitude[padding:], shape)
        limits[dtype] = Mux(context.saturate, shape.largest << padding, shape.largest + 1 << padding)
        nans[dtype] = Const(shape.canonical_nan << padding, accumulator.element_bits)
    overflow = plus | minus | context.too_large | magnitude[-1] | by_type(context.dtype, beyond)
    finite_only = [dtype for dtype, shape in accumulator.formats.items() if not shape.has_infinity]
    invalid = (plus & minus) | (overflow & ~context.saturate & is_one_of(context.dtype, finite_only))
    # Operands that are all negative have a negative sum, or are all -0.
    sign = Mux(plus | minus, minus, context.negative | ~context.seen.positive)
    number = Cat(Mux(overflow, by_type(context.dtype, limits), magnitude[:-1]), sign)
    pipe.advance("result", element=Mux(invalid, by_type(context.dtype, nans), number))
