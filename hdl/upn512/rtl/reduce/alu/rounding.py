"""From a fixed-point sum to the nearest floating-point element.

A negative sum is never negated, which would take another full-width carry. It is only complemented,
which gives its magnitude less one. The decision whether to round up accounts for the missing one.
"""

from typing import Any, NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux
from amaranth.lib import data
from amaranth.utils import ceil_log2

from upn512.protocol import DType, Op

from .accumulator import SEEN, Accumulator, Formats
from .divider import divide
from .pipeline import Pipeline
from .unit import WRITE_CYCLE, Options, by_type, conversion_code, fill, is_one_of, is_special, pad_below

SHIFTS_BY_STAGE = ((128,), (64,), (32,), (16, 8), (4, 2, 1))
"""The normaliser's binary search, cut into cycles."""

_CONTEXT = data.StructLayout({"dtype": 3, "saturate": 1, "seen": SEEN, "negative": 1, "too_large": 1})


class _Conversion(NamedTuple):
    """How a sum of `dtype` becomes an element of `result`.

    A result with a longer exponent has its least normal number `lift + bias` bits below the sum's. The sum is
    raised by `lift`, after which no mean is subnormal unless `bias` is 0. The exponent gets `bias` last.
    """

    dtype: DType
    result: DType
    lift: int
    bias: int
    reach: int
    """The normaliser shifts by less than this."""


class Rounder:
    """The pipeline from the state of `accumulator` to an element: normalise, divide, round and pack."""

    def __init__(self, accumulator: Accumulator, options: Options) -> None:
        self._accumulator = accumulator
        self._options = options
        self._conversions = {
            conversion_code(dtype, wider): self._conversion(dtype, dtype if wider is None else wider)
            for dtype in accumulator.formats
            for wider in (None, *dtype.wider * options.mixed_precision)
        }
        self._results = Formats(conversion.result for conversion in self._conversions.values())
        self._reach = max(conversion.reach for conversion in self._conversions.values())
        self._kept = self._results.precision + 1
        """What the normaliser keeps of a Sum: a significand and a rounding bit."""

    def _conversion(self, dtype: DType, result: DType) -> _Conversion:
        accumulator, shape = self._accumulator, result.format
        assert shape is not None
        offset = shape.bias - accumulator.formats[dtype].bias
        lift = min(offset, accumulator.formats[dtype].fraction_bits + self._options.divisor_bits + 1)
        needed = 1 << ceil_log2(accumulator.sum_bits(dtype) - accumulator.precision + lift)
        return _Conversion(dtype, result, lift, offset - lift, min(needed, 1 << shape.exponent_bits))

    def round(self, m: Module, valid: Any, command: Any, state: Any) -> tuple[Any, Any, Any]:
        """For a sum at `WRITE_CYCLE`, three values at `result_cycle`.

        They are the element, in the top bits, and whether it is valid: in the operands' type, or in a wider.
        """
        mixed, depth = self._options.mixed_precision, self._options.result_cycle - WRITE_CYCLE
        entering: dict[str, Any] = {"context": self._context(command, state)}
        if mixed:
            earlier = Mux(command.op == Op.AVG, command.earlier, 0)
            longer = Cat(earlier[bit:].any() for bit in range(len(earlier)))
            entering |= {"widen": command.widen, "earlier": earlier, "longer": longer}
        with Pipeline(m, "normalise", valid, depth, **entering) as pipe:
            self._normalise(pipe, state.total)
            if mixed:
                self._divide(pipe)
            _round(pipe, self._results)
            _pack(pipe, self._results)
            pipe.wait_until(depth)
            if not mixed:
                return pipe["element"], pipe.valid, Const(0)
            return pipe["element"], pipe.valid & ~pipe["wide"], pipe.valid & pipe["wide"]

    def _code(self, dtype: Any, fields: Any) -> Any:
        """The key of a beat's conversion. `fields` holds its `widen`."""
        return Cat(dtype, fields["widen"]) if self._options.mixed_precision else dtype

    def _context(self, command: Any, state: Any) -> Any:
        accumulator, signs, beyond = self._accumulator, {}, {}
        for key, conversion in self._conversions.items():
            total = state.total[: accumulator.sum_bits(conversion.dtype)]
            reached = accumulator.precision + conversion.reach - 1 - conversion.lift
            excess = total[min(reached, len(total) - 1) :]
            signs[conversion.dtype], beyond[key] = excess[-1], excess.any() & ~excess.all()
        too_large = by_type(self._code(command.dtype, command), beyond)
        if self._options.mixed_precision:
            too_large &= command.op != Op.AVG
        negative = by_type(command.dtype, signs)
        return _CONTEXT(Cat(command.dtype, command.saturate, state.seen, negative, too_large))

    def _lifted(self, code: Any, total: Any) -> Any:
        """The sum with its result's least rounding bit lowest, and its sign up to the normaliser's reach."""
        if not self._options.mixed_precision:
            return Cat(Const(0, 1), total)
        # Amaranth walks a value once for each use, so joining the pieces at every step would double its work.
        below, pieces = self._kept - self._accumulator.precision, list[Any]()
        for key, each in sorted(self._conversions.items(), key=lambda item: -item[1].reach):
            width = self._kept + self._options.divisor_bits + each.reach - 1
            own = total[: self._accumulator.sum_bits(each.dtype)]
            own = Cat(Const(0, below + each.lift), own)
            own = Cat(own, fill(own[-1], width - len(own))) if len(own) < width else own[:width]
            pieces[:1] = [Mux(code == key, own, pieces[0][:width]), pieces[0][width:]] if pieces else [own]
        return Cat(piece for piece in pieces if len(piece))

    def _normalise(self, pipe: Pipeline, total: Any) -> None:
        """Shift right until only a significand and a rounding bit remain; a subnormal needs no shift.

        A mean keeps one more bit for each that is set in `longer`, which is what its divisor takes away.
        Leaves `value`, complemented if negative, the `shift`, and `sticky` if the sum lost a set bit.
        """
        reach, extra = self._reach, self._options.divisor_bits
        stages = [steps for steps in ([s for s in group if s < reach] for group in SHIFTS_BY_STAGE) if steps]
        value = self._lifted(self._code(pipe["context"].dtype, pipe), total)
        shift, sticky = Cat(), Const(0, 1)
        for steps in stages:
            context = pipe["context"]
            for step in steps:
                width = self._kept + extra + step - 1
                above, below = value[width : width + step], value[:step]
                # The first step sees the sum itself; it complements only the half that it keeps.
                is_first = 2 * step == reach
                taken = above != fill(context.negative, step) if is_first else above.any()
                if extra:
                    edge = value[width - extra : width]
                    taken |= (
                        (edge ^ fill(context.negative, extra) if is_first else edge) & ~pipe["longer"]
                    ).any()
                lost = below.any() if is_first else below != fill(context.negative, step)
                users = [key for key, conversion in self._conversions.items() if step < conversion.reach]
                if len(users) < len(self._conversions):
                    taken &= is_one_of(self._code(context.dtype, pipe), users)
                value = Mux(taken, value[step : step + width], value[:width])
                if is_first:
                    value ^= fill(context.negative, width)
                shift, sticky = Cat(taken, shift), sticky | (taken & lost)
            following = "divide" if extra else "round"
            following = following if steps is stages[-1] else f"normalise{steps[-1] // 2}"
            pipe.advance(following, value=value, shift=shift, sticky=sticky)
            value, shift, sticky = pipe["value"], pipe["shift"], pipe["sticky"]

    def _divide(self, pipe: Pipeline) -> None:
        """Leaves what `_normalise` does, for the quotient. A Sum is divided by one.

        From here on the context has the result's type, and `wide` says if that is a wider one.
        """
        quotient, remainder = divide(pipe, pipe["value"], self._kept + 1)
        context, widen, carry = pipe["context"], pipe["widen"], quotient[-1]
        # A complemented sum is just short of its magnitude, so an exact division leaves `earlier` over.
        inexact = remainder != Mux(context.negative, pipe["earlier"], 0)
        biases = {
            key: Const(each.bias, self._results.exponent_bits) for key, each in self._conversions.items()
        }
        bias = Mux(quotient[-2:].any(), by_type(self._code(context.dtype, pipe), biases), 0)
        result = Mux(widen.any(), widen - 1, context.dtype)[: len(context.dtype)]
        pipe.advance(
            "round",
            value=Mux(carry, quotient[1:], quotient[:-1]),
            shift=(pipe["shift"] + bias + carry)[: self._results.exponent_bits],
            sticky=pipe["sticky"] | inexact | (carry & (quotient[0] != context.negative)),
            context=_CONTEXT(Cat(result, context.as_value()[len(result) :])),
            wide=widen.any(),
        )


