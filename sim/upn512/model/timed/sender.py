"""The sending half of a link end: the replay buffer, go-back-N, credits and the line."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from upn512.protocol import SwitchConfig
from upn512.protocol.config import LOOKAHEAD_BEATS, VCS, ceil_div
from upn512.protocol.link import (
    NO_REPLAY_LIMIT,
    QUIET_CYCLES,
    REPEAT_CYCLES,
    REPORT_CYCLES,
    FrameAction,
    TxState,
    WordType,
)

from . import latency
from .channel import ControlWord, Flight, Packet
from .clock import Clock, Timer
from .line import Line

_LLR_ACTIVE = (TxState.ADVANCE, TxState.REPLAY)


@dataclass(slots=True)
class _Entry:
    packet: Packet
    beats: int
    ready: int


class Sender:
    """Takes frames while `room` says so. `room_changed(vc)` is called when that changes.

    A `paced` user can wait in mid-frame, so it is shown room without space for a largest frame.
    """

    def __init__(
        self,
        clock: Clock,
        config: SwitchConfig,
        settings: Mapping[str, int],
        count: Callable[[str], None],
        line: Line,
        room_changed: Callable[[int], None],
        paced: bool,
    ) -> None:
        self._clock, self._config, self._settings, self._count = clock, config, settings, count
        self._line, self._room_changed = line, room_changed
        self.state = TxState.OFF
        self.room = [True] * VCS
        self.synced = False
        self.consumed, self.limit = [0] * VCS, [0] * VCS
        self.buffer: deque[_Entry] = deque()
        self._capacity = config.replay_bytes // config.beat_bytes
        self._space = self._capacity - (0 if paced else config.max_frame_beats + LOOKAHEAD_BEATS)
        self._reserve = config.reserve_cells
        self._oldest = 0
        """The number of the buffer's first frame."""
        self._sent = self._cursor = 0
        """Frames of the buffer that have been sent at all, and in this pass."""
        self._held_beats = self._unsent_beats = self._replays = 0
        self._short, self._stalled = [False] * VCS, [False] * VCS
        self._signal_lost = self._signal_expired = self._may_have_leaked = self._owes_report = False
        self._next_report = 0
        self._replay_timer = Timer(clock, self._replay_timed_out)
        self._age_timer = Timer(clock, partial(self._flush, "flush_data_age"))
        self._signal_timer = Timer(clock, self._signal_timed_out)
        self._repeat_timer = Timer(clock, self._shake_hands)
        self._stall_timers = [Timer(clock, partial(self._stall, vc)) for vc in range(VCS)]

    def settings_changed(self) -> None:
        """Follow the settings."""
        if not (self._settings["mode_remote"] and self._settings["port_enable"]):
            if self.state != TxState.OFF or not self._settings["port_enable"]:
                self._empty_buffer()
            self.state = TxState.OFF
        elif self.state == TxState.OFF:
            self._oldest, self.state = self._settings["init_seq"], TxState.INIT
        if not (self._settings["credit_enable"] and self._settings["port_enable"]):
            self.synced = False
        self._shake_hands()

    def signal_changed(self, lost: bool) -> None:
        """While the signal is lost nothing is replayed, and if it stays lost the buffer is flushed."""
        self._signal_lost, timeout = lost, self._settings["pcs_lost_timeout"]
        self._signal_expired = False
        self._signal_timer.set(self._clock.now + timeout if lost and timeout else None)
        self._restart_replay_timer(self._clock.now)
        self._shake_hands()

    def report(self) -> None:
        """Say how many credits have been consumed, once no frame is left that the report could overtake."""
        self._owes_report = self.synced and bool(self.buffer)
        if self.synced and not self.buffer:
            self._next_report = self._clock.now + REPORT_CYCLES
            self._line.post(ControlWord(WordType.CC_UPDATE, credits=tuple(self.consumed)))

    def put(self, packet: Packet, ready: int) -> None:
        """Take a frame that may start to leave at cycle `ready`."""
        if self._stalled[packet.vc] or self._action() == FrameAction.DISCARD:
            return self._count("llr_tx_discard")
        beats = ceil_div(len(packet.frame), self._config.beat_bytes)
        self.buffer.append(_Entry(packet, beats, ready))
        self._held_beats += beats
        self._unsent_beats += beats
        if self.synced:
            self.consumed[packet.vc] += self._config.cells(len(packet.frame))
        self._update_room()
        return self._line.wake(ready)

    def next_flight(self) -> Flight | None:
        """The frame to put on the free line now, if there is one."""
        now, settings = self._clock.now, self._settings
        if self._cursor == len(self.buffer) or self._action() == FrameAction.BLOCK:
            return None
        entry, replay = self.buffer[self._cursor], self._cursor < self._sent
        if self._held_beats > self._capacity and entry is self.buffer[-1]:
            return None
        if entry.ready > now:
            self._line.wake(entry.ready)
            return None
        if self.state not in _LLR_ACTIVE:
            if self.synced and any(self._short) and now >= self._next_report:
                self._pause_and_report()
                return None
            self._may_have_leaked = self.synced
            self.buffer.popleft()
            self._unsent_beats -= entry.beats
            self._clock.at(now + entry.beats, self._free, entry.beats)
            self._clock.at(now + entry.beats + QUIET_CYCLES, self.report)
            if not (settings["mode_remote"] or settings["credit_enable"]):
                entry.packet = replace(entry.packet, vc=0)  # Ethernet's own preamble has no VC
            return Flight(entry.packet, None, now, entry.beats, False)
        if not replay:
            outstanding = (self._held_beats - self._unsent_beats) * self._config.beat_bytes
            if (
                self._sent >= settings["outstanding_frames_max"]
                or outstanding >= settings["outstanding_bytes_max"]
            ):
                return None
            self._sent += 1
            self._unsent_beats -= entry.beats
            if self._sent == 1:
                self._restart_timers(now + entry.beats)
            if settings["queue_bytes_max"] < self._config.replay_bytes:
                self._update_room()
        elif self._cursor == 0:
            self._restart_replay_timer(now)
        self._cursor += 1
        if self._cursor == self._sent:
            self.state = TxState.ADVANCE
        self._count("llr_tx_poisoned" if entry.packet.poisoned else "llr_tx_ok")
        return Flight(entry.packet, self._oldest + self._cursor - 1, now, entry.beats, replay)

    def receive_word(self, word: ControlWord) -> None:
        """Act on a word from the partner's receiver."""
        match word.type:
            case WordType.CREDIT if self.synced:
                self.limit = list(word.credits)
                self._update_room()
            case WordType.ACK | WordType.NACK if self.state in _LLR_ACTIVE:
                self._acknowledge(word.sequence, word.type == WordType.NACK)
            case WordType.INIT_ECHO if self.state == TxState.INIT and word.sequence == self._oldest:
                self.state = TxState.ADVANCE
                self.synced &= not self._may_have_leaked
                self._may_have_leaked = False
                self._shake_hands()
            case WordType.CREDIT_ECHO if self._wants_credits():
                self.synced, self.limit = True, list(word.credits)
                self._count("credit_sync")
                self._update_room()
            case WordType.RESTART if self.state in _LLR_ACTIVE:
                self._flush("flush_partner_reset")

    def halt(self) -> None:
        """Stop every timer: this end has been reset, and another takes its place."""
        timers = (self._replay_timer, self._age_timer, self._signal_timer, self._repeat_timer)
        for timer in (*timers, *self._stall_timers):
            timer.set(None)
        self._room_changed = lambda vc: None

    def _flush(self, cause: str) -> None:
        self._count(cause)
        self._empty_buffer()
        self.state, self.synced = TxState.FLUSH, False
        self._shake_hands()

    def _pause_and_report(self) -> None:
        """Report the credits of the frames that have left, after a pause that lets them all be counted."""
        departed = list(self.consumed)
        for entry in self.buffer:
            departed[entry.packet.vc] -= self._config.cells(len(entry.packet.frame))
        self._next_report = self._clock.now + QUIET_CYCLES + REPORT_CYCLES
        self._line.pause(QUIET_CYCLES)
        self._line.post(ControlWord(WordType.CC_UPDATE, credits=tuple(departed)))

    def _signal_timed_out(self) -> None:
        self._signal_expired = True
        if self.state not in (TxState.OFF, TxState.FLUSH):
            self._flush("flush_signal_loss")
            return
        if self.buffer:
            self._empty_buffer()
            self.synced = False
        self._shake_hands()

    def _action(self) -> int:
        if not self._settings["port_enable"]:
            return FrameAction.DISCARD
        action: int = FrameAction.BEST_EFFORT
        if self.state == TxState.INIT:
            action = self._settings["init_llr_frame_action"]
        elif self.state == TxState.FLUSH:
            action = self._settings["flush_llr_frame_action"]
        return FrameAction.DISCARD if self._signal_expired and action == FrameAction.BEST_EFFORT else action

    def _wants_credits(self) -> bool:
        enabled = self._settings["credit_enable"] and self._settings["port_enable"]
        return bool(enabled) and not self.synced and self.state in (TxState.OFF, *_LLR_ACTIVE)

    def _shake_hands(self) -> None:
        if self.state == TxState.FLUSH and self._settings["re_init_on_flush"] and not self._signal_lost:
            self.state = TxState.INIT
        if self.state == TxState.INIT:
            self._line.post(ControlWord(WordType.INIT, self._oldest))
        elif self._wants_credits() and not self.buffer:
            self._line.post(ControlWord(WordType.CC_INIT, credits=tuple(self.consumed)))
        unfinished = self.state == TxState.INIT or self._wants_credits()
        self._repeat_timer.set(self._clock.now + REPEAT_CYCLES if unfinished else None)
        self._update_room()
        self._line.wake(self._clock.now)

    def _acknowledge(self, last_good: int, negative: bool) -> None:
        freed = last_good + 1 - self._oldest
        if not 0 <= freed <= self._sent:
            return self._count("llr_rx_ack_nack_seq_error")
        if freed:
            self._oldest += freed
            self._sent, self._cursor, self._replays = self._sent - freed, max(0, self._cursor - freed), 0
            if self._cursor == self._sent:
                self.state = TxState.ADVANCE
            self._restart_timers(self._clock.now)
            self._free(sum(self.buffer.popleft().beats for _ in range(freed)))
            if self._owes_report and not self.buffer:
                self._clock.at(self._clock.now + QUIET_CYCLES, self.report)
        if negative and self._sent:
            self._replay()
        return self._line.wake(self._clock.now) if self._cursor < len(self.buffer) else None

    def _replay_timed_out(self) -> None:
        self._count("replay_timeout")
        self._replay()

    def _replay(self) -> None:
        if NO_REPLAY_LIMIT != self._settings["replay_count_max"] <= self._replays:
            self._flush("flush_replay_limit")
            return
        self._count("llr_tx_replay")
        self.state, self._cursor = TxState.REPLAY, 0
        self._replays += 1
        self._line.pause(latency.REWIND + latency.TRANSMIT[self._config.width])
        self._line.wake(self._clock.now)
        self._replay_timer.set(None)

    def _restart_replay_timer(self, start: int) -> None:
        timeout = self._settings["replay_timer_max"]
        self._replay_timer.set(start + timeout if self._sent and timeout and not self._signal_lost else None)

    def _restart_timers(self, start: int) -> None:
        self._restart_replay_timer(start)
        timeout = self._settings["data_age_timeout"]
        self._age_timer.set(start + timeout if self._sent and timeout else None)

    def _empty_buffer(self) -> None:
        for entry in self.buffer:
            self._count("llr_tx_discard")
            self._held_beats -= entry.beats
        self.buffer.clear()
        self._oldest += self._sent + 1
        self._sent = self._cursor = self._unsent_beats = self._replays = 0
        self._restart_timers(self._clock.now)

    def _free(self, beats: int) -> None:
        outside = self._held_beats - self._capacity
        self._held_beats -= beats
        if outside > 0 and self.buffer:
            stored = self._clock.now + outside + latency.TRANSMIT[self._config.width]
            self.buffer[-1].ready = max(self.buffer[-1].ready, stored)
            self._line.wake(self._clock.now)
        self._update_room()

    def _stall(self, vc: int) -> None:
        self._count("tx_stall_timeout")
        self._stalled[vc] = True
        self._update_room()

    def _update_room(self) -> None:
        settings = self._settings
        action = self._action()
        discarding = action == FrameAction.DISCARD
        space = action != FrameAction.BLOCK and self._held_beats <= self._space
        space &= self._unsent_beats * self._config.beat_bytes <= settings["queue_bytes_max"]
        for vc in range(VCS):
            short = self.synced and self.limit[vc] - self.consumed[vc] < self._reserve
            if short and not self._short[vc]:
                self._count(f"credit_stall_vc{vc}")
            self._short[vc] = short
            credit = not settings["credit_enable"] or (self.synced and not short)
            real, timer = discarding or (space and credit), self._stall_timers[vc]
            if real or not settings["stall_timeout"]:
                self._stalled[vc], timer.deadline = False, None
            elif timer.deadline is None and not self._stalled[vc]:
                timer.set(self._clock.now + settings["stall_timeout"])
            if self.room[vc] != (real or self._stalled[vc]):
                self.room[vc] ^= True
                self._room_changed(vc)
