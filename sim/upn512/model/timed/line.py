"""The transmitter of a link end: frames, and between them control words."""

from collections.abc import Callable, Mapping

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, FRAME_OVERHEAD_BYTES
from upn512.protocol.link import WORD_BYTES, WordType, framed_bytes, packs_starts, pipeline_beats, wire_cycles

from . import latency
from .channel import Channel, ControlWord, Flight
from .clock import Clock, Timer

_COALESCED = (WordType.ACK, WordType.CREDIT)
_COUNTED = {
    word_type: f"llr_tx_{word_type.name.lower()}_ctl_os"
    for word_type in (WordType.ACK, WordType.NACK, WordType.INIT, WordType.INIT_ECHO)
}


class Line:
    """Asks `next_flight` for a frame whenever it is free, and hands what it sends to `carry`."""

    next_flight: Callable[[], Flight | None]
    has_frames: Callable[[], bool]
    carry: Callable[[Flight | ControlWord], None]

    def __init__(
        self,
        clock: Clock,
        config: SwitchConfig,
        settings: Mapping[str, int],
        count: Callable[[str], None],
        channel: Channel,
    ) -> None:
        self._clock, self._config, self._settings, self._count = clock, config, settings, count
        self._channel = channel
        self._free = 0.0
        self._words: dict[WordType, ControlWord] = {}
        self._next_batch = 0
        self._timer = Timer(clock, self._send)
        self._halted = self._faulted = False

    def post(self, word: ControlWord) -> None:
        """Send a word between frames. It replaces one of its type that still waits."""
        self._words[word.type] = word
        self.wake(self._clock.now + latency.ANSWER)

    def pause(self, cycles: int) -> None:
        """Start nothing for a while."""
        self._free = max(self._free, self._clock.now + cycles)

    def wake(self, cycle: int) -> None:
        """Look for something to send at `cycle`, or as soon after it as the line is free."""
        cycle = max(cycle, int(self._free))
        if not self._halted and (self._timer.deadline is None or cycle < self._timer.deadline):
            self._timer.set(cycle)

    def set_faulted(self, faulted: bool) -> None:
        """During a link fault, frames and words wait."""
        self._faulted = faulted
        self.wake(self._clock.now)

    def halt(self) -> None:
        """Send nothing more."""
        self._halted = True
        self._timer.set(None)

    def _send(self) -> None:
        now = self._clock.now
        if self._faulted:
            return None
        if now < int(self._free):
            return self.wake(now)
        self._free = max(self._free, now)
        due = now >= self._next_batch
        words_first = self._words and (due or any(word_type not in _COALESCED for word_type in self._words))
        flight = None if words_first else self.next_flight()
        if flight is None and not self._words:
            return None
        # The RTL sends a batch of words in each period, news or not. Here they only take their time.
        batch = self._settings["mode_local"] + self._settings["credit_enable"] if due else 0
        if due:
            period = max(1, self._settings["ctlos_target_spacing"] // self._config.beat_bytes)
            self._next_batch = now - now % period + period
        # On wider ports, words ride in the gap between frames.
        if self._config.beat_bytes == WORD_BYTES:
            self._free += max(batch, 0 if flight else len(self._words))
        if flight:
            self._send_frame(flight, batch)
        else:
            self._send_words()
        return self.wake(now) if self._words or self.has_frames() else None

    def _send_frame(self, flight: Flight, words: int) -> None:
        length, channel, config = len(flight.packet.frame), self._channel, self._config
        if packs_starts(config):
            framed = framed_bytes(length)
            cycles = (framed + FRAME_OVERHEAD_BYTES) / config.beat_bytes
            # On average a gap has room for one of the two words.
            widened = self._free + cycles + bool(words) * WORD_BYTES / config.beat_bytes
            self._free = max(widened, int(self._free) + pipeline_beats(config, framed))
        else:
            cycles = wire_cycles(config, length)
            self._free += cycles * channel.stretch
        channel.wire_bytes += WORD_BYTES + length + FCS_BYTES
        channel.busy_cycles += cycles
        channel.frames += 1
        self._count("tx_frames")
        self.carry(flight)

    def _send_words(self) -> None:
        words, self._words = self._words, {}
        for word in words.values():
            if word.type in _COUNTED:
                self._count(_COUNTED[word.type])
            self.carry(word)
