"""The wiring of a fabric: which xPU is on which port."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

from .config import SwitchConfig
from .errors import InputError

MAX_PLANES = 16


@dataclass(frozen=True)
class Topology:
    """One switch for each plane. xPU n has a link to port `ports[n]` of each of them.

    Programs name xPUs by number. Frames, registers, links and their faults go by port.
    """

    radix: int
    """The ports of a switch, whether or not an xPU is on them."""
    planes: int
    ports: tuple[int, ...]

    @classmethod
    def of(cls, config: SwitchConfig, planes: int = 1, xpu_ports: Iterable[int] | None = None) -> "Topology":
        """xPUs on `xpu_ports`, or else xPU n on port n. Impossible wiring raises `InputError`."""
        if not isinstance(planes, Integral) or not 1 <= int(planes) <= MAX_PLANES:
            raise InputError(f"planes must be a whole number from 1 to {MAX_PLANES}, not {planes!r}")
        every_port = range(config.ports)
        if xpu_ports is None:
            xpu_ports = every_port
        ports = list(xpu_ports) if isinstance(xpu_ports, Iterable) else []
        exist = all(isinstance(port, Integral) and port in every_port for port in ports)
        if not ports or not exist or len(set(ports)) != len(ports):
            raise InputError(
                f"xpu_ports must list different ports from 0 to {config.ports - 1}, not {xpu_ports!r}"
            )
        return cls(config.ports, int(planes), tuple(map(int, ports)))

    @property
    def xpus(self) -> int:
        """The number of xPUs."""
        return len(self.ports)

    @cached_property
    def xpu_on(self) -> dict[int, int]:
        """The xPU on each port that has one."""
        return {port: xpu for xpu, port in enumerate(self.ports)}

    def ports_of(self, xpus: Iterable[int]) -> tuple[int, ...]:
        """The ports of these xPUs, in the same order."""
        return tuple(self.ports[xpu] for xpu in xpus)

    def checked_plane(self, plane: int) -> int:
        """A plane that a user named, or `InputError`."""
        if not isinstance(plane, Integral) or not 0 <= plane < self.planes:
            raise InputError(f"there is no plane {plane!r}: they are numbered from 0 to {self.planes - 1}")
        return int(plane)

    def checked_xpu_on(self, port: int) -> int:
        """The xPU on a port that a user named, or `InputError`."""
        if not isinstance(port, Integral) or not 0 <= port < self.radix:
            raise InputError(f"there is no port {port!r}: they are numbered from 0 to {self.radix - 1}")
        if port not in self.xpu_on:
            raise InputError(f"no xPU is on port {port}")
        return self.xpu_on[port]
