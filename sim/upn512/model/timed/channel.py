"""One direction of a link: its delay, and the chance that what crosses it is damaged."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from upn512.protocol.link import WORD_BYTES, WordType

_WORD_BITS = 9 * WORD_BYTES
_CERTAIN = 1000.0
"""A hazard in one cycle that nothing survives."""


@dataclass(slots=True, eq=False)
class Packet:
    """A frame without FCS. One that cuts through may be found bad, and so poisoned, after it has left."""

    frame: bytes
    vc: int
    poisoned: bool = False


class Flight(NamedTuple):
    """One transmission of a frame."""

    packet: Packet
    sequence: int | None
    start: int
    beats: int
    replay: bool


class ControlWord(NamedTuple):
    """Sequence numbers and credit counts do not wrap here."""

    type: WordType
    sequence: int = 0
    credits: tuple[int, ...] = ()


class Channel:
    """Errors strike at the receiver's end, so a fault also hits what is already on its way."""

    def __init__(
        self, delay: int, bits: int, codeword_beats: int, codeword_loss: float, rng: random.Random
    ) -> None:
        self.delay = delay
        self.stretch = 1.0
        """The cycles that a beat takes on the line."""
        self.dark = False
        self.wire_bytes = 0
        self.busy_cycles = 0.0
        self.frames = 0
        self.observer: Callable[[Flight | ControlWord, int, bool], None] | None = None
        """Told what was sent, the cycle in which it was sent, and whether it was damaged."""
        self._bits = bits
        self._codeword_beats = codeword_beats
        self._codeword_hazard = -math.log1p(-codeword_loss) if codeword_loss < 1 else _CERTAIN
        self._rng = rng
        self._hazards = [(0, 0.0)]
        """From which cycle on each hazard per cycle holds."""

    def change(self, now: int, dark: bool, ber: float) -> None:
        """Set the signal and the bit error rate from now on."""
        self.dark = dark
        self._hazards.append((now, _CERTAIN if dark else -self._bits * math.log1p(-ber)))

    def phy_status(self, now: int) -> dict[str, int]:
        """The registers of the receiving PHY, if there is one."""
        return {}

    def restart(self, now: int) -> None:
        """The receiving end is reset."""

    def damages(self, start: int, end: int, *, word: bool = False, onward: bool = False) -> bool:
        """Draw whether the beats that arrive from `start` until `end`, or one `word` of each, are damaged.

        With `onward` the beat before them is known to be whole, and so is its codeword.
        """
        share = _WORD_BITS / self._bits if word else 1.0
        hazard = self._codeword_hazard * ((end - start) / self._codeword_beats if onward else 1)
        for since, rate in reversed(self._hazards):
            hazard += (rate if rate == _CERTAIN else rate * share) * max(0, end - max(since, start))
            if since <= start:
                break
            end = min(end, since)
        return hazard > 0 and self._rng.random() >= math.exp(-hazard)
