"""The three ways in which a segment travels: unicast, to a group's address, and as a DISPATCH."""

from typing import NamedTuple

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES
from upn512.protocol.ethernet import ethernet_frame, group_address, port_address
from upn512.protocol.shim import Computation, Kind, payload_offset
from upn512.protocol.transport import TAGGED_BYTES, TRANSPORT_BYTES, TRANSPORT_ETHERTYPE, Segment

_ALIGNMENT = 128


class Route(NamedTuple):
    """To `ports`: by unicast with no `group`, else by the group's address, or `listed` in a DISPATCH."""

    ports: tuple[int, ...]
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
            headers = payload_offset(config.beat_bytes, 2 * len(self.ports) + TRANSPORT_BYTES)
        room = config.max_frame_bytes - FCS_BYTES - headers
        return room - room % (_ALIGNMENT if room >= _ALIGNMENT else _ALIGNMENT // 2)

    def frame(self, config: SwitchConfig, source: int, priority: int, segment: Segment) -> bytes:
        """The frame that takes a segment this way."""
        if self.group is not None and self.listed:
            return Computation(
                Kind.DISPATCH,
                target=self.group,
                source=source,
                group=self.group,
                multicast=True,
                priority=priority,
                next_ethertype=TRANSPORT_ETHERTYPE,
                ports=self.ports,
                carrier=segment.header(),
                payload=segment.payload,
            ).encode(config.beat_bytes)
        target = port_address(self.ports[0]) if self.group is None else group_address(self.group)
        return ethernet_frame(
            target, source, TRANSPORT_ETHERTYPE, segment.header() + segment.payload, priority
        )
