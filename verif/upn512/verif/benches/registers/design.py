"""The AXI4-Lite slave and every port's registers, without the ports behind them."""

from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.rtl.common.structure import Bits, BlockType, Bus, Lookup, Structure, Table
from upn512.rtl.control.manager_port import AxiLite, ManagerPort
from upn512.rtl.control.port_registers import PortRegisters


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

        manager = self.add("manager", BlockType("manager_port", lambda: ManagerPort(config)))
        pages = self.add_each("port", page, config.ports)
        for name, member in AxiLite.members.items():
            if member.flow == In:
                manager[f"s_axil_{name}"] = self.input(f"s_axil_{name}")
            else:
                self.outputs[f"s_axil_{name}"] = manager[f"s_axil_{name}"]
        self.outputs["irq"] = manager["irq"]
        manager["busy"] = Bus("ports_busy", tuple(port["control_busy"] for port in pages))
        manager["port_irqs"] = Bus("port_irqs", tuple(port["control_irq"] for port in pages))
        manager["port_data"] = Lookup(
            Table("read_data", tuple(port["control_read_data"] for port in pages)), manager["port"]
        )
        for number, port in enumerate(pages):
            port["control_selected"] = Bits(manager["selected"], number, 1)
            for name in ("access", "shared", "members"):
                port[f"control_{name}"] = manager[name]
            for name in inputs:
                port[name] = self.input(f"p{number}_{name}")
            self.outputs.update({f"p{number}_{name}": port[name] for name in outputs})
