"""The AXI4-Lite slave and the global registers."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.registers import (
    FIRST_PORT_PAGE,
    GLOBAL_PAGE,
    SELECTED_PAGE,
    address_bits,
    global_registers,
    port_registers,
)

from ..common.bitsets import gate, one_hot
from ..common.pipeline import flop
from .bus import WORD_BITS, AccessLayout, RegisterPage, SharedLayout, allowed

_SLVERR = 0b10
AxiLite = wiring.Signature(
    {
        **{"awaddr": In(32), "awprot": In(3), "awvalid": In(1), "awready": Out(1)},
        **{"wdata": In(32), "wstrb": In(4), "wvalid": In(1), "wready": Out(1)},
        **{"bresp": Out(2), "bvalid": Out(1), "bready": In(1)},
        **{"araddr": In(32), "arprot": In(3), "arvalid": In(1), "arready": Out(1)},
        **{"rdata": Out(32), "rresp": Out(2), "rvalid": Out(1), "rready": In(1)},
    }
)
"""An AXI4-Lite slave."""


class ManagerPort(wiring.Component):
    """Serves one access at a time, reads and writes in turn.

    An address that is misaligned or has no register for the access, or a write with a strobe low,
    gets SLVERR and changes nothing. Address bits above the register map's are ignored.
    With tiles it talks to branches instead of ports, so `selected`, `busy` and `port` are of branches.

    Members
    -------
    s_axil
        The AXI4-Lite slave.
    irq
        High while any port has an interrupt cause that is enabled.
    selected
        A pulse for each port that is to carry out `access`.
    access
        The word address, the direction and the data of the access in progress.
    shared
        The global settings that every port reads.
    members
        The set of ports in the `members` register, which commands copy.
    busy
        The ports that have not finished the access.
    port
        The port that the address names.
    port_data
        The `read_data` of port `port`.
    port_irqs
        Each port's interrupt.
    place, to_set, chosen
        With tiles: the port within its branch, or with `to_set` the ports of the `select` register.
    branch_irqs, read_data
        With tiles: the branches that have one of `port_irqs`, and in place of `port_data` that of each.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        spans = config.port_spans
        self.leaves = len(spans) if config.tile_ports else config.ports
        for_branches = {
            "place": Out(range(len(spans[0]))),
            "to_set": Out(1),
            "chosen": Out(config.ports),
            "branch_irqs": In(self.leaves),
            "read_data": In(data.ArrayLayout(32, self.leaves)),
        }
        super().__init__(
            {
                "s_axil": Out(AxiLite),
                "irq": Out(1),
                "selected": Out(self.leaves),
                "access": Out(AccessLayout),
                "shared": Out(SharedLayout),
                "members": Out(config.xpus),
                "busy": In(self.leaves),
                "port": Out(range(self.leaves)),
                "port_irqs": In(config.ports),
                **(for_branches if config.tile_ports else {"port_data": In(32)}),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, axi, access = self.config, self.s_axil, self.access
        page_number, whole = Signal(address_bits(config) - 2 - WORD_BITS), Signal()
        go, own_data = Signal(), Signal(32)
        page = RegisterPage(m, global_registers(config), access, go, own_data)
        m.d.comb += [self.shared.eq(page.struct(SharedLayout)), self.members.eq(page["members"])]
        irqs = flop(m, self.branch_irqs, "irq_branches") if config.tile_ports else page["irq_ports"]
        m.d.sync += [page["irq_ports"].eq(self.port_irqs), self.irq.eq(irqs.any())]

        on_global = flop(m, whole & (page_number == GLOBAL_PAGE), "on_global")
        on_selected = flop(m, whole & (page_number == SELECTED_PAGE) & access.write, "on_selected")
        in_ports = (page_number >= FIRST_PORT_PAGE) & (page_number < FIRST_PORT_PAGE + config.ports)
        on_port = flop(m, whole & in_ports, "on_port")
        global_allows = flop(m, allowed(global_registers(config), access), "global_allows")
        port_allows = flop(m, allowed(port_registers(config), access), "port_allows")
        busy = flop(m, self.busy.any() | self.selected.any(), "any_busy")
        if config.tile_ports:
            port, leaves_of_set, port_data = Cat(self.place, self.port), -1, self.read_data[self.port]
            m.d.comb += [self.to_set.eq(on_selected), self.chosen.eq(page["select"])]
        else:
            port, leaves_of_set, port_data = self.port, page["select"], self.port_data

        response = Signal(2)
        m.d.comb += [axi.bresp.eq(response), axi.rresp.eq(response), axi.wready.eq(axi.awready)]
        m.d.sync += [axi.awready.eq(0), axi.arready.eq(0), self.selected.eq(0), go.eq(0)]
        with m.FSM(name="access"):
            with m.State("IDLE"):
                writes = axi.awvalid & axi.wvalid & ~(axi.arvalid & access.write)
                address = Mux(writes, axi.awaddr, axi.araddr)
                with m.If(writes | axi.arvalid):
                    m.d.sync += [axi.awready.eq(writes), axi.arready.eq(~writes), access.write.eq(writes)]
                    m.d.sync += [access.word.eq(address[2:]), page_number.eq(address[2 + WORD_BITS :])]
                    m.d.sync += access.data.eq(gate(writes, axi.wdata))
                    m.d.sync += whole.eq((address[:2] == 0) & (~writes | axi.wstrb.all()))
                    m.next = "DECODE"
            with m.State("DECODE"):
                m.d.sync += port.eq(gate(in_ports, page_number - FIRST_PORT_PAGE))
                m.next = "SELECT"
            with m.State("SELECT"):
                to_ports = (on_port | on_selected) & port_allows
                m.d.sync += go.eq(on_global & global_allows)
                with m.If(to_ports):
                    m.d.sync += self.selected.eq(Mux(on_port, one_hot(self.port, self.leaves), leaves_of_set))
                m.d.sync += response.eq(Mux(to_ports | (on_global & global_allows), 0, _SLVERR))
                m.next = "ACCESS"
            with m.State("ACCESS"):
                m.next = "WAIT"
            with m.State("WAIT"):
                with m.If(~busy):
                    m.d.sync += [axi.bvalid.eq(access.write), axi.rvalid.eq(~access.write)]
                    with m.If(~access.write):
                        m.d.sync += axi.rdata.eq(gate(response == 0, Mux(on_global, own_data, port_data)))
                    m.next = "RESPOND"
            with m.State("RESPOND"):
                with m.If(Mux(access.write, axi.bready, axi.rready)):
                    m.d.sync += [axi.bvalid.eq(0), axi.rvalid.eq(0)]
                    m.next = "IDLE"
        return m
