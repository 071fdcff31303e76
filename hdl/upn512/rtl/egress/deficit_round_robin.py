"""Weighted shares for the traffic classes of one output."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import PATHS, VCS, ceil_div
from upn512.protocol.registers import WEIGHT_BYTES

from ..common.assertions import invariant
from ..common.bitsets import gate, one_hot
from ..common.pipeline import flop

WEIGHT_BITS = 8
_FRAME_OVERHEAD_BYTES = 24
"""Preamble, FCS and gap."""
_IDLE_CYCLES = 10
"""Longer than any input needs to ask for a free output."""


class DeficitRoundRobin(wiring.Component):
    """Rule X5. The queues are at the inputs, so it shares the output by closing it to one class or another.

    A class is `eligible` until it has overdrawn its quantum for this round. The round ends when no
    active class is eligible. A class becomes active when it sends, and inactive when it is eligible but
    leaves the output idle. So a class that is alone never waits.

    Members
    -------
    weights
        Each class's quantum, in units of `WEIGHT_BYTES`. 0 counts as 1.
    valid, first, tclass
        A beat leaves in this cycle; it is its frame's first; its traffic class.
    idle
        The output is free and has room.
    eligible
        The classes that may start a frame.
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
                "idle": In(1),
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

        # An overdrawn class still sends what is on its way, which with tiles is the whole output queue.
        on_its_way = VCS * PATHS * config.output_queue_depth if config.tile_ports else config.max_frame_beats
        bits = max(unit << WEIGHT_BITS, 4 * on_its_way).bit_length() + 1
        deficits = [Signal(signed(bits), name=f"deficit{index}") for index in range(classes)]
        for index, deficit in enumerate(deficits):
            weight = self.weights[index]
            quantum = flop(m, (weight | (weight == 0)) * unit, f"quantum{index}")
            # An overdraft carries into the next round. An unused balance does not.
            refilled = gate(deficit < 0, deficit) + quantum
            with m.If(new_round | sending[index]):
                m.d.sync += deficit.eq(Mux(new_round, refilled, deficit) - gate(sending[index], cost))
            invariant(
                m, deficit - cost >= -(1 << bits - 1), f"the overdraft of class {index} fits its counter"
            )
        m.d.comb += self.eligible.eq(Cat(deficit >= 0 for deficit in deficits))
        return m
