"""Loads, stores and atomics as they travel: packed into COMMANDS, and answered by RESPONSES."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from .config import FCS_BYTES, SwitchConfig
from .link import pack_fields, unpack_fields
from .transport import TAGGED_BYTES, TRANSPORT_BYTES, Status

WORD = 8
HEADER_WORDS = 6
PAD_BYTES = HEADER_WORDS * WORD - TAGGED_BYTES - TRANSPORT_BYTES
"""Zeros before the first word, which put it on a word boundary of the frame."""
FRAME_WORDS = 512
MOST_WORDS = 33
"""The words that 256 bytes can touch."""
ALL_BYTES = 0xFF
ATOMIC_ENABLES = (0x0F, 0xF0, ALL_BYTES)

COMMAND_FIELDS = {"word": 39, "words": 6, "kind": 3, "first": 8, "last": 8}
"""A command's first word, from bit 0: the address over 8, the words that it touches, what it does, and the
byte enables of the first and the last of those words."""
ADDRESS_BITS = COMMAND_FIELDS["word"] + 3


class CommandKind(IntEnum):
    """What a command does. Those from `ADD` on are atomics, which answer with the word as it was."""

    STORE = 0
    LOAD = 1
    ADD = 2
    SWAP = 3
    COMPARE_SWAP = 4


class Command(NamedTuple):
    """The fields of `COMMAND_FIELDS`, and the whole words that follow: a store's, or an atomic's operands."""

    kind: int
    word: int
    words: int
    first: int
    last: int
    data: bytes = b""

    @property
    def data_words(self) -> int:
        """The words that follow a command of this kind."""
        operands: dict[int, int] = {CommandKind.STORE: self.words, CommandKind.LOAD: 0}
        return operands.get(self.kind, 2 if self.kind == CommandKind.COMPARE_SWAP else 1)

    @property
    def result_words(self) -> int:
        """The words that follow its status in the response, also if it is refused."""
        results: dict[int, int] = {CommandKind.STORE: 0, CommandKind.LOAD: self.words}
        return results.get(self.kind, 1)

    @property
    def enables(self) -> list[int]:
        """For each word, a bit for each byte that takes part."""
        masks = [self.first, *[ALL_BYTES] * (self.words - 1)]
        return [*masks[:-1], masks[-1] & self.last]

    @property
    def size(self) -> int:
        """The bytes from the first word's start to the last one that `last` enables."""
        return (self.words - 1) * WORD + self.last.bit_length()

    @property
    def well_formed(self) -> bool:
        """Whether a target executes it."""
        whole = 0 < self.words <= MOST_WORDS and len(self.data) == WORD * self.data_words
        if self.kind in (CommandKind.STORE, CommandKind.LOAD):
            return whole
        aligned = self.words == 1 and self.first == self.last and self.first in ATOMIC_ENABLES
        return whole and aligned and self.kind <= CommandKind.COMPARE_SWAP

    def encode(self) -> bytes:
        """Its words."""
        fields = {name: getattr(self, name) for name in COMMAND_FIELDS}
        return pack_fields(COMMAND_FIELDS, fields).to_bytes(WORD, "little") + self.data


class Response(NamedTuple):
    """A word with the status in its low bits, and the command's `result_words`."""

    status: int
    data: bytes = b""

    def encode(self) -> bytes:
        """Its words."""
        return self.status.to_bytes(WORD, "little") + self.data


def payload_words(config: SwitchConfig) -> int:
    """The most words in a COMMANDS, and in the RESPONSES that answers it."""
    return min(FRAME_WORDS, (config.max_frame_bytes - FCS_BYTES) // WORD) - HEADER_WORDS


def encode_payload(items: Iterable[Command | Response]) -> bytes:
    """The payload of a COMMANDS or a RESPONSES."""
    return bytes(PAD_BYTES) + b"".join(item.encode() for item in items)


def decode_commands(payload: bytes) -> Iterator[Command]:
    """The commands of a payload. One that is cut short is not `well_formed`."""
    at = PAD_BYTES
    while at + WORD <= len(payload):
        fields = unpack_fields(COMMAND_FIELDS, int.from_bytes(payload[at : at + WORD], "little"))
        command = Command(**fields, data=b"")
        start, at = at + WORD, at + WORD * (1 + command.data_words)
        yield command._replace(data=payload[start:at])


def decode_responses(payload: bytes, commands: Iterable[Command]) -> Iterator[Response]:
    """The response to each of `commands`."""
    at = PAD_BYTES
    for command in commands:
        start, at = at, at + WORD * (1 + command.result_words)
        status = payload[start] if at <= len(payload) else Status.MALFORMED
        yield Response(status, payload[start + WORD : at])


def byte_enables(address: int, enabled: Iterable[object]) -> list[int]:
    """The enables of each word that an access from `address` touches, given each of its bytes'."""
    bits = [False] * (address % WORD) + [bool(each) for each in enabled]
    return [
        sum(bit << lane for lane, bit in enumerate(bits[start : start + WORD]))
        for start in range(0, len(bits), WORD)
    ]


def split_access(kind: int, word: int, enables: list[int], data: bytes, most: int) -> Iterator[Command]:
    """A load or a store as commands of at most `most` words. Only their outer words can lack bytes."""
    start = 0
    for index, mask in enumerate(enables):
        if index + 1 in (len(enables), start + most) or (index > start and mask != ALL_BYTES):
            part = data[WORD * start : WORD * (index + 1)]
            yield Command(kind, word + start, index + 1 - start, enables[start], mask, part)
            start = index + 1
