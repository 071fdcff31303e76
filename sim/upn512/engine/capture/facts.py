"""What both files say about a frame."""

from contextlib import suppress
from enum import IntEnum

from upn512.engine.tap import FrameSeen
from upn512.protocol import DType, InputError, Op
from upn512.protocol.shim import FIELDS, HEADER_BYTES, SHIM_ETHERTYPE, Kind, read_fields
from upn512.protocol.transport import Opcode, Segment

LINK_NUMBERS = {
    "cycle": "The cycle in which the frame began",
    "plane": "The switch",
    "port": "The link",
    "vc": "Virtual channel",
    "sequence": "Link retry's number for the frame",
}
LINK_MARKS = {
    "replay": "Link retry sent the frame again",
    "damaged": "Errors or a lost signal hit the frame on its way",
    "poisoned": "The sender knew that the frame was bad",
}
ENUMS: dict[str, type[IntEnum]] = {"kind": Kind, "op": Op, "dtype": DType, "opcode": Opcode}
"""The header fields whose values have names."""


def link_facts(seen: FrameSeen) -> dict[str, int | str]:
    """The frame's place on a link, and those of `LINK_MARKS` that it has."""
    numbers = {name: value for name in LINK_NUMBERS if (value := getattr(seen, name)) is not None}
    marks = {name: True for name in LINK_MARKS if getattr(seen, name)}
    return numbers | {"direction": str(seen.direction.name).lower()} | marks


def shim_of(frame: bytes) -> dict[str, int] | None:
    """The fields of a frame with a computational header."""
    if len(frame) >= HEADER_BYTES and FIELDS["ethertype"].read(frame) == SHIM_ETHERTYPE:
        return read_fields(frame)
    return None


def segment_of(frame: bytes) -> Segment | None:
    """The transport segment in a frame, if it holds a whole one."""
    with suppress(InputError):
        return Segment.decode(frame)
    return None


def value_name(field: str, value: int) -> str:
    """The name of a value of one of `ENUMS`, or its number if it has none."""
    try:
        return ENUMS[field](value).name
    except ValueError:
        return f"{field} {value}"
