"""What a port of a two-tier fabric is for, and how a leaf hashes a flow. docs/tiers.md has the rules."""

from binascii import crc_hqx
from enum import IntEnum

from .ethernet import ETHERNET_FIELDS, VLAN_ETHERTYPE

HASH_BITS = 8
MARK_BYTE, MARK_BIT = 14, 4
"""Where a switch marks a frame that meets a standing queue: the drop eligible bit of its 802.1Q tag."""


class Role(IntEnum):
    """The values of a port's `role` register."""

    UNUSED = 0
    EDGE = 1
    """A leaf's port to an xPU."""
    UPLINK = 2
    """A leaf's trunk to a spine."""
    DOWNLINK = 3
    """A spine's trunk to a leaf."""

    @property
    def is_trunk(self) -> bool:
        return self >= Role.UPLINK


def is_marked(frame: bytes) -> bool:
    """Whether a frame has met a standing queue."""
    return (
        bool(frame[MARK_BYTE] >> MARK_BIT & 1) and ETHERNET_FIELDS["ethertype"].read(frame) == VLAN_ETHERTYPE
    )


def flow_hash(key: int) -> int:
    """`HASH_BITS` bits of a CRC-16. The key has a flow's source above the 16 bits of its destination."""
    return crc_hqx(key.to_bytes(4, "big") + bytes(1), 0) >> 16 - HASH_BITS