def _round(pipe: Pipeline, results: Formats) -> None:
    """Leaves `magnitude`: exponent and fraction as in the result, with a carry in the sign's place."""
    context, value = pipe["context"], pipe["value"]
    truncated, increments = {}, {}
    for dtype, shape in results.formats.items():
        cut = results.precision - shape.fraction_bits
        fraction, hidden, half, rest = value[cut:-1], value[-1], value[cut - 1], value[: cut - 1]
        inexact = (
            pipe["sticky"] | (rest != fill(context.negative, len(rest))) if len(rest) else pipe["sticky"]
        )
        up = Mux(context.negative, half | (~inexact & fraction[0]), half & (inexact | fraction[0]))
        # The exponent field is the shift plus the hidden bit, plus any carry out of the fraction.
        exponent = pipe["shift"][: shape.exponent_bits]
        increment = Cat(up, Const(0, shape.fraction_bits - 1), hidden, Const(0, shape.exponent_bits - 1))
        truncated[dtype] = pad_below(Cat(fraction, exponent), results.element_bits - 1)
        increments[dtype] = pad_below(increment, results.element_bits - 1)
    pipe.advance("pack", magnitude=by_type(context.dtype, truncated) + by_type(context.dtype, increments))


def _pack(pipe: Pipeline, results: Formats) -> None:
    """Leaves `element`, with the sign, overflow, Inf and NaN applied."""
    context, magnitude = pipe["context"], pipe["magnitude"]
    plus, minus = context.seen.plus_infinity, context.seen.minus_infinity
    beyond, limits, nans = {}, {}, {}
    for dtype, shape in results.formats.items():
        padding = results.element_bits - 8 * dtype.itemsize
        beyond[dtype] = is_special(magnitude[padding:], shape)
        limits[dtype] = Mux(context.saturate, shape.largest << padding, shape.largest + 1 << padding)
        nans[dtype] = Const(shape.canonical_nan << padding, results.element_bits)
    overflow = plus | minus | context.too_large | magnitude[-1] | by_type(context.dtype, beyond)
    finite_only = [dtype for dtype, shape in results.formats.items() if not shape.has_infinity]
    invalid = (plus & minus) | (overflow & ~context.saturate & is_one_of(context.dtype, finite_only))
    # Operands that are all negative have a negative sum, or are all -0.
    sign = Mux(plus | minus, minus, context.negative | ~context.seen.positive)
    number = Cat(Mux(overflow, by_type(context.dtype, limits), magnitude[:-1]), sign)
    pipe.advance("result", element=Mux(invalid, by_type(context.dtype, nans), number))
