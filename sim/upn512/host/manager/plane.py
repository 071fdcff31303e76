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


class Plane(Bus):
    """Each sequence writes `select` first: a reset clears it, so the rest then reaches no port."""

    def __init__(self, switches: Switches, config: SwitchConfig, number: int) -> None:
        super().__init__(switches, config, number)
        self.number = number
        self.working = False
        """Whether the switch holds what the manager believes it does."""
        self.resets = 0
        self.out_of_service: set[int] = set()
        """Ports that the user has turned off."""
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

    def load_reach(self, ports: Sequence[int]) -> None:
        """Let these ports reach each other and nothing else."""
        self.select(ports)
        self.write("members", mask_of(ports))
        self.write_selected({"reach_load": 1})

    def bind(self, group: Binding) -> None:
        """Bind a group's slots under its present epoch, and enter it in its members' tables."""
        self.select(group.ports)
        self.write("members", mask_of(group.ports))
        self.write("bind_epoch", group.epoch)
        self.write("bind_generation", group.generation)
        self.command("group_bind", group=group.number)
        for slot in self._select_each_slot(group.slots):
            self.command("slot_bind", group=group.number, slot=slot)

    def unbind(self, group: Binding) -> None:
        """Take a group out of the tables, and free its slots."""
        self.select(group.ports)
        self.command("group_unbind", group=group.number)
        self.free_slots(group.slots)

    def free_slots(self, slots: Mapping[int, tuple[int, ...]]) -> None:
        """Unbind these slots of each port."""
        self.select(slots)
        for slot in self._select_each_slot(slots):
            self.command("slot_unbind", slot=slot)

    def _select_each_slot(self, by_port: Mapping[int, tuple[int, ...]]) -> Iterator[int]:
        """Each slot number with its owners selected, starting from a selection of all the ports."""
        owners = defaultdict(list)
        for port, slots in by_port.items():
            for slot in slots:
                owners[slot].append(port)
        selected = list(by_port)
        for slot, ports in owners.items():
            if ports != selected:
                self.select(ports)
                selected = ports
            yield slot
