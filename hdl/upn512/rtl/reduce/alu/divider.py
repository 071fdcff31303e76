"""Long division by a mean's number of operands."""

from typing import Any

from amaranth.hdl import Cat, Const, Mux

from .pipeline import Pipeline

STEPS_IN_A_STAGE = 2
"""Each subtracts at most 11 bits and chooses. Three in a row miss 1 GHz on ASAP7."""


def divide(pipe: Pipeline, dividend: Any, bits: int) -> tuple[Any, Any]:
    """The quotient, which must fit in `bits`, and the remainder. The divisor is `pipe["earlier"]` plus one.

    Both come from registers.
    """
    width = len(pipe["earlier"])
    # The dividend leaves `digits` at the top as the quotient enters at the bottom.
    digits, remainder = dividend[:bits], Cat(dividend[bits:], Const(0, bits + width - len(dividend)))
    for done in range(0, bits, STEPS_IN_A_STAGE):
        minus_divisor, found = ~Cat(pipe["earlier"], Const(0, 1)), []
        for step in range(min(STEPS_IN_A_STAGE, bits - done)):
            partial = Cat(digits[-1 - step], remainder)
            difference = partial + minus_divisor
            found.append(difference[-1])
            remainder = Mux(difference[-1], difference[:width], partial[:width])
        digits = Cat(*reversed(found), digits[: -len(found)])
        pipe.advance(f"divide{done + len(found)}", digits=digits, remainder=remainder)
        digits, remainder = pipe["digits"], pipe["remainder"]
    return digits, remainder
