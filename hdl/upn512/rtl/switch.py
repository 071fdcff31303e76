"""The switch: its ports, two crossbars and the manager's port."""

from collections.abc import Sequence

from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig

from .common.structure import BlockType, Bus, Constant, Instance, Structure
from .control.manager_port import AxiLite
from .control.tree import add_register_bus
from .crossbar import build_crossbar
from .crossbar.pins import pin_name
from .phy import line_ports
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
    p<i>_tx_clk, p<i>_tx_serdes
        With a PHY: port i's transmit clock, and 64 line bits for each lane in each of its cycles.
    p<i>_rx_clk, p<i>_rx_serdes
        With a PHY: port i's recovered clock, and the line bits that it receives, at any alignment.
    s_axil
        The AXI4-Lite slave for all registers.
    irq
        High while any port has an interrupt cause that is enabled.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        pins = line_ports(config)
        members = {f"p{port}_{name}": pin for port in range(config.ports) for name, pin in pins.items()}
        super().__init__({**members, "s_axil": Out(AxiLite), "irq": Out(1)})

        port_type = BlockType("port", lambda: Port(config))
        ports = self.add_each("port", port_type, config.ports)
        for number, port in enumerate(ports):
            port["number"] = Constant(number, port_type.inputs["number"])
            for name, pin in pins.items():
                if pin.flow == In:
                    port[name] = self.input(f"p{number}_{name}")
                else:
                    self.outputs[f"p{number}_{name}"] = port[name]

        self._add_crossbar(ports, "forward", BlockType("crossbar", lambda: build_crossbar(config)))
        self._add_crossbar(
            ports,
            "contribute",
            BlockType("contribution_crossbar", lambda: build_crossbar(config, forwarding=False)),
        )
        cutting = Bus("cut_through_ports", tuple(port["takes_cut_through"] for port in ports))
        for port, seen in zip(ports, add_register_bus(self, config, ports, cutting), strict=True):
            port["cut_through_ports"] = seen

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
