"""The AXI4-Lite slave and every port's registers, without the ports behind them."""

from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.rtl.common.structure import BlockType, Bus, Structure
from upn512.rtl.control.manager_port import AxiLite
from upn512.rtl.control.port_registers import PortRegisters
from upn512.rtl.control.tree import add_register_bus


class RegisterBlock(Structure):
    """`p<i>_<name>` is what port i's registers would exchange with the rest of that port."""

    def __init__(self, config: SwitchConfig) -> None:
        page = BlockType("port_registers", lambda: PortRegisters(config))
        inputs = {name: bits for name, bits in page.inputs.items() if not name.startswith("control_")}
        outputs = {name: bits for name, bits in page.outputs.items() if not name.startswith("control_")}
        pins = {name: In(bits) for name, bits in inputs.items()} | {
            name: Out(bits) for name, bits in outputs.items()
        }
        members = {f"p{port}_{name}": pin for port in range(config.ports) for name, pin in pins.items()}
        super().__init__({**members, "s_axil": Out(AxiLite), "irq": Out(1)})

        pages = self.add_each("port", page, config.ports)
        add_register_bus(
            self, config, pages, Bus("cut_through", tuple(port["cut_through"] for port in pages))
        )
        for number, port in enumerate(pages):
            for name in inputs:
                port[name] = self.input(f"p{number}_{name}")
            self.outputs.update({f"p{number}_{name}": port[name] for name in outputs})
