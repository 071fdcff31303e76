"""LLR delivers once and in order over a wire that loses and corrupts."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data

from upn512.protocol.link import FrameAction, RxState, TxState, WordType
from upn512.rtl.link.layouts import SEQ_BODY
from upn512.rtl.link.llr_receiver import LlrReceiver
from upn512.rtl.link.llr_sender import LlrSender

from .harness import Harness, flag, later


class LlrHarness(Harness):
    """A sender, a receiver, the replay buffer's pointers and a wire each way.

    A frame's data is its id in the buffer, and `wanted` is the id that must be delivered next. Only the
    INIT after a flush may move it, and only forwards. The solver chooses when frames and words are
    sent, which are lost or damaged, when the timer expires or the sender gives up, and the first number.
    """

    def __init__(self, *, depth_bits: int = 2, seq_bits: int = 4, delay: int = 2) -> None:
        self.sender = LlrSender(depth_bits=depth_bits, seq_bits=seq_bits)
        self.receiver = LlrReceiver(seq_bits=seq_bits)
        self.delay = delay
        self.depth = 1 << depth_bits
        bits = "write launch finish send_forward send_back lose_forward lose_back corrupt tick expire give_up"
        super().__init__(
            choices=dict.fromkeys(bits.split(), 1) | {"first_seq": seq_bits},
            holds=("once_and_in_order", "only_a_flush_skips", "freed_after_delivery", "sends_stored_frames"),
            reaches=("delivered_on_replay", "duplicate_dropped", "gap_dropped", "delivered_after_flush"),
            lemmas=("pointers_ordered", "states_agree", "numbers_agree", "frame_tracked"),
        )
        self.read = Signal(depth_bits + 1)
        self.wanted = Signal(depth_bits + 1)
        self.carried = Signal(depth_bits + 1)  # the data of the frame that is arriving
        self.sending = Signal()

    def _from(self, origin: Any, frame: Any) -> Any:
        return (frame - origin)[: len(self.read)]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.sender = sender = self.sender
        m.submodules.receiver = receiver = self.receiver
        settings, window, events = sender.settings, sender.window, receiver.events
        m.d.comb += [
            settings.port_enable.eq(1),
            settings.mode_remote.eq(1),
            settings.re_init_on_flush.eq(1),
            settings.init_llr_frame_action.eq(FrameAction.BLOCK),
            settings.outstanding_frames_max.eq(-1),
            settings.replay_timer_max.eq(self.expire),
            settings.replay_count_max.eq(Mux(self.give_up, 0, -1)),
            settings.init_seq.eq(self.first_seq),
            window.bytes_ok.eq(1),
            sender.ticks.repeat.eq(self.tick),
            receiver.enable.eq(1),
            receiver.ticks.spacing.eq(self.tick),
            receiver.ticks.repeat.eq(self.tick),
        ]
        stored = self._from(window.oldest, window.written)
        with m.If(self.write & (sender.state != TxState.OFF) & ~window.purging & (stored < self.depth - 1)):
            m.d.sync += window.written.eq(window.written + 1)

        arrived, arriving = self._wires(m)
        delivers = events.llr_rx_expected_seq_good
        with m.If(arrived.word):
            m.d.sync += self.wanted.eq(arrived.frame)
        with m.Elif(delivers):
            m.d.sync += self.wanted.eq(self.wanted + 1)
        initialised = flag(m, "initialised", arrived.word, sender.state == TxState.FLUSH)
        skipped = self._from(self.wanted, arrived.frame)
        m.d.comb += [
            self.once_and_in_order.eq(~delivers | (self.carried == self.wanted)),
            self.only_a_flush_skips.eq(~arrived.word | (skipped < Mux(initialised, 1, self.depth))),
            self.freed_after_delivery.eq(~initialised | (self._from(window.oldest, self.wanted) <= stored)),
            self.sends_stored_frames.eq(
                ~sender.departure.start | (self._from(window.oldest, self.read) < stored)
            ),
            self.delivered_on_replay.eq(delivers & flag(m, "bad", events.llr_rx_expected_seq_bad)),
            self.duplicate_dropped.eq(events.llr_rx_duplicate_seq),
            self.gap_dropped.eq(events.llr_rx_missing_seq),
            self.delivered_after_flush.eq(
                delivers & initialised & flag(m, "skipped", arrived.word & skipped.any())
            ),
        ]
        self._lemmas(m, initialised, flag(m, "ever_initialised", arrived.word), arriving)
        return m

    def _wires(self, m: Module) -> tuple[Any, Any]:
        """Carry frames and words. Return what arrives, and whether a frame spans the whole wire."""
        sender, receiver, read, sending = self.sender, self.receiver, self.read, self.sending
        departure, arrival = sender.departure, receiver.arrival
        m.d.comb += [
            departure.start.eq(self.launch & departure.allowed & ~sending & (read != sender.window.written)),
            departure.done.eq(sending & self.finish),
            sender.word_tx.taken.eq(sender.word_tx.valid & self.send_forward & ~sending & ~departure.start),
            receiver.word_tx.taken.eq(receiver.word_tx.valid & self.send_back),
        ]
        m.d.sync += sending.eq(departure.start | (sending & ~departure.done))
        m.d.sync += read.eq(Mux(sender.window.rewind, sender.window.oldest, read + departure.start))

        forward = Signal(
            data.StructLayout({"seq": sender.seq_bits, "frame": len(read), "start": 1, "word": 1})
        )
        m.d.comb += [
            forward.seq.eq(Mux(departure.start, departure.seq, SEQ_BODY(sender.word_tx.body).seq)),
            forward.frame.eq(read),
            forward.start.eq(departure.start & ~self.lose_forward),
            forward.word.eq(sender.word_tx.taken & ~self.lose_forward),
        ]
        arrived = later(m, "forward", forward, self.delay)
        ends = Signal(self.delay)
        m.d.sync += ends.eq(Cat(departure.done, ends))
        inside = flag(m, "inside", arrived.start, ends[-1])
        with m.If(arrived.start):
            m.d.sync += self.carried.eq(arrived.frame)
        word_rx = SEQ_BODY(receiver.word_rx.body)
        m.d.comb += [
            arrival.start.eq(arrived.start),
            arrival.seq.eq(arrived.seq),
            arrival.end.eq(ends[-1] & inside),
            arrival.good.eq(~self.corrupt),
            receiver.word_rx.valid.eq(arrived.word),
            word_rx.type.eq(SEQ_BODY(sender.word_tx.body).type),
            word_rx.seq.eq(arrived.seq),
            sender.word_rx.valid.eq(later(m, "back", receiver.word_tx.taken & ~self.lose_back, self.delay)),
            sender.word_rx.body.eq(later(m, "back_body", receiver.word_tx.body, self.delay)),
        ]
        return arrived, inside & ~ends.any()

    def _lemmas(self, m: Module, initialised: Any, ever_initialised: Any, arriving: Any) -> None:
        sender, receiver, window = self.sender, self.receiver, self.sender.window
        state, purging, seq_bits = sender.state, window.purging, sender.seq_bits
        # The oldest frame and its number, which for the receiver stand still from a flush to its INIT.
        base = Signal.like(self.read)
        base_seq = Signal(seq_bits)
        m.d.comb += [
            base.eq(Mux(initialised, sender.acked, later(m, "base", base))),
            base_seq.eq(Mux(initialised, sender.acked_seq, later(m, "base_seq", base_seq))),
        ]
        origin = Mux(purging & ~initialised, base, window.oldest)
        acked, finished, cursor, written, oldest = (
            self._from(origin, frame)
            for frame in (sender.acked, sender.finished, sender.cursor, window.written, window.oldest)
        )
        first_copy = sender.busy & sender.first_copy
        stepped = ever_initialised & ~initialised & ~purging
        resting = (acked == finished) & (acked == cursor) & ~sender.busy & ~sender.rewind_due

        def apart(earlier: Any, later_one: Any, frames: Any) -> Any:
            return (later_one - earlier)[:seq_bits] == frames[:seq_bits]

        m.d.comb += [
            self.pointers_ordered.eq(
                (written < self.depth)
                & (acked <= written)
                & (finished + first_copy <= written)
                & ((purging & ~sender.busy) | (acked <= finished))
                & (purging | (cursor <= finished + first_copy))
                & (self._from(sender.cursor, sender.finished + first_copy) < self.depth)
                & (~first_copy | (cursor == finished + 1))
                & (~sender.busy | (sender.numbered & (sender.acked == base)))
                & Mux(window.rewind, cursor == oldest, self.read == sender.cursor)
            ),
            self.states_agree.eq(
                (state <= TxState.FLUSH)
                & (~sender.llr_active | initialised)
                & (~initialised | ever_initialised)
                & (~purging | ((state == TxState.FLUSH) & sender.rewind_due & ever_initialised))
                & (sender.llr_active | purging | resting)
                & (ever_initialised == (receiver.state != RxState.OFF))
                & (
                    ever_initialised
                    | (
                        (SEQ_BODY(receiver.word_tx.body).type != WordType.INIT_ECHO)
                        & (self.wanted == sender.acked)
                    )
                )
            ),
            self.numbers_agree.eq(
                ~ever_initialised
                | (
                    apart(base_seq, receiver.next_seq, self._from(base, self.wanted))
                    & apart(base_seq, sender.acked_seq, Mux(stepped, self.depth, 0))
                    & (self._from(base, self.wanted) <= self._from(base, sender.finished))
                    & (self._from(base, sender.finished) < self.depth)
                    & ((state == TxState.FLUSH) | apart(sender.acked_seq, sender.cursor_seq, cursor - acked))
                )
            ),
            self.frame_tracked.eq(
                (~self.sending | sender.busy)
                & (sender.busy == (self.sending | later(m, "done", sender.departure.done)))
                & (ever_initialised | (sender.cursor_seq == sender.acked_seq))
                & (
                    ~arriving
                    | (
                        self.sending
                        & (self._from(self.carried, self.read) == 1)
                        & (~receiver.arrival.expected | (self.carried == self.wanted))
                    )
                )
            ),
        ]
