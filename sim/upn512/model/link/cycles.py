"""Cycle-exact models of the LLR and credit blocks.

`step` takes one cycle's inputs and returns that cycle's outputs. Both are keyed by the block's
flattened port names; `settings` is a mapping, `events` a set of names, `word_rx` and `word_tx` are a
`Word` or None, and arrays by VC are lists.
"""

from collections.abc import Mapping
from copy import copy
from typing import Any

from upn512.protocol.config import VCS
from upn512.protocol.link import (
    CREDIT_BITS,
    NO_REPLAY_LIMIT,
    QUIET_CYCLES,
    REPEAT_CYCLES,
    REPORT_CYCLES,
    SEQ_BITS,
    FrameAction,
    RxState,
    TxState,
    Word,
    WordType,
)

Ports = Mapping[str, Any]


def _raised(**events: object) -> set[str]:
    return {name for name, pulse in events.items() if pulse}


def _word_type(inputs: Ports) -> WordType | None:
    return inputs["word_rx"].type if inputs["word_rx"] else None


class _Timeout:
    def __init__(self) -> None:
        self._cycles, self._expired = 0, False

    def step(self, running: bool, limit: int) -> bool:
        expired = self._expired
        self._expired = running and limit > 0 and (expired or self._cycles >= limit)
        self._cycles = self._cycles + 1 if running else 0
        return expired


