"""One direction of a link, watched without taking part in it."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from upn512.model.link import Decoder, Verdict, WireFrame
from upn512.model.link.llr import LlrReceiver
from upn512.protocol import SwitchConfig
from upn512.protocol.link import WordType
from upn512.verif.kit.pins import Pin


class Tapped(NamedTuple):
    """A frame without its FCS, and the cycles of its start and terminate."""

    data: bytes
    vc: int
    verdict: Verdict
    start_cycle: int
    end_cycle: int


class Tap:
    """Follows the LLR numbers as the far receiver does, so a frame that is replayed shows once."""

    def __init__(self, config: SwitchConfig, data: Pin, control: Pin) -> None:
        self._data, self._control, self._size = data, control, config.beat_bytes
        self._decoder, self._receiver = Decoder(config), LlrReceiver(Counter())
        self.violations = self._decoder.violations
        self.counters: Counter[str] = Counter()
        """Frames by the event that their verdict stands for, with replays."""
        self.cycle = 0

    def sample(self) -> Iterator[Tapped]:
        """The frames that end in this cycle. Of LLR frames, only those that the receiver accepts."""
        self.cycle += 1
        for found in self._decoder.step(self._data.read(), self._control.read()):
            if not isinstance(found, WireFrame):
                if found and found.type is WordType.INIT:
                    self._receiver.initialise(found.seq)
                continue
            self.counters[found.verdict.value] += 1
            if tag := found.preamble:
                intact = found.verdict in (Verdict.GOOD, Verdict.POISONED)
                if not tag.llr or self._receiver.accepts(tag.seq, intact=intact):
                    start, end = found.start // self._size, found.end // self._size
                    yield Tapped(found.data, tag.vc, found.verdict, start, end)
