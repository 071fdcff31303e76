"""The sending half of link layer retry."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.link import NO_REPLAY_LIMIT, SEQ_BITS, FrameAction, TxState, WordType

from ..common.pipeline import flop
from .layouts import (
    EVENTS_LAYOUT,
    SEQ_BODY,
    SETTINGS_LAYOUT,
    Departure,
    FramePolicy,
    OfferedWord,
    ReceivedWord,
    Ticks,
)
from .timers import timeout


def window_signature(depth_bits: int) -> wiring.Signature:
    """How the sender controls a replay buffer of fewer than `2 ** depth_bits` frames.

    Frames have ids in the order written. Ids wrap at twice the depth and, unlike sequence numbers,
    run on through flushes and while LLR is off.
    """
    return wiring.Signature(
        {
            "written": In(depth_bits + 1),  # the id after the last whole frame
            "writing": In(1),  # frame `written` has begun
            "bytes_ok": In(1),  # fewer than `outstanding_bytes_max` bytes are out
            "refused": In(1),  # the buffer discards a new frame now, so a purge must not count one too
            "oldest": Out(depth_bits + 1),  # frames before this are free
            "rewind": Out(1),  # read again from `oldest`
            "purging": Out(1),  # take no new frame
        }
    )


class LlrSender(wiring.Component):
    """Numbers frames, frees them on ACKs, and replays or flushes them. It never sees their data.

    An ACK or NACK takes effect two cycles after it is received.

    Members
    -------
    settings
        The link's settings.
    signal_lost
        The link has no signal. This stops the replay timer and runs `pcs_lost_timeout`.
    ticks
        The period of INIT.
    word_rx
        Received control words. ACK, NACK, INIT_ECHO and RESTART have an effect.
    word_tx
        INIT, while it is due.
    departure
        Whether a frame may start, its number, and the MAC's report of its start and end.
    window
        The frames that the replay buffer holds, and the orders to free, rewind and purge.
    state
        The sender's state.
    policy
        Whether new frames are admitted, discarded or blocked.
    empty
        No frame is stored, on the wire or unacknowledged.
    events
        A pulse for each event that this block sees.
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
                "ticks": In(Ticks),
                "word_rx": In(ReceivedWord),
                "word_tx": Out(OfferedWord),
                "departure": Out(Departure),
                "window": Out(window_signature(depth_bits)),
                "state": Out(TxState),
                "policy": Out(FramePolicy),
                "empty": Out(1),
                "events": Out(EVENTS_LAYOUT),
            }
        )
        # Frame ids. `acked` is the oldest unacknowledged frame, `finished` the first never sent whole,
        # and `cursor` the next to send. An ACK may move `acked` past the cursor of a replay.
        self.acked = Signal(depth_bits + 1)
        self.finished = Signal(depth_bits + 1)
        self.cursor = Signal(depth_bits + 1)
        self.acked_seq = Signal(seq_bits)  # the number of frame `acked`
        self.cursor_seq = Signal(seq_bits)
        self.busy = Signal()
        self.numbered = Signal()  # the frame on the wire is an LLR frame
        self.first_copy = Signal()  # and this is its first copy
        self.rewind_due = Signal()  # a rewind waits for the end of the frame on the wire
        self.llr_active = Signal()  # in ADVANCE or REPLAY

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.comb += self.llr_active.eq((self.state == TxState.ADVANCE) | (self.state == TxState.REPLAY))
        signal_timed_out = timeout(m, "signal", self.signal_lost, self.settings.pcs_lost_timeout)
        self._send(m, signal_timed_out)
        progress, nacked, echoed, restart = self._receive_words(m)
        self._rewind(m)
        self._next_state(m, progress, nacked, echoed, restart, signal_timed_out)
        self._send_init(m)
        return m

    def _reinitialises(self) -> Any:
        """Whether FLUSH gives way to INIT as soon as the buffer is purged."""
        return self.settings.re_init_on_flush & ~self.signal_lost

    def _send(self, m: Module, signal_timed_out: Any) -> None:
        settings, departure, window = self.settings, self.departure, self.window
        action = Signal(2)
        with m.If(~settings.port_enable):
            m.d.comb += action.eq(FrameAction.DISCARD)
        with m.Elif((self.state == TxState.INIT) | ((self.state == TxState.FLUSH) & self._reinitialises())):
            m.d.comb += action.eq(settings.init_llr_frame_action)
        with m.Elif(self.state == TxState.FLUSH):
            m.d.comb += action.eq(settings.flush_llr_frame_action)
        with m.Else():
            m.d.comb += action.eq(FrameAction.BEST_EFFORT)
        sends = action == FrameAction.BEST_EFFORT
        discards = (action == FrameAction.DISCARD) | (sends & signal_timed_out)
        m.d.sync += [
            self.policy.admit.eq(sends & ~signal_timed_out & ~window.purging),
            self.policy.discard.eq(discards & ~window.purging),
            self.empty.eq((self.acked == window.written) & ~window.writing & ~self.busy & ~self.rewind_due),
        ]

        ahead = Signal.like(self.cursor)
        m.d.comb += ahead.eq(self.cursor - self.acked)
        overtaken = ahead[-1]
        within_limits = Signal()
        below = (ahead < settings.outstanding_frames_max) & window.bytes_ok
        m.d.sync += within_limits.eq(~self.llr_active | overtaken | (ahead == 0) | below)
        with m.If(~overtaken | window.purging):
            m.d.sync += window.oldest.eq(self.acked)

        m.d.comb += [
            departure.allowed.eq(self.policy.admit & within_limits & ~self.rewind_due & ~window.rewind),
            departure.numbered.eq(self.llr_active),
            departure.seq.eq(self.cursor_seq),
        ]
        numbered, first_copy = self.numbered, self.first_copy
        with m.If(departure.start):
            m.d.sync += [
                self.busy.eq(1),
                self.cursor.eq(self.cursor + 1),
                numbered.eq(self.llr_active),
                first_copy.eq(self.cursor == self.finished),
            ]
            with m.If(self.llr_active):
                m.d.sync += self.cursor_seq.eq(self.cursor_seq + 1)

        # A frame counts as sent in the cycle after its last beat, which keeps the MAC's paths short.
        done = Signal()
        poisoned = Signal()
        m.d.sync += [done.eq(departure.done), poisoned.eq(departure.poisoned)]
        with m.If(done):
            m.d.sync += self.busy.eq(departure.start)
            m.d.comb += self.events.llr_tx_ok.eq(numbered & ~poisoned)
            m.d.comb += self.events.llr_tx_poisoned.eq(numbered & poisoned)
            with m.If(first_copy):
                m.d.sync += self.finished.eq(self.finished + 1)
                with m.If(departure.start):
                    m.d.sync += first_copy.eq(1)
            with m.If(~numbered):
                m.d.sync += self.acked.eq(self.acked + 1)

    def _receive_words(self, m: Module) -> tuple[Any, Any, Any, Any]:
        """Apply ACKs and NACKs. Return the pulses progress, nacked, echoed and restart."""
        word = SEQ_BODY(self.word_rx.body)

        def word_rx(word_type: WordType) -> Any:
            return self.word_rx.valid & (word.type == word_type)

        number = Signal(self.seq_bits)
        offset = Signal(self.seq_bits)  # from the oldest unacknowledged frame; -1 frees nothing new
        sent = Signal()  # the offset's low bits are those of a frame that has been sent
        ack_or_nack = Signal()
        negative = Signal()
        echo = Signal()
        restart = Signal()
        distance, outstanding = Signal.like(offset), Signal.like(self.acked)
        m.d.comb += [distance.eq(word.seq - self.acked_seq), outstanding.eq(self.finished - self.acked)]
        m.d.sync += [
            number.eq(word.seq),
            offset.eq(distance),
            sent.eq(distance[: self.depth_bits] < outstanding),
            # The second of two in a row is ignored: `acked_seq` has not followed the first yet.
            ack_or_nack.eq((word_rx(WordType.ACK) | word_rx(WordType.NACK)) & self.llr_active & ~ack_or_nack),
            negative.eq(word_rx(WordType.NACK)),
            echo.eq(word_rx(WordType.INIT_ECHO) & (self.state == TxState.INIT)),
            restart.eq(word_rx(WordType.RESTART) & self.llr_active),
        ]
        m.d.comb += [
            self.events.llr_rx_ack_ctl_os.eq(word_rx(WordType.ACK)),
            self.events.llr_rx_nack_ctl_os.eq(word_rx(WordType.NACK)),
            self.events.llr_rx_init_echo_ctl_os.eq(word_rx(WordType.INIT_ECHO)),
        ]

        progress = Signal()
        nacked = Signal()
        frees = ~offset[self.depth_bits :].any() & sent
        m.d.sync += [progress.eq(0), nacked.eq(0)]
        with m.If(ack_or_nack & self.llr_active):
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
        with m.If(self.rewind_due & ~self.busy):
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
            m.d.sync += [self.rewind_due.eq(0), self.cursor.eq(self.acked), window.oldest.eq(self.acked)]
        with m.If(rewind | (self.state == TxState.FLUSH)):
            m.d.sync += self.cursor_seq.eq(self.acked_seq)
        with m.If(self.state == TxState.OFF):
            m.d.sync += [
                self.cursor_seq.eq(self.settings.init_seq),
                self.acked_seq.eq(self.settings.init_seq),
            ]

    def _next_state(
        self, m: Module, progress: Any, nacked: Any, echoed: Any, restart: Any, signal_timed_out: Any
    ) -> None:
        settings, events, state, purging = self.settings, self.events, self.state, self.window.purging
        waiting = Signal()
        m.d.comb += waiting.eq(self.llr_active & (self.finished != self.acked))
        no_progress = Signal()
        m.d.sync += no_progress.eq(waiting & ~progress)
        timing = no_progress & ~self.rewind_due & ~self.signal_lost
        timed_out = timeout(m, "replay", timing, settings.replay_timer_max) & no_progress & ~progress
        aged = timeout(m, "age", no_progress, settings.data_age_timeout) & self.llr_active

        # A replay is decided late in its cycle, so the count takes it in the next.
        replays = Signal.like(settings.replay_count_max)
        earlier = Mux(flop(m, progress | ~self.llr_active, "recount"), 0, flop(m, replays, "replays_before"))
        m.d.comb += replays.eq(earlier + flop(m, events.llr_tx_replay, "replayed"))
        at_limit = Signal()
        limited = settings.replay_count_max != NO_REPLAY_LIMIT
        m.d.sync += at_limit.eq(limited & (replays >= settings.replay_count_max) & ~progress)
        # An error character ends a frame early, so its NACK can come while it is still being sent.
        replay_due = ~self.rewind_due & ((nacked & (waiting | self.busy)) | (timed_out & waiting))

        purge = [purging.eq(1), self.rewind_due.eq(1)]

        def flush(cause: Any) -> None:
            m.d.sync += [state.eq(TxState.FLUSH), *purge]
            m.d.comb += cause.eq(1)

        # Frames that would leave without LLR wait no longer for the signal than LLR frames do.
        with m.If(signal_timed_out & (self.acked != self.window.written)):
            m.d.sync += purge
        was_enabled = Signal(init=1)
        m.d.sync += was_enabled.eq(settings.port_enable)
        with m.If(~settings.port_enable | ~settings.mode_remote):
            m.d.sync += state.eq(TxState.OFF)
            with m.If(self.llr_active | (was_enabled & ~settings.port_enable)):
                m.d.sync += purge
        with m.Elif(state == TxState.OFF):
            with m.If(~purging):
                m.d.sync += state.eq(TxState.INIT)
        with m.Elif(state == TxState.FLUSH):
            with m.If(self._reinitialises() & ~purging):
                m.d.sync += state.eq(TxState.INIT)
        with m.Elif(signal_timed_out):
            flush(events.flush_signal_loss)
        with m.Elif(state == TxState.INIT):
            with m.If(echoed):
                m.d.sync += state.eq(TxState.ADVANCE)
        with m.Elif(restart):
            flush(events.flush_partner_reset)
        with m.Elif(aged):
            flush(events.flush_data_age)
        with m.Elif(replay_due):
            m.d.comb += events.replay_timeout.eq(~nacked)
            with m.If(at_limit & ~progress):
                flush(events.flush_replay_limit)
            with m.Else():
                m.d.sync += [state.eq(TxState.REPLAY), self.rewind_due.eq(1)]
                m.d.comb += events.llr_tx_replay.eq(1)
        with m.Elif(~self.rewind_due & (self.cursor == self.finished)):
            m.d.sync += state.eq(TxState.ADVANCE)

    def _send_init(self, m: Module) -> None:
        """Offer INIT at once in state INIT, and again at every repeat tick."""
        word = SEQ_BODY(self.word_tx.body)
        init_sent = Signal()
        in_init = self.state == TxState.INIT
        m.d.sync += init_sent.eq(in_init & ~self.ticks.repeat & (init_sent | self.word_tx.taken))
        m.d.comb += [
            self.word_tx.valid.eq(in_init & ~init_sent),
            self.word_tx.urgent.eq(self.word_tx.valid),
            word.type.eq(WordType.INIT),
            word.seq.eq(self.cursor_seq),
            self.events.llr_tx_init_ctl_os.eq(self.word_tx.taken),
        ]
