"""The three ways in which a segment travels: unicast, to a group's address, and as a DISPATCH."""

from typing import NamedTuple

from .config import FCS_BYTES, SwitchConfig
from .ethernet import ethernet_frame, group_address, port_address
from .shim import Computation, Kind, payload_offset
from .topology import Topology
from .transport import TAGGED_BYTES, TRANSPORT_BYTES, TRANSPORT_ETHERTYPE, Segment

_ALIGNMENT = 128


class Route(NamedTuple):
    """To `xpus`: by unicast with no `group`, else by the group's address, or `listed` in a DISPATCH."""

    xpus: tuple[int, ...]
    group: int | None = None
    listed: bool = False

    @property
    def broadcast(self) -> bool:
        """Whether frames go to the group's address."""
        return self.group is not None and not self.listed

    def segment_bytes(self, config: SwitchConfig) -> int:
        """The largest payload, which holds whole elements of any type."""
        headers = TAGGED_BYTES + TRANSPORT_BYTES
        if self.listed:
            headers = payload_offset(config.beat_bytes, 2 * len(self.xpus) + TRANSPORT_BYTES)
        room = config.max_frame_bytes - FCS_BYTES - headers
        return room - room % (_ALIGNMENT if room >= _ALIGNMENT else _ALIGNMENT // 2)

    def frame(
        self, config: SwitchConfig, topology: Topology, sender: int, priority: int, segment: Segment
    ) -> bytes:
        """The frame that takes a segment this way from the xPU `sender`."""
        source = topology.ports[sender]
        if self.group is not None and self.listed:
            return Computation(
                Kind.DISPATCH,
                target=self.group,
                source=source,
                group=self.group,
                multicast=True,
                priority=priority,
                next_ethertype=TRANSPORT_ETHERTYPE,
                ports=topology.ports_of(self.xpus),
                carrier=segment.header(),
                payload=segment.payload,
            ).encode(config.beat_bytes)
        if self.group is None:
            target = port_address(topology.ports[self.xpus[0]])
        else:
            target = group_address(self.group)
        return ethernet_frame(
            target, source, TRANSPORT_ETHERTYPE, segment.header() + segment.payload, priority
        )


def unicast_bytes(config: SwitchConfig) -> int:
    """The largest payload of a unicast segment."""
    return Route((0,)).segment_bytes(config)
