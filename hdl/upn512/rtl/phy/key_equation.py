"""The key equation, by the reformulated inversionless Berlekamp-Massey algorithm (RiBM)."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.phy import SYMBOL_BITS

from ..common.assertions import invariant
from ..common.bitsets import gate
from .field import named, products
from .streams import pushed


def state_layout(correctable: int) -> data.StructLayout:
    """RiBM's state. After 2t steps, `delta` holds t terms of the evaluator and then the locator.

    `slack` is the number of steps less twice the locator's degree.
    """
    planes = data.ArrayLayout(3 * correctable + 1, SYMBOL_BITS)
    slack = signed((2 * correctable).bit_length() + 1)
    return data.StructLayout({"delta": planes, "theta": planes, "gamma": SYMBOL_BITS, "slack": slack})


class KeyEquationSteps(wiring.Component):
    """Does `steps` steps of `fold` cycles each, with a multiplier pair for each `fold` symbols of the state.

    Members
    -------
    i
        The state before them.
    o
        The state after them, `steps * fold + 1` cycles later.
    """

    def __init__(self, correctable: int, *, steps: int, fold: int) -> None:
        self.steps, self.fold = steps, fold
        self.layout = state_layout(correctable)
        super().__init__({"i": In(pushed(self.layout)), "o": Out(pushed(self.layout))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        given, state = self.i.payload, self.o.payload
        size = len(given.delta[0])
        cells = size // self.fold
        delta, theta = ([Signal(size, name=f"{name}{bit}") for bit in range(SYMBOL_BITS)] for name in "dh")
        discrepancy, gamma, slack = Signal(SYMBOL_BITS), Signal(SYMBOL_BITS), Signal.like(given.slack)
        left = Signal(range(self.steps * self.fold + 1))
        step_ends, swap = Signal(), Signal()
        m.d.comb += [
            step_ends.eq(left % self.fold == 1 % self.fold),
            swap.eq(discrepancy.any() & (slack >= 0)),
            state.as_value().eq(Cat(*delta, *theta, gamma, slack)),
        ]
        # The state turns through the multipliers, lowest symbols first. A zero follows its highest symbol.
        above = named(m, (Cat(d[1:cells], gate(~step_ends, (d >> cells)[0])) for d in delta), "above")
        gammas = named(m, (bit.replicate(cells) for bit in gamma), "gammas")
        discrepancies = named(m, (bit.replicate(cells) for bit in discrepancy), "discrepancies")
        new = products(m, (gammas, above), (discrepancies, [h[:cells] for h in theta]), name="new")
        turned = named(m, (Cat(d[cells:], low) for d, low in zip(delta, new, strict=True)), "turned")

        m.d.sync += self.o.valid.eq(left == 1)
        with m.If(self.i.valid):
            invariant(m, left == 0, "a codeword's steps begin when those of the one before have ended")
            m.d.sync += [
                Cat(*delta, *theta, gamma, slack).eq(given),
                discrepancy.eq(Cat(plane[0] for plane in given.delta)),
                left.eq(self.steps * self.fold),
            ]
        with m.Elif(left != 0):
            m.d.sync += left.eq(left - 1)
            for d, h, next_d, upper in zip(delta, theta, turned, above, strict=True):
                m.d.sync += [d.eq(next_d), h.eq(Cat(h[cells:], Mux(swap, upper, h[:cells])))]
            with m.If(step_ends):
                m.d.sync += [
                    discrepancy.eq(Cat(plane[0] for plane in turned)),
                    gamma.eq(Mux(swap, discrepancy, gamma)),
                    slack.eq(Mux(swap, ~slack, slack + 1)),
                ]
        return m
