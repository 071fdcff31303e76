"""What host code can see of the hardware: an xPU its own links, and the manager the switches' registers."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

REQUESTS = 0
RESPONSES = 1


class Arrival(NamedTuple):
    """A good frame, without FCS, that the link of the xPU on `port` delivered."""

    cycle: int
    plane: int
    port: int
    vc: int
    frame: bytes


class LinkControl(Protocol):
    """The management of one xPU's ends of its links, by plane."""

    def discard(self, plane: int) -> None:
        """Drop the queued frames that the link has not begun to take."""

    def configure(self, plane: int, settings: Mapping[str, int]) -> None:
        """Change `LINK_SETTINGS`."""

    def status(self, plane: int) -> dict[str, int]:
        """The fields of `LINK_STATUS`."""

    def counters(self, plane: int) -> dict[str, int]:
        """Counts of `LINK_EVENTS`."""


class Links(LinkControl, Protocol):
    """A Python xPU's ends of its links."""

    def send(self, plane: int, vc: int, frame: bytes) -> None:
        """Queue a frame, without FCS. Each VC has its own queue, and the two take turns."""

    def backlog(self, plane: int, vc: int) -> int:
        """Bytes in that queue that the link has not begun to take."""


class Switches(Protocol):
    """The register bus and the interrupt of each switch, by its plane and number. An access takes cycles."""

    def read(self, plane: int, address: int, switch: int = 0) -> int:
        """Read a register over AXI4-Lite. Raises `RunError` if the switch refuses or does not answer."""

    def write(self, plane: int, address: int, value: int, switch: int = 0) -> None:
        """Write a register over AXI4-Lite. Raises `RunError` if the switch refuses or does not answer."""

    def irq(self, plane: int, switch: int = 0) -> bool:
        """The level of a switch's `irq` pin."""
