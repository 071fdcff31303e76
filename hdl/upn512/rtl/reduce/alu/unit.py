"""What the arithmetic units of a slice have in common: their ports, their timing and a few expressions."""

from collections.abc import Iterable, Mapping
from typing import Any

from amaranth.hdl import Cat, Const, Mux
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import DType
from upn512.protocol.operands import FloatFormat

SLICE_BITS = 32

# Cycles after a beat enters.
READ_CYCLE = 1
STORED_CYCLE = 3
WRITE_CYCLE = 5
RESULT_CYCLE = 12

COMMAND = data.StructLayout({"op": 2, "dtype": 3, "saturate": 1, "first": 1, "final": 1})


class Unit(wiring.Component):
    """Folds operands into a state that its slice keeps in RAM.

    With `cleared`, `updated` is never unknown after reset. ECC needs that, because the check bits also
    cover the state of a unit that is idle.

    Members
    -------
    valid, command, operand
        A beat: its operation and this unit's bits of its data.
    stored
        The old state, at `STORED_CYCLE`. It is zero for a first beat.
    updated
        The new state, at `WRITE_CYCLE`.
    result
        The rounded result, at `RESULT_CYCLE` of a final beat. It is zero in any other cycle.
    """

    def __init__(self, operand_bits: int, state_bits: int, *, cleared: bool) -> None:
        self.cleared = cleared
        super().__init__(
            {
                "valid": In(1),
                "command": In(COMMAND),
                "operand": In(operand_bits),
                "stored": In(state_bits),
                "updated": Out(state_bits),
                "result": Out(operand_bits),
            }
        )


def float_formats(dtypes: Iterable[DType]) -> dict[DType, FloatFormat]:
    """The floating-point types among `dtypes`, with their shapes."""
    return {dtype: dtype.format for dtype in dtypes if dtype.format is not None}


def is_one_of(code: Any, dtypes: Iterable[DType]) -> Any:
    """Whether the type code is among `dtypes`."""
    return (Const(sum(1 << dtype for dtype in dtypes), 1 << len(code)) >> code)[0]


def by_type(code: Any, choices: Mapping[DType, Any]) -> Any:
    """The choice for a type code. A code that is not listed gets any of them."""
    *others, (_, chosen) = choices.items()
    for dtype, choice in reversed(others):
        chosen = Mux(code == dtype, choice, chosen)
    return chosen


def fill(bit: Any, width: int) -> Any:
    """`width` copies of a bit, in a form that simulators evaluate by the word."""
    return Mux(bit, Const((1 << width) - 1, width), Const(0, width))


def pad_below(value: Any, width: int) -> Any:
    """`value` in the top of `width` bits."""
    return Cat(Const(0, width - len(value)), value)


def is_special(element: Any, shape: FloatFormat) -> Any:
    """Whether an element is Inf or NaN."""
    beyond = shape.largest + 1
    return (element & beyond) == beyond


def is_nan(element: Any, shape: FloatFormat) -> Any:
    """Whether an element is NaN."""
    return is_special(element, shape) & element[: shape.fraction_bits].any()
