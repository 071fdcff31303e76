"""What the arithmetic units of a slice have in common: their ports, their timing and a few expressions."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from amaranth.hdl import Cat, Const, Mux
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from upn512.protocol import DType, Op
from upn512.protocol.config import DIVIDER_CYCLES
from upn512.protocol.operands import FloatFormat, widen_code

SLICE_BITS = 32

# Cycles after a beat enters.
READ_CYCLE = 1
STORED_CYCLE = 3
WRITE_CYCLE = 5
_RESULT_CYCLE = 12

_COMMAND = {"op": 2, "dtype": 3, "saturate": 1, "first": 1, "final": 1}
_Code = TypeVar("_Code", bound=int)


class Options(NamedTuple):
    """What an ALU is generated for, besides its types."""

    operands: int
    """The most in a float Sum."""
    mixed_precision: bool
    ecc: bool

    @property
    def divisor_bits(self) -> int:
        """The bits of a mean's divisor less one."""
        return max(1, ceil_log2(self.operands)) * self.mixed_precision

    @property
    def command(self) -> data.StructLayout:
        """What a beat asks for."""
        more = {"widen": 2, "earlier": self.divisor_bits} if self.mixed_precision else {}
        return data.StructLayout(_COMMAND | more)

    @property
    def result_cycle(self) -> int:
        """Cycles from a final beat to a unit's result."""
        return _RESULT_CYCLE + DIVIDER_CYCLES * self.mixed_precision

    def adds(self, op: Any) -> Any:
        """Whether an operation needs the sum of its operands."""
        return (op == Op.SUM) | (op == Op.AVG) if self.mixed_precision else op == Op.SUM


class Unit(wiring.Component):
    """Folds operands into a state that its slice keeps in RAM.

    With ECC, `updated` is never unknown after reset, because the check bits also cover the state of a
    unit that is idle.

    Members
    -------
    valid, command, operand
        A beat: its operation and this unit's bits of its data.
    stored
        The old state, at `STORED_CYCLE`. It is zero for a first beat.
    updated
        The new state, at `WRITE_CYCLE`.
    result
        The rounded result, at `result_cycle` of a final beat. It is zero in any other cycle.
    wide_result
        With `mixed_precision`: in place of `result`, if the beat asked for a wider type.
    """

    def __init__(self, operand_bits: int, state_bits: int, options: Options) -> None:
        self.options = options
        super().__init__(
            {
                "valid": In(1),
                "command": In(options.command),
                "operand": In(operand_bits),
                "stored": In(state_bits),
                "updated": Out(state_bits),
                "result": Out(operand_bits),
                **({"wide_result": Out(2 * operand_bits)} if options.mixed_precision else {}),
            }
        )


def float_formats(dtypes: Iterable[DType]) -> dict[DType, FloatFormat]:
    """The floating-point types among `dtypes`, with their shapes."""
    return {dtype: dtype.format for dtype in dtypes if dtype.format is not None}


def conversion_code(dtype: DType, wider: DType | None) -> int:
    """The `dtype` and `widen` of a command as one type code, `dtype` lowest."""
    return dtype | widen_code(wider) << _COMMAND["dtype"]


def is_one_of(code: Any, dtypes: Iterable[int]) -> Any:
    """Whether the type code is among `dtypes`."""
    return (Const(sum(1 << dtype for dtype in dtypes), 1 << len(code)) >> code)[0]


def by_type(code: Any, choices: Mapping[_Code, Any]) -> Any:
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
