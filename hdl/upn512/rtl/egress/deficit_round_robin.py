"""Weighted shares for the traffic classes of one output."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import ceil_div
from upn512.protocol.registers import WEIGHT_BYTES

from ..common.bitsets import gate, one_hot
from ..common.pipeline import flop

WEIGHT_BITS = 8
_FRAME_OVERHEAD_BYTES = 24
"""Preamble, FCS and gap."""
_IDLE_CYCLES = 10
"""Longer than any input needs to ask for a free output."""


class DeficitRoundRobin(wiring.Component):
    """Deficit round robin over queues that the output cannot see.

    A class is `eligible` while it has beats left in this round. The round ends when no active class
    has any. A class is active from its first frame until the output idles although the class could
    send, so a class that is alone never waits.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        classes = config.traffic_classes
        super().__init__(
            {
                "weights": In(data.ArrayLayout(WEIGHT_BITS, classes)),
                "valid": In(1),
                "first": In(1),
                "tclass": In(range(classes)),
                "idle": In(1),  # the output is free and has room
                "eligible": Out(classes),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, classes = self.config, self.config.traffic_classes
        if classes == 1:
            m.d.comb += self.eligible.eq(1)
            return m
        unit = WEIGHT_BYTES // config.beat_bytes
        sending = flop(m, gate(self.valid, one_hot(self.tclass, classes)), "sending")
        first_cost = 1 + ceil_div(_FRAME_OVERHEAD_BYTES, config.beat_bytes)
        cost = flop(m, Mux(self.valid & self.first, first_cost, 1), "cost")

        active, idled, new_round = Signal(classes), Signal(range(_IDLE_CYCLES + 1)), Signal()
        m.d.sync += idled.eq(Mux(self.idle & (idled != _IDLE_CYCLES), idled + 1, 0))
        m.d.sync += active.eq(active & ~gate(idled == _IDLE_CYCLES, self.eligible) | sending)
        m.d.sync += new_round.eq(~new_round & ~(active & self.eligible).any() & ~self.eligible.all())

        bits = max(unit << WEIGHT_BITS, 4 * config.max_frame_beats).bit_length() + 1
        lefts = [Signal(signed(bits), name=f"left{index}") for index in range(classes)]
        for index, left in enumerate(lefts):
            weight = self.weights[index]
            quantum = flop(m, (weight | (weight == 0)) * unit, f"quantum{index}")
            # A debt carries into the next round; what a class left unused does not.
            refilled = gate(left < 0, left) + quantum
            with m.If(new_round | sending[index]):
                m.d.sync += left.eq(Mux(new_round, refilled, left) - gate(sending[index], cost))
        m.d.comb += self.eligible.eq(Cat(left >= 0 for left in lefts))
        return m
