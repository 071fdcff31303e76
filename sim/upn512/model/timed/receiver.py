"""The receiving half of a link end: sequence checks, acknowledgements and credits."""

from collections.abc import Callable, Mapping

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, VCS
from upn512.protocol.link import RxState, WordType

from .channel import ControlWord, Flight


class Receiver:
    """Decides which frames pass, and answers through `post`."""

    def __init__(
        self,
        config: SwitchConfig,
        settings: Mapping[str, int],
        count: Callable[[str], None],
        post: Callable[[ControlWord], None],
    ) -> None:
        self._config, self._settings, self._count, self._post = config, settings, count, post
        self.state = RxState.OFF
        self.held = [0] * VCS
        self._expected = 0
        self._previous: int | None = None
        self._received: list[int] | None = None
        """Credits that the partner has consumed, once it has said where it starts."""

    def settings_changed(self) -> None:
        """Follow the settings."""
        if not (self._settings["mode_local"] and self._settings["port_enable"]):
            self.state = RxState.OFF
        if not (self._settings["credit_enable"] and self._settings["port_enable"]):
            self._received = None

    def expects(self, flight: Flight) -> bool:
        """Whether the frame will pass if it is intact."""
        in_turn = self.state != RxState.OFF and flight.sequence == self._expected
        return bool(self._settings["port_enable"]) and (flight.sequence is None or in_turn)

    def accept(self, flight: Flight, damaged: bool) -> bool:
        """Take a frame whose end has arrived, and say if it is good. If so it holds credits until `free`."""
        packet = flight.packet
        if not self._settings["port_enable"]:
            return False
        giant = len(packet.frame) + FCS_BYTES > self._config.max_frame_bytes
        if giant or damaged or packet.poisoned:
            self._count("rx_giant" if giant else "rx_bad_fcs" if damaged else "rx_poisoned")
        if flight.sequence is not None and not self._in_sequence(flight.sequence, damaged, packet.poisoned):
            return False
        cells = self._config.cells(len(packet.frame))
        if self._received is not None:
            self._received[packet.vc] += cells
        if giant or damaged or packet.poisoned:
            self.advertise()
            return False
        self.held[packet.vc] += cells
        self._count("rx_frames")
        return True

    def free(self, vc: int, cells: int) -> None:
        """Give back the credits of frames that have been read out."""
        self.held[vc] -= cells
        self.advertise()

    def receive_word(self, word: ControlWord) -> None:
        """Act on a word from the partner's sender."""
        if word.type == WordType.INIT and self._settings["mode_local"]:
            self.state, self._expected, self._previous = RxState.SEND_ACKS, word.sequence, None
            self._post(ControlWord(WordType.INIT_ECHO, word.sequence))
        elif word.type in (WordType.CC_INIT, WordType.CC_UPDATE) and self._settings["credit_enable"]:
            self._received = list(word.credits)
            self.advertise(WordType.CREDIT_ECHO if word.type == WordType.CC_INIT else WordType.CREDIT)

    def advertise(self, word_type: WordType = WordType.CREDIT) -> None:
        """Tell the partner how far its count of consumed credits may go."""
        if self._received is not None:
            pairs = zip(self._received, self.held, strict=True)
            self._post(ControlWord(word_type, credits=tuple(r - h + self._config.credits for r, h in pairs)))

    def repeat(self) -> None:
        """Send the words that the RTL repeats all the time, and the model only if one may be lost."""
        if self.state == RxState.SEND_ACKS:
            self._post(ControlWord(WordType.ACK, self._expected - 1))
        elif self.state == RxState.OFF and self._settings["mode_local"] and self._settings["port_enable"]:
            self._post(ControlWord(WordType.RESTART))
        self.advertise()

    def _in_sequence(self, sequence: int, damaged: bool, poisoned: bool) -> bool:
        health = "bad" if damaged else "poisoned" if poisoned else "good"
        self._count("llr_rx_ok" if health == "good" else f"llr_rx_{health}")
        if self.state == RxState.OFF:
            self.repeat()
            return False
        if self._previous is not None and sequence <= self._previous:
            self._count("llr_rx_replay")
        self._previous = sequence
        if sequence < self._expected:
            self._count("llr_rx_duplicate_seq")
            return False
        in_turn = sequence == self._expected
        self._count(f"llr_rx_expected_seq_{health}" if in_turn else "llr_rx_missing_seq")
        if in_turn and not damaged:
            self.state, self._expected = RxState.SEND_ACKS, sequence + 1
            self._post(ControlWord(WordType.ACK, sequence))
            return True
        if in_turn or self.state == RxState.SEND_ACKS:
            self.state = RxState.NACK_SENT
            self._post(ControlWord(WordType.NACK, self._expected - 1))
        return False