class LlrSenderModel:
    """The LLR sender. Frames are counted from reset without wrapping."""

    def __init__(self, *, depth_bits: int, seq_bits: int = SEQ_BITS) -> None:
        self.depth, self.seqs = 1 << depth_bits, 1 << seq_bits
        self.state = TxState.OFF
        self.acked = self.finished = self.cursor = self.oldest = self.outstanding = 0
        self.acked_seq = self.cursor_seq = self.replays = 0
        self.busy = self.rewind_due = self.purging = self.rewind = False
        self.admit = self.discard = self.empty = self.within_limits = False
        self.numbered = self.first_copy = self.done = self.poisoned = False
        self.ack_or_nack: tuple[Word, int] | None = None
        self.echoed = self.restart = self.progress = self.nacked = False
        self.no_progress = self.at_limit = self.init_sent = self.signal_timed_out = False
        self.was_enabled = True
        self.timers = _Timeout(), _Timeout(), _Timeout()

    @property
    def llr_active(self) -> bool:
        return self.state in (TxState.ADVANCE, TxState.REPLAY)

    @property
    def allowed(self) -> bool:
        """Whether a frame may start in this cycle."""
        return self.admit and self.within_limits and not self.rewind_due and not self.rewind

    @property
    def word_tx(self) -> Word | None:
        return (
            Word(WordType.INIT, seq=self.cursor_seq)
            if self.state is TxState.INIT and not self.init_sent
            else None
        )

    def step(self, inputs: Ports) -> dict[str, Any]:
        now = copy(self)
        timeout = inputs["settings"]["pcs_lost_timeout"]
        self.signal_timed_out = self.timers[2].step(bool(inputs["signal_lost"]), timeout)
        events = self._send(now, inputs) | self._receive_words(now, inputs) | self._rewind(now, inputs)
        events |= self._next_state(now, inputs) | _raised(llr_tx_init_ctl_os=inputs["word_tx_taken"])
        self.init_sent = (
            now.state is TxState.INIT
            and not inputs["ticks_repeat"]
            and (now.init_sent or inputs["word_tx_taken"])
        )
        return {
            "word_tx": now.word_tx,
            "word_tx_urgent": now.word_tx is not None,
            "departure_allowed": now.allowed,
            "departure_numbered": now.llr_active,
            "departure_seq": now.cursor_seq,
            "window_oldest": now.oldest % (2 * self.depth),
            "window_rewind": now.rewind,
            "window_purging": now.purging,
            "state": now.state,
            "policy_admit": now.admit,
            "policy_discard": now.discard,
            "empty": now.empty,
            "events": events,
        }

    def _unfreed(self, inputs: Ports) -> bool:
        return bool((inputs["window_written"] - self.acked) % (2 * self.depth))

    def _send(self, now: "LlrSenderModel", inputs: Ports) -> set[str]:
        settings = inputs["settings"]
        restarts = settings["re_init_on_flush"] and not inputs["signal_lost"]
        actions = {
            TxState.INIT: settings["init_llr_frame_action"],
            TxState.FLUSH: settings["init_llr_frame_action" if restarts else "flush_llr_frame_action"],
        }
        action = (
            actions.get(now.state, FrameAction.BEST_EFFORT)
            if settings["port_enable"]
            else FrameAction.DISCARD
        )
        if self.signal_timed_out and action == FrameAction.BEST_EFFORT:
            action = FrameAction.DISCARD
        self.admit = action == FrameAction.BEST_EFFORT and not now.purging
        self.discard = action == FrameAction.DISCARD and not now.purging
        self.empty = not (now._unfreed(inputs) or inputs["window_writing"] or now.busy or now.rewind_due)
        ahead = now.cursor - now.acked
        below = ahead < settings["outstanding_frames_max"] and inputs["window_bytes_ok"]
        self.within_limits = not now.llr_active or ahead <= 0 or bool(below)
        if ahead >= 0 or now.purging:
            self.oldest = now.acked

        self.done, self.poisoned = inputs["departure_done"], inputs["departure_poisoned"]
        if now.done:
            self.busy = False
            self.finished += now.first_copy
            self.acked += not now.numbered
        if inputs["departure_start"]:
            self.busy, self.numbered, self.first_copy = True, now.llr_active, now.cursor == self.finished
            self.cursor += 1
            self.cursor_seq = (now.cursor_seq + now.llr_active) % self.seqs
        sent = now.done and now.numbered
        return _raised(llr_tx_ok=sent and not now.poisoned, llr_tx_poisoned=sent and now.poisoned)

    def _receive_words(self, now: "LlrSenderModel", inputs: Ports) -> set[str]:
        word, word_type = inputs["word_rx"], _word_type(inputs)
        events = _raised(
            llr_rx_ack_ctl_os=word_type is WordType.ACK,
            llr_rx_nack_ctl_os=word_type is WordType.NACK,
            llr_rx_init_echo_ctl_os=word_type is WordType.INIT_ECHO,
        )
        covered = (word.seq + 1 - now.acked_seq) % self.seqs if word else 0
        self.ack_or_nack = (
            (word, covered)
            if word_type in (WordType.ACK, WordType.NACK) and now.llr_active and not now.ack_or_nack
            else None
        )
        self.echoed = word_type is WordType.INIT_ECHO and now.state is TxState.INIT and covered == 1
        self.restart = word_type is WordType.RESTART and now.llr_active
        self.outstanding = now.finished - now.acked
        self.progress = self.nacked = False
        if now.ack_or_nack and now.llr_active:
            reply, freed = now.ack_or_nack
            if freed > now.outstanding:
                return events | {"llr_rx_ack_nack_seq_error"}
            self.progress, self.nacked = freed > 0, reply.type is WordType.NACK
            self.acked += freed
            self.acked_seq = (now.acked_seq + freed) % self.seqs
        return events

    def _rewind(self, now: "LlrSenderModel", inputs: Ports) -> set[str]:
        stopped = now.rewind_due and not now.busy
        discard = stopped and now.purging and now._unfreed(inputs) and not inputs["window_refused"]
        self.acked += discard
        self.rewind = stopped and not (now.purging and (now._unfreed(inputs) or inputs["window_writing"]))
        if self.rewind:
            self.rewind_due, self.cursor, self.oldest = False, now.acked, now.acked
            if now.purging:
                self.purging, self.finished = False, now.acked
                self.acked_seq = (now.acked_seq + self.depth) % self.seqs
        if self.rewind or now.state is TxState.FLUSH:
            self.cursor_seq = now.acked_seq
        if now.state is TxState.OFF:
            self.cursor_seq = self.acked_seq = inputs["settings"]["init_seq"] % self.seqs
        return _raised(llr_tx_discard=discard)

    def _next_state(self, now: "LlrSenderModel", inputs: Ports) -> set[str]:
        settings, lost = inputs["settings"], bool(inputs["signal_lost"])
        waiting = now.llr_active and now.finished != now.acked
        self.no_progress = waiting and not now.progress
        replay_timer, age_timer, _ = self.timers
        timed_out = replay_timer.step(
            now.no_progress and not now.rewind_due and not lost, settings["replay_timer_max"]
        )
        aged = age_timer.step(now.no_progress, settings["data_age_timeout"])
        self.at_limit = NO_REPLAY_LIMIT != settings["replay_count_max"] <= now.replays and not now.progress
        if now.progress or not now.llr_active:
            self.replays = 0
        self.was_enabled = settings["port_enable"]

        def flush(cause: str) -> set[str]:
            self.state, self.purging, self.rewind_due = TxState.FLUSH, True, True
            return {cause}

        if self.signal_timed_out and now._unfreed(inputs):
            self.purging = self.rewind_due = True
        if not (settings["port_enable"] and settings["mode_remote"]):
            self.state = TxState.OFF
            if now.llr_active or (now.was_enabled and not settings["port_enable"]):
                self.purging = self.rewind_due = True
        elif now.state in (TxState.OFF, TxState.FLUSH):
            if not now.purging and (now.state is TxState.OFF or (settings["re_init_on_flush"] and not lost)):
                self.state = TxState.INIT
        elif self.signal_timed_out:
            return flush("flush_signal_loss")
        elif now.state is TxState.INIT:
            self.state = TxState.ADVANCE if now.echoed else TxState.INIT
        elif now.restart:
            return flush("flush_partner_reset")
        elif aged:
            return flush("flush_data_age")
        elif not now.rewind_due and (
            (now.nacked and (waiting or now.busy))
            or (timed_out and waiting and now.no_progress and not now.progress)
        ):
            cause = _raised(replay_timeout=not now.nacked)
            if now.at_limit and not now.progress:
                return cause | flush("flush_replay_limit")
            self.state, self.rewind_due, self.replays = TxState.REPLAY, True, (self.replays + 1) % 256
            return cause | {"llr_tx_replay"}
        elif not now.rewind_due and now.cursor == now.finished:
            self.state = TxState.ADVANCE
        return set()


