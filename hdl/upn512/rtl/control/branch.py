"""The registers between the manager's port and one span of a tiled switch's ports."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig

from ..common.bitsets import gate, one_hot
from .port_registers import ControlBus


class Branch(wiring.Component):
    """Repeats the register bus for `size` ports, and answers the manager's port as one of them would.

    Members
    -------
    control
        The register bus, from the manager's port.
    place, to_set, chosen
        With `control.selected`: the port to access, or with `to_set` the ports `chosen`.
    selected, access, shared, members
        The bus, towards the ports.
    ports_busy, port_irqs
        The `busy` and the `irq` of each port.
    read_data
        The `read_data` of each port.
    irqs
        `port_irqs`, a cycle later.
    i_cut_through_ports, cut_through_ports
        The `takes_cut_through` of all the switch's ports, and the same a cycle later.
    """

    def __init__(self, config: SwitchConfig, size: int) -> None:
        self.size = size
        bus = ControlBus(config)
        super().__init__(
            {
                "control": Out(bus),
                "place": In(range(size)),
                "to_set": In(1),
                "chosen": In(size),
                "selected": Out(size),
                **{name: Out(bus.members[name].shape) for name in ("access", "shared", "members")},
                "ports_busy": In(size),
                "port_irqs": In(size),
                "read_data": In(data.ArrayLayout(32, size)),
                "irqs": Out(size),
                "i_cut_through_ports": In(config.ports),
                "cut_through_ports": Out(config.ports),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bus, port = self.control, Signal.like(self.place, name="port")
        with m.If(bus.selected):
            m.d.sync += [self.access.eq(bus.access), port.eq(self.place)]
        m.d.sync += [
            self.selected.eq(
                gate(bus.selected, Mux(self.to_set, self.chosen, one_hot(self.place, self.size)))
            ),
            self.shared.eq(bus.shared),
            self.members.eq(bus.members),
            self.cut_through_ports.eq(self.i_cut_through_ports),
            bus.busy.eq(bus.selected | self.selected.any() | self.ports_busy.any()),
            bus.read_data.eq(self.read_data[port]),
            bus.irq.eq(self.port_irqs.any()),
            self.irqs.eq(self.port_irqs),
        ]
        return m
