"""The xPU's AXI4-Lite slave, with its settings and counters."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.registers import Access
from upn512.protocol.xpu.registers import COUNTERS, LINK_COUNTERS, xpu_registers

from ..common.pipeline import flop
from ..control.bus import AccessLayout, RegisterPage, allowed
from ..control.manager_port import AxiLite
from ..link.layouts import EVENTS_LAYOUT
from .axi import SLAVE_ERROR
from .layouts import EVENTS, Layouts, TableAccess
from .parts import assign, stream_of


class Registers(wiring.Component):
    """Serves one access at a time. One that no register takes gets SLVERR, and changes nothing.

    Members
    -------
    s_axil
        The slave.
    enable
        The tables have been cleared after reset. Until then accesses wait.
    settings, status
        The registers that software sets, and those that it reads.
    raised
        The bits to set in the registers that software clears.
    events, link_events
        What to count: from each block, and from each link.
    doorbell, ring, producer
        A write to the doorbell.
    stop, table
        The commands whose write ends when they have been taken.
    link_changed
        A link's `ready` has changed since software cleared that.
    """

    def __init__(self, layouts: Layouts, counted: int) -> None:
        self.config = layouts.config
        registers = xpu_registers(self.config)
        links = [f"link{plane}_{name}" for plane in range(self.config.planes) for name in LINK_COUNTERS]

        def struct(access: Access, *but: str) -> data.StructLayout:
            chosen = (each for each in registers.values() if each.access is access and each.name not in but)
            return data.StructLayout({each.name: each.bits for each in chosen})

        super().__init__(
            {
                "s_axil": Out(AxiLite),
                "enable": In(1),
                "settings": Out(struct(Access.SETTING)),
                "status": In(struct(Access.STATUS, *COUNTERS, *links)),
                "raised": In(struct(Access.CLEAR)),
                "events": In(EVENTS).array(counted),
                "link_events": In(EVENTS_LAYOUT).array(self.config.planes),
                "doorbell": Out(1),
                "ring": Out(8),
                "producer": Out(8),
                "stop": Out(stream_of(16)),
                "table": Out(TableAccess),
                "link_changed": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        axi, registers = self.s_axil, xpu_registers(self.config)
        access, go, value = Signal(AccessLayout), Signal(), Signal(32)
        page = RegisterPage(m, registers, access, go, value)
        m.d.comb += self.settings.eq(page.struct(self.settings.shape()))
        m.d.sync += [page[name].eq(self.status[name]) for name in self.status.shape().members]
        for name in self.raised.shape().members:
            m.d.sync += page[name].eq(
                page[name] & ~Mux(page.written(name), access.data, 0) | self.raised[name]
            )
        m.d.comb += self.link_changed.eq(page["link_changed"].any())
        for name in COUNTERS:
            pulses = [events[name] for events in self.events] + [self.doorbell] * (name == "doorbells")
            m.d.sync += page[name].eq(page[name] + flop(m, sum(pulses), f"{name}_pulses"))
        for plane, events in enumerate(self.link_events):
            for name in LINK_COUNTERS:
                m.d.sync += page[f"link{plane}_{name}"].eq(page[f"link{plane}_{name}"] + events[name])

        m.d.comb += [self.ring.eq(page.argument("doorbell", "ring")), self.stop.payload.eq(access.data)]
        m.d.comb += self.producer.eq(page.argument("doorbell", "producer"))
        table = {name: page.argument("table_command", name) for name in ("table", "index")}
        m.d.comb += assign(self.table.payload, **table, data=page["table_data"])
        m.d.sync += self.doorbell.eq(page.written("doorbell"))
        for name, command in (("stop", self.stop), ("table_command", self.table)):
            m.d.sync += command.valid.eq(page.written(name) | command.valid & ~command.ready)

        whole, takes, response = Signal(), Signal(), Signal(2)
        m.d.comb += [axi.bresp.eq(response), axi.rresp.eq(response), axi.wready.eq(axi.awready)]
        m.d.comb += axi.rdata.eq(Mux(response, 0, value))
        m.d.sync += [axi.awready.eq(0), axi.arready.eq(0), go.eq(0)]
        with m.FSM(name="access"):
            with m.State("IDLE"):
                writes = axi.awvalid & axi.wvalid & ~(axi.arvalid & access.write)
                address = Mux(writes, axi.awaddr, axi.araddr)
                with m.If(self.enable & (writes | axi.arvalid)):
                    m.d.sync += [axi.awready.eq(writes), axi.arready.eq(~writes)]
                    m.d.sync += assign(access, write=writes, word=address[2:], data=Mux(writes, axi.wdata, 0))
                    m.d.sync += whole.eq((address[:2] == 0) & (~writes | axi.wstrb.all()))
                    m.next = "LOOK_UP"
            with m.State("LOOK_UP"):
                m.d.sync += takes.eq(whole & allowed(registers, access))
                m.next = "DECODE"
            with m.State("DECODE"):
                m.d.sync += [go.eq(takes), response.eq(Mux(takes, 0, SLAVE_ERROR))]
                m.next = "ACCESS"
            with m.State("ACCESS"):
                m.next = "WAIT"
            with m.State("WAIT"):
                with m.If(~Cat(self.stop.valid, self.table.valid).any()):
                    m.d.sync += [axi.bvalid.eq(access.write), axi.rvalid.eq(~access.write)]
                    m.next = "RESPOND"
            with m.State("RESPOND"):
                with m.If(Mux(access.write, axi.bready, axi.rready)):
                    m.d.sync += [axi.bvalid.eq(0), axi.rvalid.eq(0)]
                    m.next = "IDLE"
        return m
