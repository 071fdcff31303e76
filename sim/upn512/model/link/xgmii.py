"""Frames and words to and from the pins of a port, at any width."""

import zlib
from dataclasses import dataclass
from enum import Enum

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, MIN_FRAME_BYTES
from upn512.protocol.link import GAP_BYTES, POISON, SIGNAL_CYCLES, WORD_BYTES, Char, Word, WordType


class Verdict(Enum):
    """What a receiver makes of a frame. Each value is the event that counts it."""

    GOOD = "rx_frames"
    POISONED = "rx_poisoned"
    BAD_FCS = "rx_bad_fcs"
    RUNT = "rx_runt"
    GIANT = "rx_giant"
    BAD_PREAMBLE = "rx_bad_preamble"


@dataclass(frozen=True)
class WireFrame:
    """A frame as it was on the wire. `start` and `end` count bytes of line time."""

    preamble: Word | None
    data: bytes
    """Without the FCS."""
    verdict: Verdict
    start: int
    end: int


def with_fcs(data: bytes, *, poisoned: bool = False) -> bytes:
    """`data` followed by its FCS."""
    return data + (zlib.crc32(data) ^ (POISON if poisoned else 0)).to_bytes(FCS_BYTES, "little")


class Encoder:
    """A queue of characters, cut into beats. It keeps the gap and the lanes of starts and words."""

    def __init__(self, config: SwitchConfig) -> None:
        self._size = config.beat_bytes
        self._narrow = self._size == WORD_BYTES
        self._chars = bytearray()
        self._control = 0
        self._deficit = 0

    @property
    def free(self) -> bool:
        """Whether something added now would begin in the next beat."""
        return len(self._chars) < self._size

    def add_frame(self, preamble: bytes, octets: bytes, ending: int = Char.TERMINATE) -> None:
        """Queue a frame, `octets` including its FCS, and the gap after it."""
        self._idle(-len(self._chars) % (4 if self._narrow else self._size))
        self._add(preamble + octets, 1)
        gap = GAP_BYTES
        if self._narrow:
            odd = len(self._chars) % 4
            gap += (4 if self._deficit + odd > 3 else 0) - odd
            self._deficit = (self._deficit + odd) % 4
        else:
            gap += -(len(self._chars) + gap) % self._size
        self._add(bytes([ending]), 1)
        self._idle(gap - 1)

    def add_word(self, raw: bytes, *, credit: bool) -> None:
        """Queue a control word in a beat of its own."""
        self._idle(-len(self._chars) % self._size)
        after = WORD_BYTES if credit and not self._narrow else 0
        self._idle(self._size - WORD_BYTES - after)
        self._add(raw, 1)
        self._idle(after)

    def step(self) -> tuple[int, int]:
        """The next beat, as data and control bits."""
        size = self._size
        if self.free:
            self._idle(size - len(self._chars))
            self._deficit = 0
        beat = int.from_bytes(self._chars[:size], "little"), self._control & (1 << size) - 1
        del self._chars[:size]
        self._control >>= size
        return beat

    def _add(self, chars: bytes, control: int) -> None:
        self._control |= control << len(self._chars)
        self._chars += chars

    def _idle(self, count: int) -> None:
        self._add(bytes([Char.IDLE]) * count, (1 << count) - 1)


class Decoder:
    """Reads frames and words from beats.

    `violations` lists breaches of the sender's rules for lanes and gaps; it means something only on
    a wire without errors.
    """

    def __init__(self, config: SwitchConfig, first_cycle: int = 0) -> None:
        self._size = config.beat_bytes
        self._largest = config.max_frame_bytes
        self._idles = int.from_bytes(bytes([Char.IDLE]) * self._size, "little"), (1 << self._size) - 1
        self._position = first_cycle * self._size
        self._open: bytearray | None = None
        self._opened = 0
        self._last_end: int | None = None
        self._streak = 0
        self.signal_lost = False
        self.violations: list[str] = []

    def step(self, data: int, control: int) -> list[WireFrame | Word | None]:
        """What ended in this beat, in order. None stands for a damaged control word."""
        size, base = self._size, self._position
        self._position += size
        self._watch(bool(control & 1) and data & 0xFF in (Char.SEQUENCE, Char.ERROR))
        if self._open is None and (data, control) == self._idles:
            return []
        chars = data.to_bytes(size, "little")
        found: list[WireFrame | Word | None] = []
        lane = 0
        while lane < size:
            rest = control >> lane
            mark = lane + (rest & -rest).bit_length() - 1 if rest else size
            if self._open is not None:
                self._open += chars[lane:mark]
                if mark < size:
                    found.append(self._close(bytes(self._open), chars[mark], base + mark))
            if mark < size and chars[mark] == Char.START:
                self._start(base + mark)
            elif mark < size and chars[mark] == Char.WORD:
                found.append(self._word(chars[mark : mark + WORD_BYTES], control >> mark & 0xFF, base + mark))
            lane = mark + 1
        return found

    def _watch(self, faulty: bool) -> None:
        self._streak = self._streak + 1 if faulty != self.signal_lost else 0
        if self._streak == SIGNAL_CYCLES:
            self.signal_lost, self._streak = faulty, 0

    def _violate(self, position: int, what: str) -> None:
        self.violations.append(f"beat {position // self._size}, lane {position % self._size}: {what}")

    def _start(self, position: int) -> None:
        narrow = self._size == WORD_BYTES
        if position % (4 if narrow else self._size):
            self._violate(position, "a start in the wrong lane")
            return
        if self._last_end is not None and position - self._last_end < GAP_BYTES - 3 * narrow:
            self._violate(position, f"a gap of {position - self._last_end} bytes")
        self._open, self._opened = bytearray([Char.START]), position

    def _word(self, raw: bytes, control: int, position: int) -> Word | None:
        word = Word.decode(raw) if control == 1 else None
        if word is not None:
            from_end = WORD_BYTES * (2 if word.type >= WordType.CREDIT else 1)
            if (position + from_end) % self._size:
                self._violate(position, f"{word.type.name} in the wrong lane")
        return word

    def _close(self, chars: bytes, ending: int, position: int) -> WireFrame:
        self._open, self._last_end = None, position
        preamble, octets = Word.decode(chars[:WORD_BYTES]), chars[WORD_BYTES:]
        data = octets[:-FCS_BYTES]
        if preamble is None:
            verdict = Verdict.BAD_PREAMBLE
        elif len(octets) < MIN_FRAME_BYTES:
            verdict = Verdict.RUNT
        elif len(octets) > self._largest:
            verdict = Verdict.GIANT
        elif ending != Char.TERMINATE:
            verdict = Verdict.BAD_FCS
        else:
            difference = zlib.crc32(data) ^ int.from_bytes(octets[-FCS_BYTES:], "little")
            verdict = {0: Verdict.GOOD, POISON: Verdict.POISONED}.get(difference, Verdict.BAD_FCS)
        return WireFrame(preamble, data, verdict, self._opened, position)
