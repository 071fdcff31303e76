"""Frames and words to and from the pins of a port, at any width."""

import zlib
from dataclasses import dataclass
from enum import Enum

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, MIN_FRAME_BYTES
from upn512.protocol.link import (
    GAP_BYTES,
    POISON,
    WORD_BYTES,
    Char,
    Word,
    WordType,
    packs_starts,
    pipeline_beats,
    rx_slack_beats,
)

from .signal import SignalMonitor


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
    """A queue of characters, cut into beats. It keeps the gap and the lanes of starts and words.

    With `packed`, a wide port begins frames and words on any 8-byte boundary, as 40G and faster MACs do,
    and may overrun a receiver. A port with `packed_starts` does so without `packed`, and keeps to rule L34.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self._config = config
        self._size = config.beat_bytes
        self._narrow = self._size == WORD_BYTES
        self._chars = bytearray()
        self._control = 0
        self._deficit = 0
        self._next_start = 0
        self.packed = False

    @property
    def fills_gaps(self) -> bool:
        """Whether rule L34 holds, so that words go in the gap and a frame may follow them in their beat."""
        return packs_starts(self._config) and not self.packed

    @property
    def free(self) -> bool:
        """Whether something added now would begin in the next beat."""
        return len(self._chars) < self._size

    @property
    def empty(self) -> bool:
        """Whether all that was added has been sent."""
        return not self._chars

    def add_frame(self, preamble: bytes, octets: bytes, ending: int = Char.TERMINATE) -> None:
        """Queue a frame, `octets` including its FCS, and the gap after it."""
        step = 4 if self._narrow else WORD_BYTES if self.packed or self.fills_gaps else self._size
        self._idle(max(self._next_start - len(self._chars), -len(self._chars) % step))
        receiver_free = (
            len(self._chars) // self._size + pipeline_beats(self._config, len(octets))
        ) * self._size
        self._add(preamble + octets, 1)
        gap = GAP_BYTES
        if step < self._size:
            excess = (len(self._chars) + gap) % step
            gap += (step if self._deficit + excess >= step else 0) - excess
            self._deficit = (self._deficit + excess) % step
        else:
            gap += -(len(self._chars) + gap) % self._size
        if self.fills_gaps:
            if receiver_free > len(self._chars) + gap:
                gap, self._deficit = receiver_free - len(self._chars), 0
            self._next_start = len(self._chars) + gap
            gap = WORD_BYTES - len(self._chars) % WORD_BYTES
        self._add(bytes([ending]), 1)
        self._idle(gap - 1)

    def add_word(self, raw: bytes, *, credit: bool) -> None:
        """Queue a control word: at once if the port packs, and otherwise in a beat of its own."""
        if self.packed or self.fills_gaps:
            self._add(raw, 1)
            return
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
            self._deficit *= self._next_start >= size
        self._next_start = max(self._next_start - size, 0)
        beat = int.from_bytes(self._chars[:size], "little"), self._control & (1 << size) - 1
        del self._chars[:size]
        self._control >>= size
        return beat

    def _add(self, chars: bytes, control: int) -> None:
        self._control |= control << len(self._chars)
        self._chars += chars

    def _idle(self, count: int) -> None:
        self._add(bytes([Char.IDLE]) * count, (1 << count) - 1)


def _last_words(found: list[WireFrame | Word | None]) -> list[WireFrame | Word | None]:
    """Of the words in one beat, keep the last LLR word and the last credit word."""
    words = {index: item for index, item in enumerate(found) if isinstance(item, Word)}
    kept = {word.type >= WordType.CREDIT: index for index, word in words.items()}.values()
    return [None if index in words and index not in kept else item for index, item in enumerate(found)]


class Decoder:
    """Reads frames and words from beats.

    `violations` lists misplaced starts and words, and gaps that no sender may leave; it means something
    only on a wire without errors. With `pipelined`, frames and words that come too fast for the RTL's
    receiver are dropped, as rules L10 and L33 say.
    """

    def __init__(self, config: SwitchConfig, first_cycle: int = 0, *, pipelined: bool = False) -> None:
        self._config = config
        self._size = config.beat_bytes
        self._step = 4 if self._size == WORD_BYTES else WORD_BYTES
        self._largest = config.max_frame_bytes
        self._idles = int.from_bytes(bytes([Char.IDLE]) * self._size, "little"), (1 << self._size) - 1
        self._position = first_cycle * self._size
        self._open: bytearray | None = None
        self._opened = 0
        self._last_end: int | None = None
        self._pipelined = pipelined and self._size > WORD_BYTES
        self._slack = rx_slack_beats(config)
        self._pipeline_free = 0
        self.signal = SignalMonitor(config)
        self.violations: list[str] = []

    def step(self, data: int, control: int) -> list[WireFrame | Word | None]:
        """What ended in this beat, in order. None stands for a control word that is dropped."""
        size, base = self._size, self._position
        self._position += size
        chars = data.to_bytes(size, "little")
        self.signal.step(chars, control)
        if self._open is None and (data, control) == self._idles:
            return []
        found: list[WireFrame | Word | None] = []
        lane = 0
        while lane < size:
            rest = control >> lane
            mark = lane + (rest & -rest).bit_length() - 1 if rest else size
            if self._open is not None:
                self._open += chars[lane:mark]
                if self._open[0] == Char.WORD and (mark < size or len(self._open) >= WORD_BYTES):
                    raw = bytes(self._open[:WORD_BYTES])
                    found.append(Word.decode(raw, ordered_sets=self._config.ordered_sets))
                    self._open = None
                elif mark < size:
                    found.append(self._close(bytes(self._open), chars[mark], base + mark))
            if mark < size and chars[mark] in (Char.START, Char.WORD):
                found += self._begin(chars[mark], base + mark)
            lane = mark + 1
        return _last_words(found) if self._pipelined else found

    def _violate(self, position: int, what: str) -> None:
        self.violations.append(f"beat {position // self._size}, lane {position % self._size}: {what}")

    def _begin(self, lead: int, position: int) -> list[WireFrame | None]:
        """Open a frame or word. Return it as dropped if it is in the wrong lane."""
        is_frame = lead == Char.START
        if position % self._step:
            self._violate(position, f"a {'start' if is_frame else 'control word'} in the wrong lane")
            return [WireFrame(None, b"", Verdict.BAD_PREAMBLE, position, position) if is_frame else None]
        if is_frame and self._last_end is not None and position - self._last_end <= GAP_BYTES - self._step:
            self._violate(position, f"a gap of {position - self._last_end} bytes")
        self._open, self._opened = bytearray([lead]), position
        return []

    def _overruns(self, length: int) -> bool:
        """Give the frame that has just ended its turn in the pipeline, unless it waits too long for it."""
        arrival = self._opened // self._size
        turn = max(arrival, self._pipeline_free)
        if turn - arrival > self._slack:
            return True
        self._pipeline_free = turn + pipeline_beats(self._config, length)
        return False

    def _close(self, chars: bytes, ending: int, position: int) -> WireFrame:
        self._open, self._last_end = None, position
        preamble, octets = Word.decode(chars[:WORD_BYTES]), chars[WORD_BYTES:]
        data = octets[:-FCS_BYTES]
        if self._pipelined and self._overruns(len(octets)):
            preamble = None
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
