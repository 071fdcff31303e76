"""A block with its surroundings, and the properties that are stated about them."""

from typing import Any

from amaranth.hdl import Module, Shape, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out


class Harness(wiring.Component):
    """The solver chooses every input in every cycle.

    Each name in `holds` is an output that must always be high after reset. Each in `reaches` is one
    that some run must raise, which shows that the surroundings do not make the proof vacuous. There
    are no assumptions: the harness itself turns free choices into legal inputs. `lemmas` are proved with
    `holds`, and only serve to make them inductive.
    """

    def __init__(
        self,
        *,
        choices: dict[str, Any],
        holds: tuple[str, ...],
        reaches: tuple[str, ...],
        lemmas: tuple[str, ...] = (),
    ) -> None:
        self.holds, self.reaches, self.lemmas = holds, reaches, lemmas
        ports = {name: In(Shape.cast(shape)) for name, shape in choices.items()}
        super().__init__(ports | dict.fromkeys((*holds, *reaches, *lemmas), Out(1)))


def flag(m: Module, name: str, sets: Any, clears: Any = 0) -> Any:
    """A register that `sets` raises and otherwise `clears` lowers."""
    value = Signal(name=name)
    with m.If(clears):
        m.d.sync += value.eq(0)
    with m.If(sets):
        m.d.sync += value.eq(1)
    return value


def later(m: Module, name: str, value: Any, cycles: int = 1) -> Any:
    """`value`, that many cycles ago."""
    for stage in range(cycles):
        register = Signal.like(value, name=f"{name}{stage}")
        m.d.sync += register.eq(value)
        value = register
    return value
