"""The computational header and its codec."""

import struct
from collections.abc import Iterable
from enum import IntEnum
from operator import index
from typing import NamedTuple

from .config import MAX_PAYLOAD_OFFSET, SwitchConfig, ceil_div
from .errors import InputError
from .ethernet import ETHERNET_FIELDS, GROUP_PREFIX, PORT_PREFIX, Field, pad
from .operands import DType, Op

SHIM_ETHERTYPE = 0x88B5
HEADER_BYTES = 48
"""The Ethernet header and the shim. The list of ports starts here."""

MAX_LISTED = 16
TO_GROUP = 0xFFFF
"""The `destination` that sends a result to every member."""


class Kind(IntEnum):
    """What a computational frame asks or tells. Only the switch may send `RESULT` and those after it."""

    PUSH = 1
    REQUEST = 2
    ANSWER = 3
    DISPATCH = 4
    RESULT = 8
    NOTICE = 9
    PULL = 10
    MISSING = 11
    ERROR = 12


WITHOUT_PAYLOAD = frozenset({Kind.REQUEST, Kind.NOTICE, Kind.PULL, Kind.ERROR})
"""Kinds whose `length` describes the chunk that they speak of, not bytes that they carry."""

SHIM_FIELDS = {
    "kind": Field(14, 1, 0, 4, "What the frame asks or tells"),
    "whole_group": Field(14, 1, 4, 1, "A request pulls from every member, not from the list"),
    "op": Field(15, 1, 0, 2, "Sum, Min, Max or Avg"),
    "dtype": Field(15, 1, 2, 3, "Operand type"),
    "saturate": Field(15, 1, 5, 1, "A Sum that overflows gives the largest finite value"),
    "widen": Field(15, 1, 6, 2, "0, or one more than the code of a wider type for the result"),
    "next_ethertype": Field(16, 2, 0, 16, "EtherType of the carrier bytes; 0 for none"),
    "payload_offset": Field(18, 1, 0, 8, "Where the payload starts in the frame"),
    "listed": Field(19, 1, 0, 8, "Entries in the list of ports"),
    "group": Field(20, 2, 0, 16, "Group"),
    "epoch": Field(22, 2, 0, 16, "The slot's epoch"),
    "generation": Field(24, 4, 0, 32, "The slot's generation"),
    "slot": Field(28, 1, 0, 8, "Slot of the owner's engine"),
    "length": Field(30, 2, 0, 16, "Bytes in this chunk"),
    "total_length": Field(32, 4, 0, 32, "Bytes in the whole collective"),
    "chunk": Field(36, 4, 0, 32, "Index of this chunk"),
    "collective": Field(40, 4, 0, 32, "Number of the collective"),
    "destination": Field(44, 2, 0, 16, "Port that gets a pushed result, or 0xFFFF for the group"),
    "tag": Field(46, 2, 0, 16, "Free for hosts"),
}
FIELDS = ETHERNET_FIELDS | SHIM_FIELDS

SIGNATURE = ("op", "dtype", "saturate", "length", "total_length", "chunk", "collective", "destination", "tag")
"""The fields on which all contributions to one generation must agree, in any switch."""

_PLACES = {
    name: (8 * (HEADER_BYTES - field.offset - field.size) + field.shift, (1 << field.bits) - 1)
    for name, field in FIELDS.items()
}


