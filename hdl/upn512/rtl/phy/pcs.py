"""The line side without FEC: scrambled blocks through a gearbox, and block lock (rule Y5)."""

from math import lcm
from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.phy import BLOCK_BITS, LANE_BITS, LOCK_SYNCS, UNLOCK_SYNCS

from ..common.pipeline import flop
from .gearbox import PushedGearbox
from .streams import bad_syncs, pulled, pushed

_SLIP_BLOCKS = 7
"""More than the blocks that are still on their way when a slip takes effect."""


class BlockSender(wiring.Component):
    """Takes 32 blocks in 33 cycles, and sends 64 bits in each.

    Members
    -------
    i
        Scrambled blocks.
    serdes
        The line's bits.
    """

    def __init__(self) -> None:
        super().__init__({"i": In(pulled(BLOCK_BITS)), "serdes": Out(LANE_BITS)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.gearbox = gearbox = PushedGearbox(BLOCK_BITS, LANE_BITS)
        last = lcm(BLOCK_BITS, LANE_BITS) // LANE_BITS - 1
        phase = Signal(range(last + 1))
        m.d.sync += [phase.eq(Mux(phase == last, 0, phase + 1)), self.i.ready.eq(phase != last)]
        m.d.comb += [
            gearbox.i.payload.eq(self.i.payload),
            gearbox.i.valid.eq(self.i.ready),
            self.serdes.eq(gearbox.o.payload),
        ]
        return m


class BlockReceiver(wiring.Component):
    """Slips a bit at a time until the sync headers are good.

    Members
    -------
    serdes
        The line's bits.
    o
        Scrambled blocks.
    lock
        They are cut at the right place.
    """

    def __init__(self) -> None:
        super().__init__({"serdes": In(LANE_BITS), "o": Out(pushed(BLOCK_BITS)), "lock": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.gearbox = gearbox = PushedGearbox(LANE_BITS, BLOCK_BITS, slips=True)
        m.d.comb += [gearbox.i.payload.eq(self.serdes), gearbox.i.valid.eq(1)]
        wiring.connect(m, gearbox.o, wiring.flipped(self.o))

        tested, bad = flop(m, self.o.valid, "tested"), flop(m, bad_syncs(self.o.payload), "bad")
        syncs, bad_count = Signal(range(LOCK_SYNCS)), Signal(range(UNLOCK_SYNCS))
        settling = Signal(_SLIP_BLOCKS)
        m.d.sync += [gearbox.slip.eq(0), settling.eq(settling >> 1)]
        with m.If(tested & ~settling[0]):
            m.d.sync += [syncs.eq(syncs + 1), bad_count.eq(bad_count + bad)]
            with m.If(bad & (~self.lock | bad_count.all())):
                m.d.sync += [
                    self.lock.eq(0),
                    gearbox.slip.eq(1),
                    settling.eq(-1),
                    syncs.eq(0),
                    bad_count.eq(0),
                ]
            with m.Elif(syncs.all()):
                m.d.sync += [self.lock.eq(1), bad_count.eq(0)]
        return m
