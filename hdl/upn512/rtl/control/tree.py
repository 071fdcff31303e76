"""Joins the ports of a switch to the manager's port, and with tiles to a reset tree."""

from collections.abc import Sequence
from functools import partial

from amaranth.lib.wiring import In

from upn512.protocol import SwitchConfig

from ..common.reset import add_reset_stage
from ..common.structure import Bits, BlockType, Bus, Instance, Lookup, Pin, Structure, Table
from .branch import Branch
from .manager_port import AxiLite, ManagerPort


def add_register_bus(
    structure: Structure, config: SwitchConfig, ports: Sequence[Instance], cut_through_ports: Bus
) -> list[Bus | Pin]:
    """Serve the structure's `s_axil` and `irq` from each port's `control`.

    `cut_through_ports` reaches the ports the same way. Returns it as each port is to see it.
    """
    manager = structure.add("manager", BlockType("manager_port", lambda: ManagerPort(config)))
    for name, member in AxiLite.members.items():
        if member.flow == In:
            manager[f"s_axil_{name}"] = structure.input(f"s_axil_{name}")
        else:
            structure.outputs[f"s_axil_{name}"] = manager[f"s_axil_{name}"]
    structure.outputs["irq"] = manager["irq"]
    if not config.tile_ports:
        _join(manager, "busy", "port_irqs", ports)
        return [cut_through_ports for _ in ports]

    spans = config.port_spans
    types = {len(span): BlockType("branch", partial(Branch, config, len(span))) for span in spans}
    branches = [structure.add(f"branch{index}", types[len(span)]) for index, span in enumerate(spans)]
    _join(manager, "busy", "branch_irqs", branches)
    manager["port_irqs"] = Bus("irqs", tuple(branch["irqs"] for branch in branches))
    stages = []
    for branch, span in zip(branches, spans, strict=True):
        own = ports[span.start : span.stop]
        _join(branch, "ports_busy", "port_irqs", own)
        branch["place"] = Bits(manager["place"], 0, branch.block_type.inputs["place"])
        branch["to_set"] = manager["to_set"]
        branch["chosen"] = Bits(manager["chosen"], span.start, len(span))
        branch["i_cut_through_ports"] = cut_through_ports
        stages.append(add_reset_stage(structure, f"{branch.name}_reset", [branch, *own]))
    add_reset_stage(structure, "first_reset", [add_reset_stage(structure, "second_reset", stages)])
    return [branch["cut_through_ports"] for branch, span in zip(branches, spans, strict=True) for _ in span]


def _join(master: Instance, busy: str, irqs: str, leaves: Sequence[Instance]) -> None:
    """Join the `control` of each leaf to the manager's port or a branch, whose inputs have these names."""
    master[busy] = Bus(f"busy_for_{master.name}", tuple(leaf["control_busy"] for leaf in leaves))
    master[irqs] = Bus(f"irqs_for_{master.name}", tuple(leaf["control_irq"] for leaf in leaves))
    name, read_data = f"read_data_for_{master.name}", tuple(leaf["control_read_data"] for leaf in leaves)
    if "read_data" in master.block_type.inputs:
        master["read_data"] = Bus(name, read_data)
    else:
        master["port_data"] = Lookup(Table(name, read_data), master["port"])
    for number, leaf in enumerate(leaves):
        leaf["control_selected"] = Bits(master["selected"], number, 1)
        for pin in ("access", "shared", "members"):
            leaf[f"control_{pin}"] = master[pin]