class Computation(NamedTuple):
    """A computational frame. Names are those of `FIELDS`."""

    kind: Kind
    target: int
    """The owner's port, or with `multicast` the group."""
    source: int
    group: int
    multicast: bool = False
    priority: int = 0
    whole_group: bool = False
    op: int = Op.SUM
    dtype: int = DType.BF16
    saturate: bool = False
    next_ethertype: int = 0
    epoch: int = 0
    generation: int = 0
    slot: int = 0
    length: int = 0
    """Only encoded for kinds without a payload; the others carry the payload's length."""
    total_length: int = 0
    chunk: int = 0
    collective: int = 0
    destination: int = TO_GROUP
    tag: int = 0
    ports: tuple[int, ...] = ()
    carrier: bytes = b""
    """Opaque bytes after the list. A decoded frame includes the zeros up to the payload."""
    payload: bytes = b""
    widen: int = 0

    def encode(self, beat_bytes: int, ethertype: int = SHIM_ETHERTYPE) -> bytes:
        """The padded frame without FCS, for a port that moves `beat_bytes` in a cycle."""
        if len(self.ports) > MAX_LISTED:
            raise InputError(f"a frame lists at most {MAX_LISTED} ports, not {len(self.ports)}")
        if self.ports and not 0 <= min(self.ports) <= max(self.ports) <= 0xFFFF:
            raise InputError(f"a listed port must be from 0 to 65535, not one of {self.ports}")
        between = struct.pack(f">{len(self.ports)}H", *self.ports) + self.carrier
        offset = payload_offset(beat_bytes, len(between))
        if offset > MAX_PAYLOAD_OFFSET:
            raise InputError(f"the headers take {offset} bytes; the most is {MAX_PAYLOAD_OFFSET}")
        values = self._asdict() | {
            "target_prefix": GROUP_PREFIX if self.multicast else PORT_PREFIX,
            "source_prefix": PORT_PREFIX,
            "ethertype": ethertype,
            "payload_offset": offset,
            "listed": len(self.ports),
            "length": self.length if self.kind in WITHOUT_PAYLOAD else len(self.payload),
        }
        header = 0
        for name, (shift, mask) in _PLACES.items():
            if not 0 <= values[name] <= mask:
                raise InputError(f"{name} must be from 0 to {mask}, not {values[name]}")
            header |= index(values[name]) << shift
        return pad((header.to_bytes(HEADER_BYTES, "big") + between).ljust(offset, b"\0") + self.payload)

    @classmethod
    def decode(cls, frame: bytes, ethertype: int = SHIM_ETHERTYPE) -> "Computation":
        """Read a frame without FCS. Raises `InputError` if it is not a whole computational frame."""
        if len(frame) < HEADER_BYTES:
            raise InputError(f"a computational frame has at least {HEADER_BYTES} bytes, not {len(frame)}")
        values = read_fields(frame)
        prefix, offset, listed = (
            values.pop("target_prefix"),
            values.pop("payload_offset"),
            values.pop("listed"),
        )
        if values.pop("ethertype") != ethertype:
            raise InputError(f"the frame's EtherType is not {ethertype:#06x}")
        if prefix not in (PORT_PREFIX, GROUP_PREFIX) or values.pop("source_prefix") != PORT_PREFIX:
            raise InputError("the frame's addresses are not those of ports or groups")
        code = values.pop("kind")
        if code not in list(Kind):
            raise InputError(f"{code} is not a kind of computational frame")
        carrier = HEADER_BYTES + 2 * listed
        end = offset + (0 if code in WITHOUT_PAYLOAD else values["length"])
        if listed > MAX_LISTED or not carrier <= offset <= MAX_PAYLOAD_OFFSET or end > len(frame):
            raise InputError("the frame's list, payload offset and length do not fit in it")
        return cls(
            kind=Kind(code),
            multicast=prefix == GROUP_PREFIX,
            whole_group=bool(values.pop("whole_group")),
            saturate=bool(values.pop("saturate")),
            ports=struct.unpack_from(f">{listed}H", frame, HEADER_BYTES),
            carrier=frame[carrier:offset],
            payload=frame[offset:end],
            **values,
        )


def signature_fields(config: SwitchConfig) -> tuple[str, ...]:
    """The signature in this switch. One without `mixed_precision` ignores `widen`."""
    return (*SIGNATURE, "widen") if config.mixed_precision else SIGNATURE


def read_fields(frame: bytes) -> dict[str, int]:
    """Every field of `FIELDS` in a frame of at least `HEADER_BYTES`, unchecked."""
    header = int.from_bytes(frame[:HEADER_BYTES], "big")
    return {name: header >> shift & mask for name, (shift, mask) in _PLACES.items()}


def payload_offset(beat_bytes: int, extra: int = 0) -> int:
    """The first beat boundary after the header and `extra` bytes of list and carrier."""
    return ceil_div(HEADER_BYTES + extra, beat_bytes) * beat_bytes


def encode_bitmap(members: Iterable[int], ports: int) -> bytes:
    """The payload of `Kind.MISSING`: port p is bit p % 8 of byte p // 8."""
    return sum(1 << index(port) for port in set(members)).to_bytes(ceil_div(index(ports), 8), "little")


def decode_bitmap(payload: bytes) -> tuple[int, ...]:
    """The ports that a `Kind.MISSING` payload names."""
    bits = int.from_bytes(payload, "little")
    return tuple(port for port in range(bits.bit_length()) if bits >> port & 1)
