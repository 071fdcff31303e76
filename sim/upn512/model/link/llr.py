"""The sender and receiver of link layer retry, a frame or a word at a time."""

from collections import Counter, deque
from collections.abc import Mapping
from typing import NamedTuple

from upn512.protocol.link import (
    NO_REPLAY_LIMIT,
    REPEAT_CYCLES,
    SEQ_BITS,
    RxState,
    TxState,
    Word,
    WordType,
)

SEQS = 1 << SEQ_BITS


class Outgoing(NamedTuple):
    """A frame with its FCS, and the character that ends it."""

    octets: bytes
    vc: int
    ending: int


class LlrSender:
    """Go-back-N over `window`, the frames sent and not acknowledged. The first is numbered `base`."""

    def __init__(self, counters: Counter[str]) -> None:
        self.counters = counters
        self.state = TxState.OFF
        self.window: deque[Outgoing] = deque()
        self.base = 0
        self.cursor = 0
        self.init_due = False
        self.flushes = 0
        self.signal_timed_out = False
        self._replays = self._waited = self._age = self._signal_lost_cycles = 0

    @property
    def llr_active(self) -> bool:
        return self.state in (TxState.ADVANCE, TxState.REPLAY)

    def tick(self, settings: Mapping[str, int], cycle: int, *, signal_lost: bool, sending: bool) -> None:
        """One cycle of time. `sending` says that the newest frame is still on its way out."""
        self._signal_lost_cycles = self._signal_lost_cycles + 1 if signal_lost else 0
        self.signal_timed_out = 0 < settings["pcs_lost_timeout"] < self._signal_lost_cycles
        if not (settings["mode_remote"] and settings["port_enable"]):
            if self.llr_active:
                self._discard()
            self.state = TxState.OFF
        elif self.state is TxState.OFF:
            self.state, self.base, self.init_due = TxState.INIT, settings["init_seq"], True
        elif self.state is TxState.FLUSH:
            if settings["re_init_on_flush"] and not signal_lost:
                self.state, self.init_due = TxState.INIT, True
        elif self.signal_timed_out:
            self._flush("flush_signal_loss")
        elif self.state is TxState.INIT:
            self.init_due |= cycle % REPEAT_CYCLES == 0
        elif len(self.window) > sending:
            self._age += 1
            self._waited = 0 if signal_lost else self._waited + 1
            if 0 < settings["data_age_timeout"] < self._age:
                self._flush("flush_data_age")
            elif 0 < settings["replay_timer_max"] < self._waited:
                self.counters["replay_timeout"] += 1
                self._replay(settings)

    def receive_word(self, settings: Mapping[str, int], word: Word) -> None:
        if word.type is WordType.INIT_ECHO and self.state is TxState.INIT and word.seq == self.base:
            self.state = TxState.ADVANCE
        elif word.type is WordType.RESTART and self.llr_active:
            self._flush("flush_partner_reset")
        elif word.type in (WordType.ACK, WordType.NACK) and self.llr_active:
            freed = (word.seq + 1 - self.base) % SEQS
            if freed > len(self.window):
                self.counters["llr_rx_ack_nack_seq_error"] += 1
                return
            for _ in range(freed):
                self.window.popleft()
                self._replays = self._waited = self._age = 0
            self.base = (self.base + freed) % SEQS
            self.cursor = max(self.cursor - freed, 0)
            if word.type is WordType.NACK and self.window:
                self._replay(settings)

    def has_room(self, settings: Mapping[str, int]) -> bool:
        """Whether a new frame is within the limits of frames and bytes."""
        return not self.window or (
            len(self.window) < settings["outstanding_frames_max"]
            and sum(len(frame.octets) for frame in self.window) < settings["outstanding_bytes_max"]
        )

    def next_frame(self) -> tuple[Word, Outgoing] | None:
        """The next frame of the window to go out, with its preamble."""
        if self.cursor == len(self.window):
            if self.state is TxState.REPLAY:
                self.state = TxState.ADVANCE
            return None
        if self.cursor == 0:
            self._waited = 0
        frame = self.window[self.cursor]
        self.cursor += 1
        return Word(WordType.FRAME, seq=(self.base + self.cursor - 1) % SEQS, vc=frame.vc, llr=1), frame

    def _replay(self, settings: Mapping[str, int]) -> None:
        if NO_REPLAY_LIMIT != settings["replay_count_max"] <= self._replays:
            self._flush("flush_replay_limit")
            return
        self.state, self.cursor, self._waited = TxState.REPLAY, 0, 0
        self._replays += 1
        self.counters["llr_tx_replay"] += 1

    def _flush(self, cause: str) -> None:
        self.counters[cause] += 1
        self.state = TxState.FLUSH
        self._discard()

    def _discard(self) -> None:
        self.counters["llr_tx_discard"] += len(self.window)
        self.base = (self.base + len(self.window) + 1) % SEQS
        self.window.clear()
        self.cursor = self._replays = self._waited = self._age = 0
        self.flushes += 1


class LlrReceiver:
    """Accepts numbered frames in order."""

    def __init__(self, counters: Counter[str]) -> None:
        self.counters = counters
        self.state = RxState.OFF
        self.expected = 0
        self.due = False
        self._echo = self._changed = False

    def initialise(self, seq: int) -> None:
        self.state, self.expected, self._echo = RxState.SEND_ACKS, seq, True

    def accepts(self, seq: int, *, intact: bool) -> bool:
        if self.state is RxState.OFF:
            return False
        distance = (seq - self.expected) % SEQS
        if distance >= SEQS // 2:
            self.counters["llr_rx_duplicate_seq"] += 1
        elif distance:
            self.counters["llr_rx_missing_seq"] += 1
            if self.state is RxState.SEND_ACKS:
                self.state = RxState.SEND_NACK
        elif intact:
            self.state, self.expected, self._changed = RxState.SEND_ACKS, (seq + 1) % SEQS, True
            return True
        else:
            self.state = RxState.SEND_NACK
        return False

    def word(self, *, idle: bool) -> Word | None:
        """The word to send now; with `idle`, also one that could wait."""
        last_good = (self.expected - 1) % SEQS
        if self.state is RxState.OFF:
            due, self.due = self.due, False
            return Word(WordType.RESTART) if due else None
        if self._echo:
            self._echo = False
            return Word(WordType.INIT_ECHO, seq=self.expected)
        if self.state is RxState.SEND_NACK:
            self.state = RxState.NACK_SENT
            return Word(WordType.NACK, seq=last_good)
        if self.state is RxState.SEND_ACKS and (self.due or (idle and self._changed)):
            self.due = self._changed = False
            return Word(WordType.ACK, seq=last_good)
        return None
