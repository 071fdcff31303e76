"""Bytes copied from a link, as the events of a tap."""

import zlib

from upn512.engine.faults import Direction
from upn512.engine.tap import ControlSeen, FrameSeen
from upn512.protocol.config import FCS_BYTES
from upn512.protocol.link import CREDIT_BITS, SEQ_BITS, WORD_BYTES, Word, WordType

_SEQUENCES = 1 << SEQ_BITS


class TapDecoder:
    """Follows one direction of one link."""

    def __init__(self, plane: int, port: int, direction: Direction, *, ordered_sets: bool) -> None:
        self._ordered_sets = ordered_sets
        self._place = plane, port, direction
        self._newest: int | None = None

    def decode(self, start: int, end: int, damaged: bool, raw: bytes) -> FrameSeen | ControlSeen | None:
        """The frame or control word that begins with its leading character, unless a reset cut it short."""
        word = Word.decode(raw[:WORD_BYTES], ordered_sets=self._ordered_sets)
        if word is None:
            return None
        if word.type not in (WordType.PLAIN, WordType.FRAME):
            if word.type is WordType.INIT:
                self._newest = None
            return ControlSeen(
                start, *self._place, word.type.name, word.seq | word.vc0 | word.vc1 << CREDIT_BITS
            )
        frame, fcs = raw[WORD_BYTES:-FCS_BYTES], int.from_bytes(raw[-FCS_BYTES:], "little")
        sequence, replay = None, False
        if word.llr:
            sequence = word.seq
            replay = self._newest is not None and (self._newest - sequence) % _SEQUENCES < _SEQUENCES // 2
            self._newest = self._newest if replay else sequence
        poisoned = fcs != zlib.crc32(frame)
        return FrameSeen(start, end, *self._place, word.vc, sequence, frame, poisoned, damaged, replay)
