"""The switches of one plane, with their ports numbered as if they were one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

from upn512.protocol import RunError

from ..interface.hardware import Switches
from ..interface.setup import Setup
from .bus import ports_of
from .ledger import Binding
from .switch import Switch

T = TypeVar("T")


class Plane:
    """A leaf that does not answer raises `RunError`, which loses the plane. A spine is lost alone."""

    def __init__(self, switches: Switches, setup: Setup, number: int) -> None:
        self.topology = topology = setup.topology
        self.number = number
        every = [Switch(switches, setup.config, number, index) for index in range(topology.switches)]
        self.leaves, self.spines = every[: topology.leaves], every[topology.leaves :]
        """A plane of one switch has one leaf."""
        self.working = False
        """Whether the leaves hold what the manager believes they do."""
        self.working_spines: set[int] = set()
        """The spines that do."""
        self.resets = 0
        self.spine_resets: Counter[int] = Counter()
        """How often each spine was set up again by itself."""
        self.out_of_service: set[int] = set()
        """Ports that the user has turned off."""

    def was_reset(self) -> bool:
        """Whether a leaf has lost its settings."""
        return any(leaf.was_reset() for leaf in self.leaves)

    def read(self, name: str, port: int) -> int:
        """A port's register. A trunk's is that of its end at the leaf."""
        end = self.topology.end(port)
        return self.leaves[end.switch].read(name, end.port)

    def interrupting(self) -> list[int]:
        """The ports with an enabled interrupt cause. Finding none takes no cycles."""
        topology, ports = self.topology, []
        size = topology.edge_ports
        for number, leaf in enumerate(self.leaves):
            for port in ports_of(leaf.read("irq_ports")) if leaf.irq() else ():
                ports.append(number * size + port if port < size else topology.trunk(number, port - size))
        return ports

    def set_ports(self, ports: Iterable[int], values: Mapping[str, int]) -> None:
        """Write registers of several ports."""
        for leaf, own in self._by_leaf(dict.fromkeys(ports)):
            self.leaves[leaf].set_ports(own, values)

    def load_reach(self, ports: Sequence[int]) -> None:
        """Let these ports reach each other and nothing else."""
        for leaf, own in self._by_leaf(dict.fromkeys(ports)):
            self.leaves[leaf].load_reach(own, ports)

    def bind(self, group: Binding) -> None:
        """Bind a group's slots under its present epoch, and enter it in the tables on its frames' ways."""
        for leaf, slots in self._by_leaf(group.slots):
            self.leaves[leaf].bind(group, slots, self._uplinks(group))
        if group.leaves:
            self.each_spine(partial(Switch.bind, group=group, slots={}, trunks=group.leaves))

    def unbind(self, group: Binding) -> None:
        """Take a group out of the tables, and free its slots."""
        for leaf, slots in self._by_leaf(group.slots):
            self.leaves[leaf].unbind(group, [*slots, *self._uplinks(group)])
        self.free_slots(group.slots)
        if group.leaves:
            self.each_spine(partial(Switch.unbind, group=group, ports=group.leaves))

    def free_slots(self, slots: Mapping[int, tuple[int, ...]]) -> None:
        """Unbind these slots of each port."""
        for leaf, own in self._by_leaf(slots):
            self.leaves[leaf].free_slots(own)

    def each_spine(self, action: Callable[[Switch], object], spines: Iterable[int] | None = None) -> None:
        """Do something on every working spine, or on those of `spines`."""
        for spine in sorted(
            self.working_spines if spines is None else self.working_spines.intersection(spines)
        ):
            try:
                action(self.spines[spine])
            except RunError:
                self.working_spines.discard(spine)

    def _uplinks(self, group: Binding) -> range:
        first = self.topology.edge_ports
        return range(first, first + len(self.spines) * bool(group.leaves))

    def _by_leaf(self, by_port: Mapping[int, T]) -> Iterator[tuple[int, dict[int, T]]]:
        split: defaultdict[int, dict[int, T]] = defaultdict(dict)
        for port, value in by_port.items():
            end = self.topology.end(port)
            split[end.switch][end.port] = value
        return iter(split.items())
