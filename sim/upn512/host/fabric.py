"""All that hosts can see of a fabric: whole frames, their own links, and the switches' registers."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from upn512.protocol import SwitchConfig

REQUESTS = 0
RESPONSES = 1


class Arrival(NamedTuple):
    """A good frame, without FCS, that an xPU's link delivered."""

    cycle: int
    plane: int
    port: int
    vc: int
    frame: bytes


class Fabric(Protocol):
    """One switch for each plane, and a link from every xPU to each of them, on one clock.

    Time passes only in `run`, `read` and `write`. Frames keep moving during a register access, and
    those that arrive meanwhile are returned by the next `run`.
    """

    @property
    def config(self) -> SwitchConfig:
        """The switches' configuration."""

    @property
    def planes(self) -> int:
        """The number of switches."""

    @property
    def link_delay(self) -> int:
        """Cycles from one end of a link to the other."""

    @property
    def now(self) -> int:
        """The current cycle."""

    def send(self, plane: int, port: int, vc: int, frame: bytes) -> None:
        """Queue a frame, without FCS, at an xPU. Each VC has its own queue, and the two take turns."""

    def backlog(self, plane: int, port: int, vc: int) -> int:
        """Bytes in that queue that the link has not begun to take."""

    def discard(self, plane: int, port: int) -> None:
        """Empty an xPU's queues of frames that the link has not begun to take."""

    def run(self, until: int, low_water: int = 0) -> list[Arrival]:
        """Run to cycle `until`, and return what arrived.

        Returns earlier when a frame arrives, when an `irq` rises, or when a queue's backlog falls from
        above `low_water` to it or below.
        """

    def drained(self) -> list[tuple[int, int, int]]:
        """The (plane, port, vc) of the queues whose backlog fell to the low water since the last call."""

    def hold_requests(self, plane: int, port: int, hold: bool) -> None:
        """Keep back, or return again, the credits of the requests that an xPU receives."""

    def configure_link(self, plane: int, port: int, settings: Mapping[str, int]) -> None:
        """Change `LINK_SETTINGS` at the xPU's end of a link."""

    def link_status(self, plane: int, port: int) -> dict[str, int]:
        """`LINK_STATUS` at the xPU's end of a link."""

    def link_counters(self, plane: int, port: int) -> dict[str, int]:
        """Counts of `LINK_EVENTS` at the xPU's end of a link."""

    def read(self, plane: int, address: int) -> int:
        """Read a register over AXI4-Lite. Raises `RunError` if the switch refuses or does not answer."""

    def write(self, plane: int, address: int, value: int) -> None:
        """Write a register over AXI4-Lite. Raises `RunError` if the switch refuses or does not answer."""

    def irq(self, plane: int) -> bool:
        """The level of a switch's `irq` pin."""
