"""64b/66b coding and the scrambler (rules Y1 to Y4)."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from upn512.protocol.link import Char
from upn512.protocol.phy import (
    CONTROL_CODES,
    CONTROL_SYNC,
    DATA_SYNC,
    ERROR_BLOCK,
    O_CODES,
    ORDERED_SET_TYPE,
    PAYLOAD_BITS,
    SCRAMBLER_TAPS,
    WORD_O_CODE,
    PhyMode,
)

PAYLOAD_MASK = (1 << PAYLOAD_BITS) - 1
_CHARACTERS = {code: character for character, code in CONTROL_CODES.items()}
_O_CHARACTERS = {code: character for character, code in O_CODES.items()}
_ROLES: dict[int, str] = {
    **dict.fromkeys(CONTROL_CODES, "C"),
    **dict.fromkeys(O_CODES, "O"),
    Char.START: "S",
    Char.TERMINATE: "T",
}


class Column(NamedTuple):
    """Eight characters, and the control bit of each."""

    chars: bytes
    control: int


IDLES = Column(bytes([Char.IDLE] * 8), 0xFF)
ERRORS = Column(bytes([Char.ERROR] * 8), 0xFF)


def encode(column: Column, mode: PhyMode) -> int:
    """The block for a column."""
    chars, control = column
    roles = "".join(_ROLES.get(char, "?") if control >> n & 1 else "D" for n, char in enumerate(chars))
    if roles == "DDDDDDDD":
        return DATA_SYNC | int.from_bytes(chars, "little") << 2
    if roles == "ODDDDDDD" and chars[0] == Char.WORD and chars[4] & 15 == WORD_O_CODE:
        return CONTROL_SYNC | int.from_bytes(bytes([ORDERED_SET_TYPE]) + chars[1:], "little") << 2
    if mode.lanes > 1 and chars[0] == Char.SEQUENCE and roles in ("ODDDODDD", "ODDDDDDD"):
        roles, chars = "ODDDCCCC", chars[:4] + IDLES.chars[4:]
    payload = next((block_type for block_type, lanes in mode.block_types.items() if lanes == roles), None)
    if payload is None:
        return ERROR_BLOCK
    for lane, (role, char) in enumerate(zip(roles, chars, strict=True)):
        if role == "D":
            payload |= char << 8 * (lane + ("T" in roles))
        elif role == "C":
            payload |= CONTROL_CODES[char] << 8 + 7 * lane
        elif role == "O":
            payload |= O_CODES[char] << 32 + lane
    return CONTROL_SYNC | payload << 2


def decode(block: int, mode: PhyMode) -> Column | None:
    """The column of a block, or None if its sync, its type or a code is bad."""
    sync, payload = block & 3, block >> 2
    octets = payload.to_bytes(8, "little")
    if sync == DATA_SYNC:
        return Column(octets, 0)
    if sync != CONTROL_SYNC or octets[0] not in mode.block_types:
        return None
    if octets[0] == ORDERED_SET_TYPE and octets[4] & 15 == WORD_O_CODE:
        return Column(bytes([Char.WORD]) + octets[1:], 1)
    roles, chars = mode.block_types[octets[0]], bytearray()
    for lane, role in enumerate(roles):
        char: int | None = Char.START if role == "S" else Char.TERMINATE
        if role == "D":
            char = octets[lane + ("T" in roles)]
        elif role == "C":
            char = _CHARACTERS.get(payload >> 8 + 7 * lane & 0x7F)
        elif role == "O":
            char = _O_CHARACTERS.get(payload >> 32 + lane & 15)
        if char is None:
            return None
        chars.append(char)
    return Column(bytes(chars), sum(1 << lane for lane, role in enumerate(roles) if role != "D"))


def kind(column: Column | None) -> str:
    """Data, Start, Terminate, other Control, or Error."""
    if column is None or not column.control:
        return "E" if column is None else "D"
    controls = {char for lane, char in enumerate(column.chars) if column.control >> lane & 1}
    return "S" if Char.START in controls else "T" if Char.TERMINATE in controls else "C"


def decode_in_order(blocks: Iterable[int], mode: PhyMode) -> Iterator[Column]:
    """The columns of all blocks but the last, with errors for those that are bad or out of order."""
    allowed = {"C": "CS", "T": "CS", "S": "DT", "D": "DT", "E": "CSDT"}
    before = "C"
    for column, following in pairwise(decode(block, mode) for block in blocks):
        fits = kind(column) in allowed[before] and (kind(column) != "T" or kind(following) in "CS")
        before = kind(column) if fits else "E"
        yield column if column and fits else ERRORS


class Scrambler:
    """Either end of the line. `last` is the latest scrambled payload."""

    def __init__(self, last: int = PAYLOAD_MASK) -> None:
        self.last = last

    def key(self, scrambled: int) -> int:
        """What is XORed into the payload that follows `last`, and comes out as `scrambled`."""
        line = self.last | scrambled << PAYLOAD_BITS
        near, far = (line >> PAYLOAD_BITS - tap for tap in SCRAMBLER_TAPS)
        return (near ^ far) & PAYLOAD_MASK

    def scramble(self, block: int) -> int:
        """The next block, as it is sent."""
        payload = block >> 2
        # The first 39 bits depend on `last` alone, and the rest on those.
        self.last = payload ^ self.key(payload ^ self.key(0))
        return block & 3 | self.last << 2

    def descramble(self, block: int) -> int:
        """The next block, as it was before scrambling."""
        plain, self.last = block ^ self.key(block >> 2) << 2, block >> 2
        return plain
