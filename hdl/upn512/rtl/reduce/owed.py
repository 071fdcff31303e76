"""The replies that an engine owes."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from upn512.protocol import SwitchConfig

from ..common.bitsets import gate
from ..common.pipeline import flop, latch_on
from ..common.ram import Ram
from .layouts import OwedAccess, Reply, owed_update_layout


class OwedTable(wiring.Component):
    """A set of ports for each slot and `Reply`, so that no number of repeats can overflow it (rule S12).

    It takes one update in every cycle.

    Members
    -------
    update
        What a frame or a command changes. It goes before the replier's update.
    replier
        Reads the sets, and removes the ports that have been served.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__({"update": In(owed_update_layout(config)), "replier": In(OwedAccess(config))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        request, sets = Signal.like(self.update), self.replier.sets
        m.d.comb += request.eq(Mux(self.update.valid, self.update, self.replier.update))
        m.d.comb += self.replier.busy.eq(self.update.valid)

        # Read, modify, write. An update of the slot that is being written takes the new sets from a bypass.
        m.submodules.rows = rows = Ram(sets.shape(), self.config.slots)
        m.d.comb += rows.read(request.slot, request.valid)
        update = latch_on(m, request.valid, request, "current")
        updating = flop(m, request.valid, "updating")
        follows = flop(m, updating & (update.slot == request.slot), "follows")
        rows.check_only(~update.cleared.all())  # a slot's first update empties every set
        before = Signal.like(sets)
        m.d.comb += before.eq(Mux(follows, latch_on(m, updating, sets, "written"), rows.read_data))
        for reply in Reply:
            remaining = before[reply] & ~gate(update.cleared[reply], update.clear)
            m.d.comb += sets[reply].eq(remaining | update.add[reply])
        m.d.comb += rows.write(update.slot, sets, updating)
        for slot in range(self.config.slots):
            with m.If(updating & (update.slot == slot)):
                m.d.sync += self.replier.pending[slot].eq(Cat(ports.any() for ports in sets))
        return m