class LlrReceiverModel:
    """The LLR receiver."""

    def __init__(self, *, seq_bits: int = SEQ_BITS) -> None:
        self.seqs = 1 << seq_bits
        self.state = RxState.OFF
        self.next_seq = 0
        self.previous: int | None = None
        self.expected = self.echo_pending = self.changed = self.due = False
        self.sequence_events: set[str] = set()

    @property
    def urgent(self) -> bool:
        return (
            self.echo_pending
            or self.state is RxState.SEND_NACK
            or (self.due and self.state is not RxState.NACK_SENT)
        )

    @property
    def word_tx(self) -> Word | None:
        if self.echo_pending:
            return Word(WordType.INIT_ECHO, seq=self.next_seq)
        if not (self.urgent or (self.changed and self.state is RxState.SEND_ACKS)):
            return None
        if self.state is RxState.OFF:
            return Word(WordType.RESTART)
        word_type = WordType.NACK if self.state is RxState.SEND_NACK else WordType.ACK
        return Word(word_type, seq=(self.next_seq - 1) % self.seqs)

    def step(self, inputs: Ports) -> dict[str, Any]:
        now = copy(self)
        end, good, poisoned = inputs["arrival_end"], inputs["arrival_good"], inputs["arrival_poisoned"]
        accepted = bool(end and now.expected and (good or poisoned))
        events = now.sequence_events | _raised(llr_rx_init_ctl_os=_word_type(inputs) is WordType.INIT)
        if end:
            events.add("llr_rx_ok" if good else "llr_rx_poisoned" if poisoned else "llr_rx_bad")
            if now.expected:
                events.add("llr_rx_expected_seq_" + ("good" if good else "poisoned" if poisoned else "bad"))

        sent = now.word_tx.type if now.word_tx and inputs["word_tx_taken"] else None
        if sent not in (None, WordType.RESTART):
            events.add(f"llr_tx_{sent.name.lower()}_ctl_os")
        tick = inputs["ticks_repeat" if now.state is RxState.OFF else "ticks_spacing"]
        self.due = bool(inputs["enable"] and (tick or (now.due and not sent)))
        self.changed = accepted or (now.changed and sent is not WordType.ACK)
        self.echo_pending = now.echo_pending and not sent
        if accepted:
            self.state, self.next_seq = RxState.SEND_ACKS, (now.next_seq + 1) % self.seqs
        elif (end and now.expected) or ("llr_rx_missing_seq" in events and now.state is RxState.SEND_ACKS):
            self.state = RxState.SEND_NACK
        elif sent is WordType.NACK:
            self.state = RxState.NACK_SENT

        self.sequence_events = set()
        if inputs["arrival_start"]:
            seq = self.previous = inputs["arrival_seq"] % self.seqs
            self.expected = now.state is not RxState.OFF and seq == self.next_seq
            if now.state is not RxState.OFF:
                ahead = 0 < (seq - now.next_seq) % self.seqs < self.seqs // 2
                self.sequence_events = _raised(
                    llr_rx_missing_seq=not self.expected and ahead,
                    llr_rx_duplicate_seq=not self.expected and not ahead,
                    llr_rx_replay=now.previous is not None
                    and (now.previous - seq) % self.seqs < self.seqs // 2,
                )
        if not inputs["enable"] or _word_type(inputs) is WordType.INIT:
            self.state = RxState.SEND_ACKS if inputs["enable"] else RxState.OFF
            self.next_seq = inputs["word_rx"].seq % self.seqs if inputs["enable"] else 0
            self.echo_pending, self.expected = bool(inputs["enable"]), False
            self.previous, self.sequence_events = None, set()
        outputs = {"word_tx": now.word_tx, "word_tx_urgent": now.urgent, "arrival_expected": now.expected}
        return outputs | {"state": now.state, "events": events}


