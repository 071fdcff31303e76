"""Sets held as bit vectors. Every operation is word-wide, which keeps 512-port simulations fast."""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.utils import ceil_log2

_CHAIN_BITS = 16
"""Up to here a chain of multiplexers is faster in an FPGA than a carry chain."""


def one_hot(index: Any, count: int) -> Any:
    """The set that holds only `index`."""
    return (Const(1, 1) << index[: ceil_log2(count)])[:count]


def gate(enable: Any, members: Any) -> Any:
    """`members`, or the empty set while `enable` is low."""
    return Mux(enable, members, 0)


def lowest(m: Module, members: Any, name: str) -> Any:
    """The lowest member of a set that is not empty."""
    count = len(members)
    index = Signal(range(count), name=name)
    if count <= _CHAIN_BITS:
        chosen: Any = Const(count - 1, len(index))
        for member in reversed(range(count - 1)):
            chosen = Mux(members[member], member, chosen)
        m.d.comb += index.eq(chosen)
        return index
    alone = Signal(count, name=f"{name}_alone")
    m.d.comb += alone.eq(members & (~members + 1)[:count])
    m.d.comb += index.eq(index_of(alone))
    return index


def index_of(alone: Any) -> Any:
    """The member of a set that has one."""
    count = len(alone)
    planes = (
        sum(1 << member for member in range(count) if member >> bit & 1) for bit in range(ceil_log2(count))
    )
    return Cat((alone & Const(plane, count)).any() for plane in planes)


def after(index: Any, count: int) -> Any:
    """The set of all members above `index`."""
    return (Const((1 << count) - 2, count) << index)[:count]


def first_in_turn(members: Any, later: Any) -> Any:
    """The set that holds only the lowest of `members` that is in `later`, or else the lowest of all."""
    pool = Mux((members & later).any(), members & later, members)[: len(members)]
    return pool & (~pool + 1)[: len(members)]


def part_of(members: Any, index: Any, size: int) -> Any:
    """Part `index` of a set that is cut into parts of `size` members."""
    return members if size == len(members) else members.word_select(index, size)


def highest(members: Any) -> Any:
    """The highest member of a small set, or 0 if it is empty."""
    chosen: Any = Const(0, ceil_log2(len(members)))
    for member in range(1, len(members)):
        chosen = Mux(members[member], member, chosen)
    return chosen


def equal_to(planes: Any, value: Any) -> Any:
    """The members whose number is `value`, given one set for each bit of their numbers."""
    matching = None
    for plane, bit in zip(planes, value, strict=True):
        same = Mux(bit, plane, ~plane)
        matching = same if matching is None else matching & same
    return matching


class RoundRobin:
    """Picks the first of `requests` after the member last passed to `served`.

    With several `classes`, each has a turn of its own, and `requests` are those of the class `tclass`.
    """

    def __init__(self, m: Module, requests: Any, name: str, classes: int = 1, tclass: Any = 0) -> None:
        self._m = m
        self._after = [Signal(len(requests), name=f"{name}_after{index}") for index in range(classes)]
        ahead = Signal(len(requests), name=f"{name}_ahead")
        m.d.comb += ahead.eq(requests & (Array(self._after)[tclass] if classes > 1 else self._after[0]))
        if len(requests) <= _CHAIN_BITS:
            first, wrapped = lowest(m, ahead, f"{name}_first"), lowest(m, requests, f"{name}_wrapped")
            self.choice = Mux(ahead.any(), first, wrapped)
        else:
            pool = Signal(len(requests), name=f"{name}_pool")
            m.d.comb += pool.eq(Mux(ahead.any(), ahead, requests))
            self.choice = lowest(m, pool, f"{name}_first")

    def served(self, index: Any, enable: Any, tclass: Any = 0) -> None:
        """While `enable` is high, make `index` the last in line in the class `tclass`."""
        later = after(index, len(self._after[0]))
        for number, members in enumerate(self._after):
            with self._m.If(enable & (tclass == number) if len(self._after) > 1 else enable):
                self._m.d.sync += members.eq(later)
