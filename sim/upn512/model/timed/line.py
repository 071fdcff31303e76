"""The transmitter of a link end: frames, and between them control words."""

from collections.abc import Callable, Mapping

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, ceil_div
from upn512.protocol.link import WORD_BYTES, Kind, wire_cycles

from .channel import Channel, ControlWord, Flight
from .clock import Clock, Timer

_COALESCED = (Kind.ACK, Kind.CREDIT)
_COUNTED = {
    kind: f"llr_tx_{kind.name.lower()}_ctl_os" for kind in (Kind.ACK, Kind.NACK, Kind.INIT, Kind.INIT_ECHO)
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
        self._words: dict[Kind, ControlWord] = {}
        self._coalesce_until = 0
        self._timer = Timer(clock, self._send)
        self._halted = False

    def free_at(self) -> int:
        """The first cycle, from now on, in which the line is free."""
        return max(self._clock.now, int(self._free))

    def post(self, word: ControlWord) -> None:
        """Send a word between frames. It replaces one of its kind that still waits."""
        self._words[word.kind] = word
        self.wake(self._clock.now)

    def pause(self, cycles: int) -> None:
        """Leave the line idle for a while after the frame that is on it."""
        self._free = self.free_at() + cycles

    def wake(self, cycle: int) -> None:
        """Look for something to send at `cycle`, or as soon after it as the line is free."""
        cycle = max(cycle, int(self._free))
        if not self._halted and (self._timer.deadline is None or cycle < self._timer.deadline):
            self._timer.set(cycle)

    def halt(self) -> None:
        """Send nothing more."""
        self._halted = True
        self._timer.set(None)

    def _send(self) -> None:
        now = self._clock.now
        if now < int(self._free):
            return self.wake(now)
        self._free = max(self._free, now)
        urgent = any(kind not in _COALESCED for kind in self._words)
        words_first = self._words and (urgent or now >= self._coalesce_until)
        if not words_first and (flight := self.next_flight()):
            cycles = wire_cycles(self._config, len(flight.packet.frame))
            self._channel.wire_bytes += WORD_BYTES + len(flight.packet.frame) + FCS_BYTES
            self._channel.busy_cycles += cycles
            self._channel.frames += 1
            self._count("tx_frames")
            self.carry(flight)
        elif self._words:
            cycles = ceil_div(len(self._words) * WORD_BYTES, self._config.beat_bytes)
            self._coalesce_until = now + self._settings["ctlos_target_spacing"] // self._config.beat_bytes
            words, self._words = self._words, {}
            for word in words.values():
                if word.kind in _COUNTED:
                    self._count(_COUNTED[word.kind])
                self.carry(word)
        else:
            return None
        self._free += cycles
        return self.wake(now) if self._words or self.has_frames() else None
