"""The sending half of link layer retry."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.link import NO_REPLAY_LIMIT, SEQ_BITS, FrameAction, TxState, WordType

from .layouts import EVENTS_LAYOUT, SEQ_BODY, SETTINGS_LAYOUT, Departure, OfferedWord, ReceivedWord
from .timers import timeout


def window_signature(depth_bits: int) -> wiring.Signature:
    """The sender's hold on a buffer of fewer than `2 ** depth_bits` frames.

    Frames have ids in the order written. Ids wrap at twice the depth and, unlike sequence numbers,
    run on through flushes and while LLR is off.
    """
    return wiring.Signature(
        {
            "written": In(depth_bits + 1),  # the id after the last whole frame
            "writing": In(1),  # frame `written` has begun
            "bytes_ok": In(1),  # fewer than `outstanding_bytes_max` bytes are out
            "refused": In(1),  # the buffer discarded a frame, so the discard event is in use
            "oldest": Out(depth_bits + 1),  # frames before this are free
            "rewind": Out(1),  # read again from `oldest`
            "purging": Out(1),  # take no new frame
        }
    )


class LlrSender(wiring.Component):
    """Numbers frames, frees them on ACKs, and replays or flushes them. It never sees their data.

    An ACK or NACK takes effect two cycles after it is received.
    """

    def __init__(self, *, depth_bits: int, seq_bits: int = SEQ_BITS) -> None:
        if not depth_bits < seq_bits <= SEQ_BITS:
            raise ValueError(
                f"{seq_bits}-bit numbers cannot tell {1 << depth_bits} frames from their repeats"
            )
        self.depth_bits = depth_bits
        self.seq_bits = seq_bits
        super().__init__(
            {
                "settings": In(SETTINGS_LAYOUT),
                "signal_lost": In(1),
                "repeat_tick": In(1),
                "word_rx": In(ReceivedWord),
                "word_tx": Out(OfferedWord),
                "departure": Out(Departure),
                "window": Out(window_signature(depth_bits)),
                "state": Out(TxState),
                "open": Out(1),  # the state admits frames
                "discarding": Out(1),  # the state wants them thrown away
                "empty": Out(1),
                "events": Out(EVENTS_LAYOUT),
            }
        )
        # In id order: acked <= finished, and cursor <= finished + 1. An ACK may overtake a replay's cursor.
        self.acked = Signal(depth_bits + 1)
        self.finished = Signal(depth_bits + 1)
        self.cursor = Signal(depth_bits + 1)
        self.acked_seq = Signal(seq_bits)  # the number of frame `acked`
        self.cursor_seq = Signal(seq_bits)
        self.busy = Signal()
        self.retained = Signal()  # the frame on the wire is an LLR frame
        self.fresh = Signal()  # and this is its first copy
        self.halted = Signal()  # a rewind waits for the end of the frame on the wire
        self.retrying = Signal()  # in ADVANCE or REPLAY

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.comb += self.retrying.eq((self.state == TxState.ADVANCE) | (self.state == TxState.REPLAY))
        self._send(m)
        progress, nacked, echoed, restart = self._listen(m)
        self._rewind(m)
        self._decide(m, progress, nacked, echoed, restart)
        self._announce(m)
        return m

    def _restarts(self) -> Any:
        """Whether FLUSH gives way to INIT as soon as the buffer is purged."""
        return self.settings.re_init_on_flush & ~self.signal_lost

    def _send(self, m: Module) -> None:
        settings, departure, window = self.settings, self.departure, self.window
        action = Signal(2)
        with m.If(~settings.port_enable):
            m.d.comb += action.eq(FrameAction.DISCARD)
        with m.Elif((self.state == TxState.INIT) | ((self.state == TxState.FLUSH) & self._restarts())):
            m.d.comb += action.eq(settings.init_llr_frame_action)
        with m.Elif(self.state == TxState.FLUSH):
            m.d.comb += action.eq(settings.flush_llr_frame_action)
        with m.Else():
            m.d.comb += action.eq(FrameAction.BEST_EFFORT)
        m.d.sync += [
            self.open.eq((action == FrameAction.BEST_EFFORT) & ~window.purging),
            self.discarding.eq((action == FrameAction.DISCARD) & ~window.purging),
            self.empty.eq((self.acked == window.written) & ~window.writing & ~self.busy & ~self.halted),
        ]

        ahead = Signal.like(self.cursor)
        m.d.comb += ahead.eq(self.cursor - self.acked)
        overtaken = ahead[-1]
        within_limits = Signal()
        below = (ahead < settings.outstanding_frames_max) & window.bytes_ok
        m.d.sync += within_limits.eq(~self.retrying | overtaken | (ahead == 0) | below)
        with m.If(~overtaken | window.purging):
            m.d.sync += window.oldest.eq(self.acked)

        m.d.comb += [
            departure.allowed.eq(self.open & within_limits & ~self.halted & ~window.rewind),
            departure.retained.eq(self.retrying),
            departure.seq.eq(self.cursor_seq),
        ]
        retained, fresh = self.retained, self.fresh
        with m.If(departure.start):
            m.d.sync += [
                self.busy.eq(1),
                self.cursor.eq(self.cursor + 1),
                retained.eq(self.retrying),
                fresh.eq(self.cursor == self.finished),
            ]
            with m.If(self.retrying):
                m.d.sync += self.cursor_seq.eq(self.cursor_seq + 1)

        # A frame is booked in the cycle after its last beat, which keeps the MAC's paths short.
        done = Signal()
        poisoned = Signal()
        m.d.sync += [done.eq(departure.done), poisoned.eq(departure.poisoned)]
        with m.If(done):
            m.d.sync += self.busy.eq(departure.start)
            m.d.comb += self.events.llr_tx_ok.eq(retained & ~poisoned)
            m.d.comb += self.events.llr_tx_poisoned.eq(retained & poisoned)
            with m.If(fresh):
                m.d.sync += self.finished.eq(self.finished + 1)
                with m.If(departure.start):
                    m.d.sync += fresh.eq(1)
            with m.If(~retained):
                m.d.sync += self.acked.eq(self.acked + 1)

    def _listen(self, m: Module) -> tuple[Any, Any, Any, Any]:
        """Apply ACKs and NACKs. Return the pulses progress, nacked, echoed and restart."""
        word = SEQ_BODY(self.word_rx.body)

        def word_rx(word_type: WordType) -> Any:
            return self.word_rx.valid & (word.type == word_type)

        number = Signal(self.seq_bits)
        offset = Signal(self.seq_bits)  # from the oldest unacknowledged frame; all ones repeats an ACK
        outstanding = Signal.like(self.acked)
        answer = Signal()
        negative = Signal()
        echo = Signal()
        restart = Signal()
        m.d.sync += [
            number.eq(word.seq),
            offset.eq(word.seq - self.acked_seq),
            outstanding.eq(self.finished - self.acked),
            # Straight after another, `offset` would be measured from a stale number.
            answer.eq((word_rx(WordType.ACK) | word_rx(WordType.NACK)) & self.retrying & ~answer),
            negative.eq(word_rx(WordType.NACK)),
            echo.eq(word_rx(WordType.INIT_ECHO) & (self.state == TxState.INIT)),
            restart.eq(word_rx(WordType.RESTART) & self.retrying),
        ]
        m.d.comb += [
            self.events.llr_rx_ack_ctl_os.eq(word_rx(WordType.ACK)),
            self.events.llr_rx_nack_ctl_os.eq(word_rx(WordType.NACK)),
            self.events.llr_rx_init_echo_ctl_os.eq(word_rx(WordType.INIT_ECHO)),
        ]

        progress = Signal()
        nacked = Signal()
        frees = ~offset[self.depth_bits :].any() & (offset[: self.depth_bits] < outstanding)
        m.d.sync += [progress.eq(0), nacked.eq(0)]
        with m.If(answer & self.retrying):
            m.d.sync += [progress.eq(frees), nacked.eq(negative & (frees | offset.all()))]
            m.d.comb += self.events.llr_rx_ack_nack_seq_error.eq(~frees & ~offset.all())
            with m.If(frees):
                m.d.sync += [
                    self.acked.eq(self.acked - ~offset[: len(self.acked)]),
                    self.acked_seq.eq(number + 1),
                ]
        return progress, nacked, echo & (offset == 0), restart

    def _rewind(self, m: Module) -> None:
        window = self.window
        rewind = Signal()
        m.d.sync += window.rewind.eq(rewind)
        with m.If(self.halted & ~self.busy):
            with m.If(~window.purging):
                m.d.comb += rewind.eq(1)
            with m.Elif(self.acked != window.written):
                # One frame a cycle, so that each is counted.
                with m.If(~window.refused):
                    m.d.sync += self.acked.eq(self.acked + 1)
                    m.d.comb += self.events.llr_tx_discard.eq(1)
            with m.Elif(~window.writing):
                m.d.comb += rewind.eq(1)
                m.d.sync += [window.purging.eq(0), self.finished.eq(self.acked)]
                # Step past every number in use, so that no old echo matches the next INIT.
                upper = self.acked_seq[self.depth_bits :]
                m.d.sync += upper.eq(upper + 1)
        with m.If(rewind):
            m.d.sync += [self.halted.eq(0), self.cursor.eq(self.acked), window.oldest.eq(self.acked)]
        with m.If(rewind | (self.state == TxState.FLUSH)):
            m.d.sync += self.cursor_seq.eq(self.acked_seq)
        with m.If(self.state == TxState.OFF):
            m.d.sync += [
                self.cursor_seq.eq(self.settings.init_seq),
                self.acked_seq.eq(self.settings.init_seq),
            ]

    def _decide(self, m: Module, progress: Any, nacked: Any, echoed: Any, restart: Any) -> None:
        settings, events, state, purging = self.settings, self.events, self.state, self.window.purging
        waiting = Signal()
        m.d.comb += waiting.eq(self.retrying & (self.finished != self.acked))
        stuck = Signal()
        m.d.sync += stuck.eq(waiting & ~progress)
        timing = stuck & ~self.halted & ~self.signal_lost
        timed_out = timeout(m, "replay", timing, settings.replay_timer_max) & stuck & ~progress
        aged = timeout(m, "age", stuck, settings.data_age_timeout) & self.retrying
        dark = timeout(m, "signal", self.signal_lost, settings.pcs_lost_timeout)

        replays = Signal.like(settings.replay_count_max)
        at_limit = Signal()
        limited = settings.replay_count_max != NO_REPLAY_LIMIT
        m.d.sync += at_limit.eq(limited & (replays >= settings.replay_count_max) & ~progress)
        with m.If(progress | ~self.retrying):
            m.d.sync += replays.eq(0)
        # An error character ends a frame early, so its NACK can come while it is still being sent.
        again = ~self.halted & ((nacked & (waiting | self.busy)) | (timed_out & waiting))

        purge = [purging.eq(1), self.halted.eq(1)]

        def flush(cause: Any) -> None:
            m.d.sync += [state.eq(TxState.FLUSH), *purge]
            m.d.comb += cause.eq(1)

        was_enabled = Signal(init=1)
        m.d.sync += was_enabled.eq(settings.port_enable)
        with m.If(~settings.port_enable | ~settings.mode_remote):
            m.d.sync += state.eq(TxState.OFF)
            with m.If(self.retrying | (was_enabled & ~settings.port_enable)):
                m.d.sync += purge
        with m.Elif(state == TxState.OFF):
            with m.If(~purging):
                m.d.sync += state.eq(TxState.INIT)
        with m.Elif(state == TxState.FLUSH):
            with m.If(self._restarts() & ~purging):
                m.d.sync += state.eq(TxState.INIT)
        with m.Elif(dark):
            flush(events.flush_signal_loss)
        with m.Elif(state == TxState.INIT):
            with m.If(echoed):
                m.d.sync += state.eq(TxState.ADVANCE)
        with m.Elif(restart):
            flush(events.flush_partner_reset)
        with m.Elif(aged):
            flush(events.flush_data_age)
        with m.Elif(again):
            m.d.comb += events.replay_timeout.eq(~nacked)
            with m.If(at_limit & ~progress):
                flush(events.flush_replay_limit)
            with m.Else():
                m.d.sync += [
                    state.eq(TxState.REPLAY),
                    self.halted.eq(1),
                    replays.eq(Mux(progress, 1, replays + 1)),
                ]
                m.d.comb += events.llr_tx_replay.eq(1)
        with m.Elif(~self.halted & (self.cursor == self.finished)):
            m.d.sync += state.eq(TxState.ADVANCE)

    def _announce(self, m: Module) -> None:
        """Offer INIT at once in state INIT, and again at every `repeat_tick`."""
        word = SEQ_BODY(self.word_tx.body)
        init_sent = Signal()
        asking = self.state == TxState.INIT
        m.d.sync += init_sent.eq(asking & ~self.repeat_tick & (init_sent | self.word_tx.taken))
        m.d.comb += [
            self.word_tx.valid.eq(asking & ~init_sent),
            self.word_tx.urgent.eq(self.word_tx.valid),
            word.type.eq(WordType.INIT),
            word.seq.eq(self.cursor_seq),
            self.events.llr_tx_init_ctl_os.eq(self.word_tx.taken),
        ]
