"""The two halves of an output's work, each done once within a tile and once among the tiles of a column."""

from functools import reduce
from operator import or_
from typing import Any

from amaranth.hdl import Cat, Module, Signal

from ...common.assertions import invariant
from ...common.bitsets import after, first_in_turn, gate, index_of


class Turns:
    """Rule X2: the traffic classes take turns, and so do `count` rivals within each."""

    def __init__(self, m: Module, classes: int, count: int) -> None:
        self._m = m
        self._after_class = Signal(classes, name="after_class")
        self._after = [Signal(count, name=f"after{index}") for index in range(classes)]

    def next_class(self, asking: Any) -> tuple[Any, Any, Any]:
        """Given the rivals in each class: the class to serve (one-hot), its rivals, and those that come
        after its last winner.
        """
        tclass = first_in_turn(Cat(rivals.any() for rivals in asking), self._after_class)
        rivals, later = (
            reduce(or_, (gate(chosen, members) for chosen, members in zip(tclass, sets, strict=True)))
            for sets in (asking, self._after)
        )
        return tclass, rivals, later

    def served(self, tclass: Any, later: Any) -> None:
        """Unless `tclass` is 0, that class has been served, and the rivals `later` come after its winner."""
        m = self._m
        with m.If(tclass.any()):
            m.d.sync += self._after_class.eq(after(index_of(tclass), len(tclass)))
            for chosen, members in zip(tclass, self._after, strict=True):
                with m.If(chosen):
                    m.d.sync += members.eq(later)


def several(members: Any) -> Any:
    """Whether a set has more than one member."""
    return (members & (members - 1)[: len(members)]).any()


def follow(m: Module, granted: Any, holder: Any, cycles: int, select: Any, word: Any, name: str) -> Any:
    """Point `select` at `holder`, `cycles` after it was `granted` a path. `word` is what `select` selects.

    Returns a flag that is high from then until the last beat of the holder's run.
    """
    coming, listening = Signal(cycles - 1, name=f"{name}_coming"), Signal(name=f"{name}_listening")
    beat = word.flit.beat
    ends = beat.valid & beat.last & ~word.more.any()
    m.d.sync += coming.eq(Cat(granted, coming))
    with m.If(coming[-1]):
        m.d.sync += [select.eq(holder), listening.eq(1)]
        invariant(m, ~listening | ends, f"a run on {name} has ended when the next is due")
    with m.Elif(listening & ends):
        m.d.sync += listening.eq(0)
    return listening