class CreditSenderModel:
    """The sender's credits."""

    def __init__(
        self,
        *,
        bits: int = CREDIT_BITS,
        quiet: int = QUIET_CYCLES,
        period: int = REPEAT_CYCLES,
        busy_period: int = REPORT_CYCLES,
    ) -> None:
        self.counts, self.quiet, self.period = 1 << bits, quiet, period
        self.consumed, self.limit, self.available = [0] * VCS, [0] * VCS, [0] * VCS
        self.busy_period, self.departed = busy_period, [0] * VCS
        self.synced = self.report_pending = self.pause = self.may_have_leaked = False
        self.idle = self.since_report = 0

    def step(self, inputs: Ports) -> dict[str, Any]:
        now, word, word_type = copy(self), inputs["word_rx"], _word_type(inputs)
        unprotected = now.synced and not inputs["llr"]
        self.may_have_leaked = unprotected and (now.may_have_leaked or inputs["sending"])
        resync = inputs["resync"] or (now.may_have_leaked and inputs["llr"])
        self.synced = bool(
            inputs["enable"] and not resync and (now.synced or word_type is WordType.CREDIT_ECHO)
        )
        charged = [
            (count + (inputs["charge"] >> vc & 1)) % self.counts for vc, count in enumerate(now.consumed)
        ]
        self.consumed = charged if inputs["enable"] else [inputs["first_count"]] * VCS
        if word_type in (WordType.CREDIT, WordType.CREDIT_ECHO):
            self.limit = [word.vc0, word.vc1]
        balances = [
            (limit - count) % self.counts for limit, count in zip(now.limit, now.consumed, strict=True)
        ]
        self.available = [
            balance if now.synced and balance < self.counts * 3 // 4 else 0 for balance in balances
        ]
        sent = [(count + (inputs["sent"] >> vc & 1)) % self.counts for vc, count in enumerate(now.departed)]
        self.departed = now.consumed if inputs["empty"] else sent
        unreported = unprotected and not inputs["word_tx_taken"]
        self.since_report = now.since_report + 1 if unreported else 0
        self.pause = unreported and (
            now.pause or (inputs["low_credit"] and now.since_report >= self.busy_period)
        )
        line_quiet = inputs["empty"] or (now.pause and now.synced and not inputs["sending"])
        quiet = bool(inputs["enable"] and line_quiet)
        self.idle = (now.idle + 1) % self.period if quiet else 0
        self.report_pending = quiet and (
            now.idle == self.quiet or (now.report_pending and not inputs["word_tx_taken"])
        )
        report = Word(
            WordType.CC_UPDATE if now.synced else WordType.CC_INIT, vc0=now.departed[0], vc1=now.departed[1]
        )
        return {
            "word_tx": report if now.report_pending and line_quiet else None,
            "pause": now.pause,
            "word_tx_urgent": False,
            "balance_synced": now.synced,
            "balance_available": now.available,
            "events": _raised(credit_sync=self.synced and not now.synced),
        }


class CreditReceiverModel:
    """The receiver's credits."""

    def __init__(self, *, credits: int, bits: int = CREDIT_BITS) -> None:
        self.credits, self.counts = credits, 1 << bits
        self.received, self.held, self.limit = [0] * VCS, [0] * VCS, [0] * VCS
        self.report: WordType | None = None
        self.any_freed = self.synced = self.echo_pending = self.changed = self.due = False

    def step(self, inputs: Ports) -> dict[str, Any]:
        now, word, not_sent = copy(self), inputs["word_rx"], not inputs["word_tx_taken"]
        self.report = (
            _word_type(inputs) if _word_type(inputs) in (WordType.CC_INIT, WordType.CC_UPDATE) else None
        )
        counted = [now.received[vc] + inputs["charged"][vc] for vc in range(VCS)]
        self.received = [word.vc0, word.vc1] if self.report else counted
        self.held = [now.held[vc] + inputs["charged"][vc] - inputs["freed"][vc] for vc in range(VCS)]
        self.limit = [(now.received[vc] + self.credits - now.held[vc]) % self.counts for vc in range(VCS)]
        self.any_freed = any(inputs["freed"])
        init_received = now.report is WordType.CC_INIT
        self.synced = bool(inputs["enable"] and (now.synced or now.report))
        self.echo_pending = bool(inputs["enable"] and (init_received or (now.echo_pending and not_sent)))
        self.changed = bool(now.any_freed or now.report or (now.changed and not_sent))
        self.due = bool(inputs["ticks_spacing"] or init_received or (now.due and not_sent))
        offer = Word(
            WordType.CREDIT_ECHO if now.echo_pending else WordType.CREDIT, vc0=now.limit[0], vc1=now.limit[1]
        )
        return {
            "word_tx": offer if now.synced and (now.due or now.changed) else None,
            "word_tx_urgent": now.synced and now.due,
            "held": [held % self.counts for held in now.held],
        }
