"""The rules W4 to W9 of two tiers: which ports of a leaf or a spine lead to a set of xPUs."""

from typing import NamedTuple

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS
from upn512.protocol.shim import Kind
from upn512.protocol.tiers import HASH_BITS, Role, flow_hash

from .portsets import next_in_turn, ports_in, set_of

REPLIES = VCS
"""The turn of the engine's replies. Each VC's frames have their own."""


class Path(NamedTuple):
    """Where a frame goes in one switch."""

    ports: int
    stranded: bool = False
    """Some copy has no way to go."""
    turn: int | None = None
    """The spine, if it was taken in turn."""


class Router:
    """What the manager has told one port about the fabric."""

    def __init__(self, config: SwitchConfig, port: int) -> None:
        self._config, self._port = config, port
        self.role, self.leaf, self.spray = Role.UNUSED, 0, False
        self._blocked = [0] * config.leaves
        self.plans: dict[int, int] = {}
        self._last = self._first_turns()

    @property
    def address(self) -> int:
        """The number of an edge port's xPU."""
        return self.leaf * self._config.edge_ports + self._port

    @property
    def own_leaf(self) -> int:
        """The set of the xPUs on this leaf."""
        size = self._config.edge_ports
        return (1 << size) - 1 << self.leaf * size

    def configure(self, role: int, leaf: int, spray: int) -> None:
        """Take the registers of these names."""
        self.role, self.leaf, self.spray = Role(role), leaf, bool(spray)
        if self.role is Role.UNUSED:
            self._last = self._first_turns()

    def command(self, name: str, spine: int = 0, leaf: int = 0, target: int = 0) -> None:
        """Carry out a command. One that names no leaf, spine or xPU of the fabric changes nothing."""
        config = self._config
        if spine >= config.spines or leaf >= config.leaves or target >= config.xpus:
            return
        if name == "plan_bind":
            self.plans[target] = spine
        elif name == "plan_unbind":
            self.plans.pop(target, None)
        else:
            self._blocked[leaf] = self._blocked[leaf] & ~(1 << spine) | (name == "path_block") << spine

    def route(self, xpus: int, target: int, turn: int, spine: int | None = None) -> Path:
        """The path of a frame for `xpus` with this `target`, over `spine` if it can. This changes nothing."""
        size = self._config.edge_ports
        if self.role is Role.UNUSED:
            return Path(0, True)
        if self.role is Role.DOWNLINK:
            ports = self._leaves(xpus) & ~(1 << self._port)
            return Path(ports, not ports)
        ports, remote = (xpus & self.own_leaf) >> self.leaf * size, xpus & ~self.own_leaf
        if self.role is Role.UPLINK or not remote:
            return Path(ports, not ports)
        usable = (1 << self._config.spines) - 1
        for leaf in ports_in(self._leaves(remote)):
            usable &= ~self._blocked[leaf]
        if not usable:
            return Path(ports, True)
        if spine is not None and usable >> spine & 1:
            return Path(ports | 1 << size + spine)
        last = self._last[turn] if self.spray else self._hashed(target) - 1
        spine = next_in_turn(usable, last)
        return Path(ports | 1 << size + spine, turn=spine if self.spray else None)

    def take_turn(self, turn: int, spine: int | None) -> None:
        """A frame has taken its `Path.turn`."""
        if spine is not None:
            self._last[turn] = spine

    def receiver(self, kind: Kind, owed: int) -> int | None:
        """W9: the one rank that a reply goes to next, or None if it goes to the group's address."""
        remote = owed & ~self.own_leaf
        if not remote or (kind in (Kind.RESULT, Kind.NOTICE) and owed.bit_count() > 1):
            return None
        return next(ports_in(remote))

    def behind(self, ports: int) -> int:
        """The xPUs that these ports of a leaf lead to."""
        size = self._config.edge_ports
        return ports << self.leaf * size & self.own_leaf | (~self.own_leaf if ports >> size else 0)

    def _leaves(self, xpus: int) -> int:
        size = self._config.edge_ports
        if xpus.bit_count() == 1:
            return 1 << (xpus.bit_length() - 1) // size
        return set_of(leaf for leaf in range(self._config.leaves) if xpus >> leaf * size & (1 << size) - 1)

    def _hashed(self, target: int) -> int:
        mask = (1 << (self._config.xpus - 1).bit_length()) - 1
        return flow_hash((self.address & mask) << 16 | target & mask) * self._config.spines >> HASH_BITS

    def _first_turns(self) -> list[int]:
        return [self._port % self._config.spines - 1] * (REPLIES + 1)
