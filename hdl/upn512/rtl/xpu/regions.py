"""The memory that peers may reach."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In

from upn512.protocol.transport import Status
from upn512.protocol.xpu.config import OFFSET_BITS, REGION_BITS
from upn512.protocol.xpu.registers import REGION_ENTRY

from ..common.pipeline import delay, flop
from ..common.ram import Ram
from .layouts import Lookup, TableAccess

_REGION = data.StructLayout(REGION_ENTRY)


class Regions(wiring.Component):
    """Checks a range in every cycle, and gives its status and its address in memory three cycles later.

    Members
    -------
    lookup
        The range, and the answer.
    table
        Software's writes. They must not meet a lookup.
    """

    def __init__(self) -> None:
        super().__init__({"lookup": In(Lookup), "table": In(TableAccess)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lookup = self.lookup
        address, length, write = lookup.address, lookup.length, lookup.write
        m.submodules.entries = ram = Ram(_REGION, 1 << REGION_BITS)
        cleared, entry = Signal(REGION_BITS + 1), self.table.payload
        with m.If(~cleared[-1]):
            m.d.sync += cleared.eq(cleared + 1)
        index = Mux(cleared[-1], entry.index, cleared)
        m.d.comb += ram.write(index, entry.data, self.table.valid | ~cleared[-1])
        m.d.comb += [ram.write_data.valid.eq(_REGION(entry.data[: _REGION.size]).valid & cleared[-1])]
        m.d.comb += [self.table.ready.eq(1), *ram.read(address[OFFSET_BITS:])]

        offset = flop(m, address[:OFFSET_BITS], "offset")
        end = flop(m, offset + flop(m, length, "length"), "end")
        beyond = delay(m, address[OFFSET_BITS + REGION_BITS :].any(), 2, "beyond")
        region = Signal(_REGION)
        m.d.sync += region.eq(ram.read_data)
        outside = flop(m, beyond | ~region.valid | (end > region.size), "outside")
        read_only = flop(m, delay(m, write, 2, "write") & ~region.writable, "read_only")
        physical = flop(m, (region.base[3:] << 3) + flop(m, offset, "later_offset"), "physical")
        status = Mux(outside, Status.OUTSIDE_REGION, Mux(read_only, Status.READ_ONLY, Status.OK))
        m.d.comb += [lookup.status.eq(status), lookup.physical.eq(physical)]
        return m
