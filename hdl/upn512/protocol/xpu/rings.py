"""The entries of the work rings and of the completion ring. All fields are little-endian."""

from collections.abc import Mapping
from enum import IntEnum, IntFlag
from typing import NamedTuple

from ..config import ceil_div
from ..errors import InputError
from .config import XpuConfig, bits_for


class Member(NamedTuple):
    """A field of a ring's entry."""

    offset: int
    size: int
    doc: str


class Work(IntEnum):
    """What a descriptor asks for."""

    SEND = 1
    LAND = 2
    CANCEL = 3
    PLACE = 4
    ANSWER = 5
    REDUCE = 6
    GATHER = 7
    PULL = 8


class Flag(IntFlag):
    """A descriptor's options."""

    RESPONSE = 1
    """SEND: on VC 1."""
    TO_GROUP = 2
    """SEND: to the group's address. PULL: from every member."""
    LISTED = 4
    """SEND: as a DISPATCH to `peers`."""
    NOTED = 8
    """SEND: each payload starts with the note."""
    COUNTED = 16
    """SEND: `offset` counts segments, not bytes."""
    MORE = 32
    """REDUCE, PULL: the next descriptor belongs to the same collective, and completes for both."""
    ONWARD = 64
    """REDUCE, PULL: deal on from the slot at which the one before stopped."""
    NO_LANDING = 128
    """REDUCE, PULL: discard the results. GATHER: the landing is in place already."""


class Event(IntEnum):
    """What a completion reports."""

    SENT = 1
    LANDED = 2
    REDUCED = 3
    CANCELLED = 4
    FAULT = 5
    STOPPED = 6
    SIGNAL = 7
    TOKEN = 8
    MAIL = 9
    SLOT_MAIL = 10
    FENCE = 11


DESCRIPTOR = {
    "work": Member(0, 1, "What to do"),
    "flags": Member(1, 1, "Options"),
    "priority": Member(2, 1, "0 to 7"),
    "opcode": Member(3, 1, "SEND: the transport's opcode. A collective: byte 15 of the shim"),
    "cookie": Member(4, 2, "Comes back in the completions. Not 0"),
    "group": Member(6, 2, "The group's number"),
    "key": Member(8, 8, "The transport's key. Its low 32 bits are a collective's number"),
    "source": Member(16, 8, "Where the data, the operands or the directory are"),
    "target": Member(24, 8, "Where data or results land"),
    "length": Member(32, 4, "The bytes of the data, of one block or of one token"),
    "offset": Member(36, 4, "Of the first segment, or of the first chunk in its block"),
    "total_length": Member(40, 4, "Of the whole collective. It begins the note"),
    "tag": Member(44, 2, "The shim's tag, and the note's"),
    "arithmetic": Member(46, 1, "The note's code for the type and operation"),
    "phase": Member(47, 1, "The note's last byte"),
    "chunk": Member(48, 4, "The index of the first chunk"),
    "count": Member(52, 4, "Chunks; or rows of the directory"),
    "expected": Member(56, 4, "The bytes that are to land, or that there is room for"),
    "size": Member(60, 2, "The most bytes in a segment or a chunk"),
    "peer": Member(62, 2, "The other xPU's port; or the results' destination"),
    "slot": Member(64, 4, "The first slot's index. A LOOPBACK's plane"),
    "block": Member(68, 2, "The first chunk's block. PLACE, ANSWER: the low bits of an index, for the piece"),
    "blocks": Member(70, 2, "Blocks in the source, or in the target of a GATHER"),
}
PEERS_OFFSET = 72
"""Here a descriptor goes on with a set of ports: port p is bit p % 8 of byte p / 8."""

COMPLETION = {
    "event": Member(0, 1, "What has happened"),
    "status": Member(1, 1, "0, or why it failed"),
    "opcode": Member(2, 1, "Of mail: the transport's opcode, or the shim's kind"),
    "priority": Member(3, 1, "Of the frame"),
    "peer": Member(4, 2, "The port that the frame came from"),
    "cookie": Member(6, 2, "The descriptor's"),
    "key": Member(8, 8, "Of mail. The address of a signal's first tensor, or of a token"),
    "offset": Member(16, 4, "Of mail. A signal's or a token's number"),
    "length": Member(20, 4, "The bytes of mail, or of a signal's first tensor"),
    "cell": Member(24, 2, "The mailbox cell that holds the mail"),
    "plane": Member(26, 1, "That the frame came over"),
    "phase": Member(31, 1, "1 in the ring's first lap, 0 in the next, and so on. It is written last"),
}
COMPLETION_BYTES = 32


def descriptor_bytes(config: XpuConfig) -> int:
    """The distance between two descriptors."""
    return 1 << bits_for(PEERS_OFFSET + ceil_div(config.peers, 8))


def pack_descriptor(config: XpuConfig, *, peers: int = 0, **fields: int) -> bytes:
    """A descriptor with these fields, and zeros in the others."""
    packed = peers << 8 * PEERS_OFFSET
    for name, value in fields.items():
        offset, size, _ = DESCRIPTOR[name]
        if not 0 <= value < 1 << 8 * size:
            raise InputError(f"a descriptor's {name} has {size} bytes, so it cannot hold {value}")
        packed |= int(value) << 8 * offset
    return packed.to_bytes(descriptor_bytes(config), "little")


def unpack_entry(members: Mapping[str, Member], entry: bytes) -> dict[str, int]:
    """The fields of a descriptor or a completion."""
    return {name: int.from_bytes(entry[at : at + size], "little") for name, (at, size, _) in members.items()}
