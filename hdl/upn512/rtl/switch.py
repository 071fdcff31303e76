"""The switch: its ports, two crossbars and the manager's port."""

from collections.abc import Sequence

from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig

from .common.structure import Bits, BlockType, Bus, Constant, Instance, Lookup, Structure, Table
from .control.manager_port import AxiLite, ManagerPort
from .crossbar import Crossbar
from .crossbar.pins import pin_name
from .port import Port


class Switch(Structure):
    """A whole switch.

    ```
    link -> parser -+-> buffer -> forwarding crossbar ---> egress -> link
                    |                      ^ replies
                    +-> buffer -> contribution crossbar -> engine
    ```

    Members
    -------
    p<i>_rxd, p<i>_rxc
        What port i receives: XGMII data, and a control bit for each byte.
    p<i>_txd, p<i>_txc
        What port i sends.
    s_axil
        The AXI4-Lite slave for all registers.
    irq
        High while any port has an interrupt cause that is enabled.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        data, control = config.width, config.beat_bytes
        pins = {"rxd": In(data), "rxc": In(control), "txd": Out(data), "txc": Out(control)}
        members = {f"p{port}_{name}": pin for port in range(config.ports) for name, pin in pins.items()}
        super().__init__({**members, "s_axil": Out(AxiLite), "irq": Out(1)})

        port_type = BlockType("port", lambda: Port(config))
        ports = self.add_each("port", port_type, config.ports)
        cut_through_ports = Bus("cut_through_ports", tuple(port["takes_cut_through"] for port in ports))
        for number, port in enumerate(ports):
            port["number"] = Constant(number, port_type.inputs["number"])
            port["cut_through_ports"] = cut_through_ports
            port["rxd"], port["rxc"] = self.input(f"p{number}_rxd"), self.input(f"p{number}_rxc")
            self.outputs[f"p{number}_txd"], self.outputs[f"p{number}_txc"] = port["txd"], port["txc"]

        self._add_crossbar(ports, "forward", BlockType("crossbar", lambda: Crossbar(config)))
        self._add_crossbar(
            ports,
            "contribute",
            BlockType("contribution_crossbar", lambda: Crossbar(config, forwarding=False)),
        )
        self._add_manager_port(ports)

    def _add_crossbar(self, ports: Sequence[Instance], role: str, block_type: BlockType) -> None:
        """Join each port's `<role>_in_*` and `<role>_out_*` to the crossbar's `in<i>_*` and `out<i>_*`."""
        crossbar = self.add(role, block_type)
        for number, port in enumerate(ports):
            for name in (*port.block_type.inputs, *port.block_type.outputs):
                if name.startswith(f"{role}_"):
                    _, side, signal = name.split("_", 2)
                    if name in port.block_type.inputs:
                        port[name] = crossbar[f"{side}{number}_{pin_name(signal)}"]
                    else:
                        crossbar[f"{side}{number}_{pin_name(signal)}"] = port[name]

    def _add_manager_port(self, ports: Sequence[Instance]) -> None:
        manager = self.add("manager", BlockType("manager_port", lambda: ManagerPort(self.config)))
        for name, member in AxiLite.members.items():
            if member.flow == In:
                manager[f"s_axil_{name}"] = self.input(f"s_axil_{name}")
            else:
                self.outputs[f"s_axil_{name}"] = manager[f"s_axil_{name}"]
        self.outputs["irq"] = manager["irq"]
        manager["busy"] = Bus("ports_busy", tuple(port["control_busy"] for port in ports))
        manager["port_irqs"] = Bus("port_irqs", tuple(port["control_irq"] for port in ports))
        read_data = Table("read_data", tuple(port["control_read_data"] for port in ports))
        manager["port_data"] = Lookup(read_data, manager["port"])
        for number, port in enumerate(ports):
            port["control_selected"] = Bits(manager["selected"], number, 1)
            for name in ("access", "shared", "members"):
                port[f"control_{name}"] = manager[name]
