"""The replies that an engine owes."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig

from ..common.bitsets import gate
from ..common.pipeline import flop, latch_on
from ..common.ram import Ram
from .layouts import Reply, owed_update_layout


class OwedTable(wiring.Component):
    """A set of ports for each slot and kind of reply, so that no number of repeats can overflow it.

    It takes an update in every cycle. `sets` shows the slot after it one cycle later, and `pending`,
    which has a bit for each set that is not empty, two cycles later.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__(
            {
                "update": In(owed_update_layout(config)),
                "sets": Out(data.ArrayLayout(config.ports, len(Reply))),
                "pending": Out(data.ArrayLayout(len(Reply), config.slots)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.rows = rows = Ram(self.sets.shape(), self.config.slots)
        m.d.comb += rows.read(self.update.slot, self.update.valid)
        update, updating = (
            latch_on(m, self.update.valid, self.update, "update"),
            flop(m, self.update.valid, "updating"),
        )
        follows = flop(m, updating & (update.slot == self.update.slot), "follows")
        before = Signal.like(self.sets)
        m.d.comb += before.eq(Mux(follows, latch_on(m, updating, self.sets, "written"), rows.read_data))
        for kind in Reply:
            remaining = before[kind] & ~gate(update.cleared[kind], update.clear)
            m.d.comb += self.sets[kind].eq(remaining | update.add[kind])
        m.d.comb += rows.write(update.slot, self.sets, updating)
        for slot in range(self.config.slots):
            with m.If(updating & (update.slot == slot)):
                m.d.sync += self.pending[slot].eq(Cat(ports.any() for ports in self.sets))
        return m
