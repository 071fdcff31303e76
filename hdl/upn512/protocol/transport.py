"""The header of the hosts' reliable transport, and its codec. The switch never reads it."""

import struct
from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple

from .errors import InputError
from .ethernet import ETHERNET_FIELDS, VLAN_ETHERTYPE, Field
from .shim import HEADER_BYTES, SHIM_ETHERTYPE, SHIM_FIELDS, Kind

TRANSPORT_ETHERTYPE = 0x88B6
TAGGED_BYTES = 18
"""The Ethernet header with a priority tag. Outside a DISPATCH, the transport header starts here."""


class Opcode(IntEnum):
    """What a segment is for. Those from `DATA` on have a sequence number and are acknowledged."""

    ACK = 1
    PROBE = 2
    LOST = 3
    LOOPBACK = 4
    DATA = 8
    COMMANDS = 9
    RESPONSES = 10
    OFFER = 11
    PUSH = 12
    PULL = 13
    FENCE = 14
    REPLY = 15
    QUERY = 16
    GONE = 17
    WRITE = 18


class Status(IntEnum):
    """How a target answers an operation, in the `offset` of a `REPLY`."""

    OK = 0
    OUTSIDE_REGION = 1
    READ_ONLY = 2
    TOO_SMALL = 3
    MALFORMED = 4
    GIVEN_UP = 5
    MEMORY_ERROR = 6
    BAD_DESCRIPTOR = 7


TRANSPORT_FIELDS = {
    "opcode": Field(0, 1, 0, 8, "What the segment is for"),
    "ack_now": Field(1, 1, 0, 8, "Not zero if the sender asks for an acknowledgement at once"),
    "length": Field(2, 2, 0, 16, "Bytes of payload"),
    "sequence": Field(4, 4, 0, 32, "The sender's number for the segment, the same in every copy"),
    "floor": Field(8, 4, 0, 32, "The sender will send this receiver no lower number again"),
    "key": Field(12, 8, 0, 64, "The landing buffer or operation; in PROBE and LOST, the probe's cycle"),
    "offset": Field(20, 4, 0, 32, "Where the payload belongs; in a REPLY, the status; in an ACK, the mark"),
}
"""Offsets count from the start of the transport header."""

_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}
_HEADER = struct.Struct(">" + "".join(_CODES[field.size] for field in TRANSPORT_FIELDS.values()))
TRANSPORT_BYTES = _HEADER.size
NUMBER_BYTES = TRANSPORT_FIELDS["sequence"].size
KEY_BITS = 40
"""The low bits of a key, which its user chooses. Those above name its space: 0, or one life of a group."""
OPERATION_BITS = 23
"""An operation's number, which its initiator chooses."""
TAG_BITS = 4
"""The low bits of that number. Between an xPU in RTL and a peer, open transfers differ in them."""
BASE_BITS = 40
"""The key of a WRITE is the operation, and below it the address at which offset 0 would land."""
REFUSED = (1 << 64) - 1
"""The key of a LOST that no probe asked for: the receiver could not take the segment yet."""
MAX_TRANSFER_BYTES = (1 << TRANSPORT_FIELDS["offset"].bits) - 1

_TYPE = slice(ETHERNET_FIELDS["ethertype"].offset, ETHERNET_FIELDS["priority"].offset)
_TAGGED_TYPE = slice(TAGGED_BYTES - 2, TAGGED_BYTES)
_VLAN, _SHIM, _OURS = (t.to_bytes(2, "big") for t in (VLAN_ETHERTYPE, SHIM_ETHERTYPE, TRANSPORT_ETHERTYPE))


class Segment(NamedTuple):
    """A transport header and its payload. Names are those of `TRANSPORT_FIELDS`."""

    opcode: int
    ack_now: int = 0
    sequence: int = 0
    floor: int = 0
    key: int = 0
    offset: int = 0
    payload: bytes = b""

    def header(self) -> bytes:
        """The bytes before the payload, or the carrier bytes of a DISPATCH."""
        opcode, ack_now, sequence, floor, key, offset, payload = self
        return _HEADER.pack(opcode, ack_now, len(payload), sequence, floor, key, offset)

    @classmethod
    def decode(cls, frame: bytes) -> "Segment | None":
        """The segment in a frame, or None if it carries something else. `InputError` if it is cut short."""
        if frame[_TYPE] == _VLAN and frame[_TAGGED_TYPE] == _OURS:
            header, start = TAGGED_BYTES, TAGGED_BYTES + TRANSPORT_BYTES
        elif (
            frame[_TYPE] == _SHIM
            and SHIM_FIELDS["kind"].read(frame) == Kind.DISPATCH
            and SHIM_FIELDS["next_ethertype"].read(frame) == TRANSPORT_ETHERTYPE
        ):
            header = HEADER_BYTES + 2 * SHIM_FIELDS["listed"].read(frame)
            start = SHIM_FIELDS["payload_offset"].read(frame)
        else:
            return None
        if not header + TRANSPORT_BYTES <= start <= len(frame):
            raise InputError("the frame has no room for a transport header")
        opcode, ack_now, length, sequence, floor, key, offset = _HEADER.unpack_from(frame, header)
        if start + length > len(frame):
            raise InputError(f"the frame ends before its {length} bytes of payload do")
        return cls(opcode, ack_now, sequence, floor, key, offset, frame[start : start + length])


def encode_numbers(numbers: Collection[int]) -> bytes:
    """The payload of `ACK`, `PROBE` and `LOST`: a list of sequence numbers."""
    return struct.pack(f">{len(numbers)}{_CODES[NUMBER_BYTES]}", *numbers)


def decode_numbers(payload: bytes) -> tuple[int, ...]:
    """The sequence numbers in a payload."""
    return struct.unpack_from(f">{len(payload) // NUMBER_BYTES}{_CODES[NUMBER_BYTES]}", payload)
