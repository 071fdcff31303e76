"""The switch: its ports, two crossbars and the manager's port."""

from collections.abc import Sequence
from functools import partial

from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig

from .common.reset import add_reset_stage
from .common.structure import Bits, BlockType, Bus, Constant, Instance, Lookup, Structure, Table
from .control.branch import Branch
from .control.manager_port import AxiLite, ManagerPort
from .crossbar import build_crossbar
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
        for number, port in enumerate(ports):
            port["number"] = Constant(number, port_type.inputs["number"])
            port["rxd"], port["rxc"] = self.input(f"p{number}_rxd"), self.input(f"p{number}_rxc")
            self.outputs[f"p{number}_txd"], self.outputs[f"p{number}_txc"] = port["txd"], port["txc"]

        self._add_crossbar(ports, "forward", BlockType("crossbar", lambda: build_crossbar(config)))
        self._add_crossbar(
            ports,
            "contribute",
            BlockType("contribution_crossbar", lambda: build_crossbar(config, forwarding=False)),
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
        cut_through_ports = Bus("cut_through_ports", tuple(port["takes_cut_through"] for port in ports))
        if self.config.tile_ports:
            self._add_branches(manager, ports, cut_through_ports)
        else:
            _join_bus(manager, "busy", "port_irqs", ports, "")
            for port in ports:
                port["cut_through_ports"] = cut_through_ports

    def _add_branches(self, manager: Instance, ports: Sequence[Instance], cut_through_ports: Bus) -> None:
        """Repeat the register bus and the reset for each span of ports."""
        spans = self.config.port_spans
        types = {len(span): BlockType("branch", partial(Branch, self.config, len(span))) for span in spans}
        branches = [self.add(f"branch{index}", types[len(span)]) for index, span in enumerate(spans)]
        _join_bus(manager, "busy", "branch_irqs", branches, "")
        manager["port_irqs"] = Bus("irqs", tuple(branch["irqs"] for branch in branches))
        stages = []
        for branch, span in zip(branches, spans, strict=True):
            own = ports[span.start : span.stop]
            _join_bus(branch, "ports_busy", "port_irqs", own, f"{branch.name}_")
            branch["place"] = Bits(manager["place"], 0, branch["port"].width)
            branch["to_set"] = manager["to_set"]
            branch["chosen"] = Bits(manager["chosen"], span.start, len(span))
            branch["i_cut_through_ports"] = cut_through_ports
            for port in own:
                port["cut_through_ports"] = branch["cut_through_ports"]
            stages.append(add_reset_stage(self, f"{branch.name}_reset", [branch, *own]))
        add_reset_stage(self, "first_reset", [add_reset_stage(self, "second_reset", stages)])


def _join_bus(master: Instance, busy: str, irqs: str, leaves: Sequence[Instance], prefix: str) -> None:
    """Join the `control` of each leaf to the manager's port or a branch, whose inputs have these names."""
    master[busy] = Bus(f"{prefix}all_busy", tuple(leaf["control_busy"] for leaf in leaves))
    master[irqs] = Bus(f"{prefix}all_irqs", tuple(leaf["control_irq"] for leaf in leaves))
    read_data = Table(f"{prefix}read_data", tuple(leaf["control_read_data"] for leaf in leaves))
    master["port_data"] = Lookup(read_data, master["port"])
    for number, leaf in enumerate(leaves):
        leaf["control_selected"] = Bits(master["selected"], number, 1)
        for name in ("access", "shared", "members"):
            leaf[f"control_{name}"] = master[name]
