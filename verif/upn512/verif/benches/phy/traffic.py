"""Columns for the PHY's bench: frames, control words, and every kind of block."""

from collections.abc import Sequence
from random import Random

from upn512.model.phy.blocks import IDLES, Column
from upn512.protocol.link import Char
from upn512.protocol.phy import BLOCK_TYPES, CONTROL_CODES, O_CODES, WORD_O_CODE

_CHARACTERS: dict[str, Sequence[int]] = {
    "C": list(CONTROL_CODES),
    "O": list(O_CODES),
    "S": [Char.START],
    "T": [Char.TERMINATE],
}


def frame(random: Random, length: int, *, lane: int = 0) -> list[Column]:
    """A frame of `length` bytes behind its preamble, which starts in `lane`. Its gap has 5 or more."""
    chars = bytes([Char.IDLE] * lane + [Char.START]) + random.randbytes(7 + length) + bytes([Char.TERMINATE])
    control = (2 << lane) - 1 | -1 << len(chars) - 1
    chars += IDLES.chars[:4] + IDLES.chars[: -(len(chars) + 4) % 8]
    return [Column(chars[low : low + 8], control >> low & 0xFF) for low in range(0, len(chars), 8)]


def control_word(random: Random) -> Column:
    """A control word with any contents."""
    chars = bytearray([Char.WORD, *random.randbytes(7)])
    chars[4] = chars[4] & 0xF0 | WORD_O_CODE
    return Column(bytes(chars), 1)


def any_column(random: Random) -> Column:
    """A column of any block type. One in four has a wrong character or control bit."""
    roles = random.choice([*BLOCK_TYPES.values(), "DDDDDDDD", "ODDDDDDD"])
    chars = bytearray(random.choice(_CHARACTERS.get(role, range(256))) for role in roles)
    control = sum(1 << lane for lane, role in enumerate(roles) if role != "D")
    match random.randrange(8):
        case 0:
            chars[random.randrange(8)] ^= 1 << random.randrange(8)
        case 1:
            control ^= 1 << random.randrange(8)
    return Column(bytes(chars), control)
