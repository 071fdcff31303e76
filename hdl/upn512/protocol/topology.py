"""The wiring of a fabric: which xPU or switch is on which port."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

from .config import SwitchConfig
from .errors import InputError

MAX_PLANES = 16


class End(NamedTuple):
    """A port of one of a plane's switches. The leaves come first, and then the spines."""

    switch: int
    port: int


@dataclass(frozen=True)
class Topology:
    """Each plane is one switch, or two tiers. xPU n has a link to port `ports[n]` of each plane.

    Programs name xPUs by number. Frames, registers, links and their faults go by port. Two tiers number
    their ports like one large switch: first the xPUs' ports, leaf by leaf, and then the trunks likewise.
    """

    radix: int
    """The ports of a plane that are for xPUs, whether or not one is on them."""
    planes: int
    ports: tuple[int, ...]
    leaves: int = 1
    spines: int = 0

    @classmethod
    def of(cls, config: SwitchConfig, planes: int = 1, xpu_ports: Iterable[int] | None = None) -> "Topology":
        """xPUs on `xpu_ports`, or else xPU n on port n. Impossible wiring raises `InputError`."""
        if not isinstance(planes, Integral) or not 1 <= int(planes) <= MAX_PLANES:
            raise InputError(f"planes must be a whole number from 1 to {MAX_PLANES}, not {planes!r}")
        every_port = range(config.xpus)
        if xpu_ports is None:
            xpu_ports = every_port
        ports = list(xpu_ports) if isinstance(xpu_ports, Iterable) else []
        exist = all(isinstance(port, Integral) and port in every_port for port in ports)
        if not ports or not exist or len(set(ports)) != len(ports):
            raise InputError(
                f"xpu_ports must list different ports from 0 to {config.xpus - 1}, not {xpu_ports!r}"
            )
        return cls(config.xpus, int(planes), tuple(map(int, ports)), max(1, config.leaves), config.spines)

    @property
    def xpus(self) -> int:
        """The number of xPUs."""
        return len(self.ports)

    @cached_property
    def xpu_on(self) -> dict[int, int]:
        """The xPU on each port that has one."""
        return {port: xpu for xpu, port in enumerate(self.ports)}

    @property
    def switches(self) -> int:
        """The switches of one plane."""
        return self.leaves + self.spines

    @property
    def edge_ports(self) -> int:
        """The ports of one leaf that are for xPUs."""
        return self.radix // self.leaves

    @property
    def trunks(self) -> range:
        """The ports from the leaves to the spines."""
        return range(self.radix, self.radix + self.leaves * self.spines)

    @property
    def links(self) -> int:
        """The links of one plane: one for each port, trunks included."""
        return self.trunks.stop

    def trunk(self, leaf: int, spine: int) -> int:
        """The port of a leaf's trunk to a spine. On it, `Direction.UP` leads to the spine."""
        return self.radix + _checked("leaf", leaf, self.leaves) * self.spines + self.checked_spine(spine)

    def joined_by(self, trunk: int) -> tuple[int, int]:
        """The leaf and the spine of a trunk."""
        return divmod(trunk - self.radix, self.spines)

    def leaf_of(self, xpu: int) -> int:
        """The leaf that an xPU is on."""
        return self.ports[xpu] // self.edge_ports

    def end(self, port: int) -> End:
        """Where a port is: on a leaf, or on the one switch."""
        if port < self.radix:
            return End(*divmod(port, self.edge_ports))
        leaf, spine = self.joined_by(port)
        return End(leaf, self.edge_ports + spine)

    def spine_end(self, trunk: int) -> End:
        """The other end of a trunk."""
        leaf, spine = self.joined_by(trunk)
        return End(self.leaves + spine, leaf)

    def name(self, switch: int) -> str:
        """One of a plane's switches, in words."""
        if not self.spines:
            return "the switch"
        return f"leaf {switch}" if switch < self.leaves else f"spine {switch - self.leaves}"

    def link_name(self, port: int) -> str:
        """A port's link in words, for a sentence that has named the port."""
        return (
            "the trunk from leaf {} to spine {}".format(*self.joined_by(port))
            if port in self.trunks
            else "the link"
        )

    def ports_of(self, xpus: Iterable[int]) -> tuple[int, ...]:
        """The ports of these xPUs, in the same order."""
        return tuple(self.ports[xpu] for xpu in xpus)

    def checked_plane(self, plane: int) -> int:
        """A plane that a user named, or `InputError`."""
        return _checked("plane", plane, self.planes)

    def checked_spine(self, spine: int) -> int:
        """A spine that a user named, or `InputError`."""
        if not self.spines:
            raise InputError("there is no spine: two tiers need leaves and spines (--leaves, --spines)")
        return _checked("spine", spine, self.spines)

    def checked_link(self, port: int) -> int:
        """A port that a user named, if it has an xPU or is a trunk. Otherwise `InputError`."""
        if _checked("port", port, self.links) not in self.trunks:
            self.checked_xpu_on(port)
        return int(port)

    def checked_xpu_on(self, port: int) -> int:
        """The xPU on a port that a user named, or `InputError`."""
        if _checked("port", port, self.links) not in self.xpu_on:
            raise InputError(f"no xPU is on port {port}")
        return self.xpu_on[port]


def _checked(name: str, number: int, count: int) -> int:
    if not isinstance(number, Integral) or not 0 <= number < count:
        raise InputError(f"there is no {name} {number!r}: they are numbered from 0 to {count - 1}")
    return int(number)
