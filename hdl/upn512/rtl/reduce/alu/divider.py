"""Long division by a mean's number of operands."""

from typing import Any

from amaranth.hdl import Cat, Const, Mux

from .pipeline import Pipeline

STEPS_IN_A_STAGE = 3
"""Each subtracts at most 11 bits and chooses, which takes about eight gates in a row."""


def divide(pipe: Pipeline, dividend: Any, bits: int) -> tuple[Any, Any]:
    """The quotient, which must fit in `bits`, and the remainder. The divisor is `pipe["earlier"]` plus one.

    The last steps are not yet registered, so the caller ends that stage.
    """
    width = len(pipe["earlier"])
    # The dividend leaves `digits` at the top as the quotient enters at the bottom.
    digits, remainder = dividend[:bits], Cat(dividend[bits:], Const(0, bits + width - len(dividend)))
    for done in range(0, bits, STEPS_IN_A_STAGE):
        if done:
            pipe.advance(f"divide{done}", digits=digits, remainder=remainder)
            digits, remainder = pipe["digits"], pipe["remainder"]
        minus_divisor, found = ~Cat(pipe["earlier"], Const(0, 1)), []
        for step in range(min(STEPS_IN_A_STAGE, bits - done)):
            partial = Cat(digits[-1 - step], remainder)
            difference = partial + minus_divisor
            found.append(difference[-1])
            remainder = Mux(difference[-1], difference[:width], partial[:width])
        digits = Cat(*reversed(found), digits[: -len(found)])
    return digits, remainder
