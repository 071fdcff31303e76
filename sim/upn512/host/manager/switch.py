"""The register sequences that set up one switch."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from upn512.protocol import SwitchConfig
from upn512.protocol.registers import port_registers

from ..interface.hardware import Switches
from .bus import Bus, mask_of
from .ledger import Binding

_CONFIGURED = 1
"""What `scratch` holds from the start of a set-up until the next reset."""


class Switch(Bus):
    """Each sequence writes `select` first: a reset clears it, so the rest then reaches no port.

    Ports are the switch's own. Sets of members are of the whole fabric.
    """

    def __init__(self, switches: Switches, config: SwitchConfig, plane: int, number: int) -> None:
        super().__init__(switches, config, plane, number)
        self._reset_values = {name: register.reset for name, register in port_registers(config).items()}

    def was_reset(self) -> bool:
        """Whether the switch has lost its settings."""
        return self.read("scratch") != _CONFIGURED

    def claim(self) -> None:
        """Mark the switch, so that a later reset shows."""
        self.write("scratch", _CONFIGURED)

    def set_ports(self, ports: Iterable[int], values: Mapping[str, int]) -> None:
        """Write registers of several ports."""
        self.select(ports)
        self.write_selected(values)

    def set_fresh_ports(self, ports: Iterable[int], values: Mapping[str, int]) -> None:
        """Like `set_ports` after a reset, leaving out what already has its value."""
        self.set_ports(
            ports, {name: value for name, value in values.items() if value != self._reset_values[name]}
        )

    def load_reach(self, ports: Iterable[int], reach: Sequence[int]) -> None:
        """Let these ports reach nothing else."""
        self.select(ports)
        self.write("members", mask_of(reach))
        self.write_selected({"reach_load": 1})

    def bind(self, group: Binding, slots: Mapping[int, tuple[int, ...]], trunks: Sequence[int]) -> None:
        """Bind each port's `slots` under the group's epoch. Enter the group there and on `trunks`."""
        self.select(selected := [*slots, *trunks])
        self.write("members", mask_of(group.ports))
        if slots:
            self.write("bind_epoch", group.epoch)
            self.write("bind_generation", group.generation)
        self.command("group_bind", group=group.number)
        for slot in self._select_each_slot(slots, selected):
            self.command("slot_bind", group=group.number, slot=slot)

    def unbind(self, group: Binding, ports: Iterable[int]) -> None:
        """Take a group out of these ports' tables."""
        self.select(ports)
        self.command("group_unbind", group=group.number)

    def free_slots(self, slots: Mapping[int, tuple[int, ...]]) -> None:
        """Unbind these slots of each port."""
        self.select(slots)
        for slot in self._select_each_slot(slots, list(slots)):
            self.command("slot_unbind", slot=slot)

    def _select_each_slot(self, by_port: Mapping[int, tuple[int, ...]], selected: list[int]) -> Iterator[int]:
        """Each slot number with its owners selected, starting from the selection `selected`."""
        owners = defaultdict(list)
        for port, slots in by_port.items():
            for slot in slots:
                owners[slot].append(port)
        for slot, ports in owners.items():
            if ports != selected:
                self.select(ports)
                selected = ports
            yield slot
