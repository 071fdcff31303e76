"""Words of one width to words of another."""

from math import gcd
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..common.assertions import invariant
from ..common.pipeline import delay
from .streams import pushed


def shifted(m: Module, bits: Any, place: Any, width: int, *, step: int = 1, cut: int | None = None) -> Any:
    """`width` of `bits`, from bit `place * step`. With `cut`, a register stands before that many last levels.

    The longest shift comes first, so that each level is narrower than the one before.
    """
    for level in reversed(range(len(place))):
        if level + 1 == cut:
            held, held_place = Signal(len(bits), reset_less=True), Signal(cut, reset_less=True)
            m.d.sync += [held.eq(bits), held_place.eq(place)]
            bits, place = held, held_place
        distance = step << level
        kept = bits[: width + distance - step]
        moved = bits[distance : distance + len(kept)]
        bits = Signal(len(kept), name=f"level{level}")
        m.d.comb += bits.eq(Cat(Mux(place[level], moved, kept[: len(moved)]), kept[len(moved) :]))
    return bits[:width]


class _Window(wiring.Component):
    """Keeps the latest input words. `place` counts the steps of them that have been read."""

    def __init__(self, members: dict[str, Any], *, step: int, spare: int = 0, longest: int = 0) -> None:
        super().__init__(members)
        self.step = step
        self.history = Signal(len(self.i.payload) + len(self.o.payload) - step + spare)
        empty = len(self.history) // step
        self.place = Signal(range(empty + longest + 1), init=empty)
        self.last_place = empty - len(self.o.payload) // step

    def _move(self, m: Module, push: Any, steps: Any) -> Any:
        """Take in a word if `push`, and pass over `steps`. Return whether there is room for the word."""
        size = len(self.i.payload)
        m.d.sync += self.place.eq(self.place + steps - Mux(push, size // self.step, 0))
        with m.If(push):
            m.d.sync += self.history.eq(Cat(self.history[size:], self.i.payload))
        return self.place + steps >= size // self.step

    def _output(self, m: Module, cut: int | None = None) -> Any:
        place = self.place[: self.last_place.bit_length()]
        return shifted(m, self.history, place, len(self.o.payload), step=self.step, cut=cut)


class Gearbox(_Window):
    """Cuts a stream of bits anew. A word can leave in the cycle after its last bit came in.

    With `longest`, a transfer on `o` uses up `used` bits, at most that many. They may be fewer than `o`
    shows, and more than have arrived. `spare` bits of further storage ride out bursts.

    Members
    -------
    i, o
        The bits, with the first in bit 0.
    used
        The bits that this transfer uses up.
    """

    def __init__(self, i_bits: int, o_bits: int, *, longest: int = 0, spare: int = 0) -> None:
        members = {"i": In(stream.Signature(i_bits)), "o": Out(stream.Signature(o_bits))}
        members |= {"used": In(range(longest + 1))} if longest else {}
        self.even = not longest
        super().__init__(members, step=1 if longest else gcd(i_bits, o_bits), spare=spare, longest=longest)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        used = len(self.o.payload) // self.step if self.even else self.used
        room = self._move(m, self.i.valid & self.i.ready, Mux(self.o.valid & self.o.ready, used, 0))
        m.d.comb += [
            self.i.ready.eq(room),
            self.o.valid.eq(self.place <= self.last_place),
            self.o.payload.eq(self._output(m)),
        ]
        return m


class PushedGearbox(_Window):
    """A gearbox for a short cycle: nothing waits, and a word leaves three cycles after its last bit came in.

    Members
    -------
    i, o
        The bits, with the first in bit 0. No more may come in than can leave.
    slip
        Drop one bit.
    """

    def __init__(self, i_bits: int, o_bits: int, *, slips: bool = False) -> None:
        members = {"i": In(pushed(i_bits)), "o": Out(pushed(o_bits))} | ({"slip": In(1)} if slips else {})
        self.slips = slips
        super().__init__(members, step=1 if slips else gcd(i_bits, o_bits), longest=int(slips))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        whole = Signal()
        m.d.comb += whole.eq(self.place <= self.last_place)
        steps = Mux(whole, len(self.o.payload) // self.step, 0) + (self.slip if self.slips else 0)
        room = self._move(m, self.i.valid, steps)
        invariant(m, room | ~self.i.valid, "a word comes in only when there is room for it")
        m.d.sync += self.o.payload.eq(self._output(m, cut=3))
        m.d.comb += self.o.valid.eq(delay(m, whole, 2, "whole"))
        return m
