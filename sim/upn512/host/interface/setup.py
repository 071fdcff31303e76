"""What every xPU and the manager are told when they are installed."""

from dataclasses import dataclass
from functools import cached_property

from upn512.protocol import SwitchConfig
from upn512.protocol.config import ceil_div
from upn512.protocol.topology import Topology

from ..collectives.sizes import Sizing
from ..runtime.timing import Timing
from .messages import GroupInfo

BALANCING = ("packet", "flowlet")
UPLINKS = ("packet", "hash")
_HEADER_CYCLES = 16
_QUEUED_FRAMES = 3
_PRIORITY_FRAMES = 4


@dataclass(frozen=True)
class Setup:
    """The facts of a fabric that never change."""

    config: SwitchConfig
    topology: Topology
    link_delay: int
    timing: Timing
    balance: str = "packet"
    """Whether each segment, or each flowlet, chooses its plane."""
    cut_through: bool = False
    uplink: str = "packet"
    """Whether a leaf takes its uplinks in turn, or by a hash of the flow, where no path is planned."""
    congestion_control: bool = True
    """Whether leaves and spines mark the frames that meet a standing queue."""
    hardware: frozenset[int] = frozenset()
    """The xPUs that are RTL."""

    def sizing(self, ranks: int, slots: int) -> Sizing:
        """How a group of this size cuts its data."""
        return Sizing(self.config, ranks, self.topology.planes, slots, self.link_delay)

    @cached_property
    def priority_cells(self) -> int:
        """The request credits that priority 0 leaves unused, if line rate can spare them."""
        config = self.config
        spare = config.buffer_bytes - config.line_rate_sizes(self.link_delay)["buffer_bytes"]
        frames = min(spare // config.max_frame_bytes - _QUEUED_FRAMES, _PRIORITY_FRAMES)
        return max(0, frames) * config.max_frame_cells

    def slot_retry(self, group: GroupInfo) -> int:
        """Silence after which a rank asks its slots. Its frame may wait behind a chunk for each of them."""
        return self.timing.retry + len(group.members) * group.slots * self._chunk_turn

    @property
    def hardware_slot_retry(self) -> int:
        """The same for an xPU in RTL, which has one setting for all its groups and repeats all open chunks.

        A rank must answer one such round from every slot before the next comes, or repeats fill its link.
        """
        slots = self.topology.xpus * self.topology.planes * self.config.slots
        return self.timing.retry + slots * self._chunk_turn

    def group_timeout(self, group: GroupInfo) -> int:
        """The timeout of a group's collectives, which leaves room for the slots' retries."""
        in_python = self.hardware.isdisjoint(group.members)
        return max(
            self.timing.timeout, 4 * (self.slot_retry(group) if in_python else self.hardware_slot_retry)
        )

    @property
    def _chunk_turn(self) -> int:
        return (
            ceil_div(self.timing.frame_turn * self.config.slot_bytes, self.config.max_frame_bytes)
            + _HEADER_CYCLES
        )
