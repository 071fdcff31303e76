"""Addresses and the Ethernet header."""

from operator import index
from typing import NamedTuple

from .config import FCS_BYTES, MIN_FRAME_BYTES


class Field(NamedTuple):
    """A big-endian field: `bits` bits from bit `shift` of the `size` bytes at `offset` in a frame."""

    offset: int
    size: int
    shift: int
    bits: int
    doc: str

    def read(self, frame: bytes) -> int:
        """The field's value in a frame."""
        word = int.from_bytes(frame[self.offset : self.offset + self.size], "big")
        return word >> self.shift & (1 << self.bits) - 1


PORT_PREFIX = 0x0255504E
GROUP_PREFIX = 0x0355504E
VLAN_ETHERTYPE = 0x8100
MIN_LENGTH = MIN_FRAME_BYTES - FCS_BYTES
"""The shortest frame without its FCS."""

ETHERNET_FIELDS = {
    "target_prefix": Field(0, 4, 0, 32, "Whether the destination is a port or a group"),
    "target": Field(4, 2, 0, 16, "Destination port or group"),
    "source_prefix": Field(6, 4, 0, 32, "The port prefix"),
    "source": Field(10, 2, 0, 16, "Source port"),
    "ethertype": Field(12, 2, 0, 16, "EtherType"),
    "priority": Field(14, 1, 5, 3, "Traffic class, in an 802.1Q tag or a computational header"),
}


def port_address(port: int) -> bytes:
    """The MAC address of the xPU on `port`."""
    return (PORT_PREFIX << 16 | index(port)).to_bytes(6, "big")


def group_address(group: int) -> bytes:
    """The MAC address of a group."""
    return (GROUP_PREFIX << 16 | index(group)).to_bytes(6, "big")


def pad(frame: bytes) -> bytes:
    """The frame with zeros up to the shortest length."""
    return frame.ljust(MIN_LENGTH, b"\0")


def ethernet_frame(
    target: bytes, source: int, ethertype: int, body: bytes, priority: int | None = None
) -> bytes:
    """A padded frame without FCS from port `source`. A `priority` adds an 802.1Q priority tag."""
    tag = b""
    if priority is not None:
        tag = VLAN_ETHERTYPE.to_bytes(2, "big") + bytes(
            [index(priority) << ETHERNET_FIELDS["priority"].shift, 0]
        )
    return pad(target + port_address(source) + tag + index(ethertype).to_bytes(2, "big") + body)
