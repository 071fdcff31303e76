"""The receiving half of link layer retry."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.link import SEQ_BITS, RxState, WordType

from .layouts import EVENTS_LAYOUT, SEQ_BODY, Arrival, OfferedWord, ReceivedWord, Ticks


def _is_sum(total: Any, number: Any, carry: Any) -> Any:
    """Whether `total` is `number` plus a bit. Each place's carry follows from its bits, so none ripples."""
    return (total ^ number) == Cat(carry, (number & ~total)[:-1])


class LlrReceiver(wiring.Component):
    """Accepts frames in order and answers with ACK, NACK, INIT_ECHO and RESTART.

    One frame may end in the cycle in which the next starts.

    Members
    -------
    enable
        While it is low, the state is OFF and no word is sent.
    ticks
        The periods of ACK and RESTART.
    word_rx
        Received control words. Only INIT has an effect.
    word_tx
        The word to send.
    arrival
        The start, number and end of each LLR frame, and whether it is the expected one.
    state
        The receiver's state.
    events
        A pulse for each event that this block sees.
    """

    def __init__(self, *, seq_bits: int = SEQ_BITS) -> None:
        if not 2 <= seq_bits <= SEQ_BITS:
            raise ValueError(f"sequence numbers have 2 to {SEQ_BITS} bits, not {seq_bits}")
        self.seq_bits = seq_bits
        super().__init__(
            {
                "enable": In(1),
                "ticks": In(Ticks),
                "word_rx": In(ReceivedWord),
                "word_tx": Out(OfferedWord),
                "arrival": In(Arrival),
                "state": Out(RxState),
                "events": Out(EVENTS_LAYOUT),
            }
        )
        self.next_seq = Signal(seq_bits)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        arrival, events, state = self.arrival, self.events, self.state
        word = SEQ_BODY(self.word_rx.body)
        init = Signal()
        accepted = Signal()
        active = state != RxState.OFF
        intact = arrival.good | arrival.poisoned
        m.d.comb += [
            init.eq(self.word_rx.valid & (word.type == WordType.INIT)),
            accepted.eq(arrival.end & arrival.expected & intact),
            events.llr_rx_init_ctl_os.eq(init),
            events.llr_rx_ok.eq(arrival.end & arrival.good),
            events.llr_rx_poisoned.eq(arrival.end & arrival.poisoned),
            events.llr_rx_bad.eq(arrival.end & ~intact),
            events.llr_rx_expected_seq_good.eq(accepted & arrival.good),
            events.llr_rx_expected_seq_poisoned.eq(accepted & arrival.poisoned),
            events.llr_rx_expected_seq_bad.eq(arrival.end & arrival.expected & ~intact),
        ]

        # A frame's number is compared at its start; gaps and duplicates are told apart a cycle later.
        number = arrival.seq[: self.seq_bits]
        distance = Signal(self.seq_bits)
        step = Signal(self.seq_bits)
        previous = Signal(self.seq_bits)
        any_previous = Signal()
        started = Signal()
        older = Signal()
        m.d.comb += [distance.eq(number - self.next_seq), step.eq(previous - number)]
        m.d.sync += started.eq(arrival.start & active)
        repeated = Signal()
        with m.If(arrival.start):
            m.d.sync += [
                arrival.expected.eq(active & _is_sum(number, self.next_seq, accepted)),
                older.eq(distance[-1] | (number == self.next_seq)),
                repeated.eq(any_previous & ~step[-1]),
                previous.eq(number),
                any_previous.eq(1),
            ]
        m.d.comb += [
            events.llr_rx_duplicate_seq.eq(started & ~arrival.expected & older),
            events.llr_rx_missing_seq.eq(started & ~arrival.expected & ~older),
            events.llr_rx_replay.eq(started & repeated),
        ]

        echo_pending = self._respond(m, accepted)
        with m.If(accepted):
            m.d.sync += [self.next_seq.eq(self.next_seq + 1), state.eq(RxState.SEND_ACKS)]
        with m.Elif(
            events.llr_rx_expected_seq_bad | (events.llr_rx_missing_seq & (state == RxState.SEND_ACKS))
        ):
            m.d.sync += state.eq(RxState.SEND_NACK)

        with m.If(init | ~self.enable):
            m.d.sync += [
                state.eq(Mux(self.enable, RxState.SEND_ACKS, RxState.OFF)),
                echo_pending.eq(self.enable),
                self.next_seq.eq(word.seq),
                arrival.expected.eq(0),
                started.eq(0),
                any_previous.eq(0),
            ]
        return m

    def _respond(self, m: Module, accepted: Any) -> Any:
        """Offer the word that the state calls for. Return the flag that asks for an echo."""
        word_tx, state, events = self.word_tx, self.state, self.events
        word = SEQ_BODY(word_tx.body)
        echo_pending = Signal()
        changed = Signal()
        due = Signal()
        m.d.comb += word.seq.eq((self.next_seq - ~echo_pending)[: self.seq_bits])
        with m.If(echo_pending):
            m.d.comb += [
                word.type.eq(WordType.INIT_ECHO),
                word_tx.urgent.eq(1),
                events.llr_tx_init_echo_ctl_os.eq(word_tx.taken),
            ]
        with m.Elif(state == RxState.SEND_NACK):
            m.d.comb += [
                word.type.eq(WordType.NACK),
                word_tx.urgent.eq(1),
                events.llr_tx_nack_ctl_os.eq(word_tx.taken),
            ]
            with m.If(word_tx.taken):
                m.d.sync += state.eq(RxState.NACK_SENT)
        with m.Elif(state == RxState.SEND_ACKS):
            m.d.comb += [
                word.type.eq(WordType.ACK),
                word_tx.urgent.eq(due),
                events.llr_tx_ack_ctl_os.eq(word_tx.taken),
            ]
        with m.Elif(state == RxState.OFF):
            m.d.comb += [word.type.eq(WordType.RESTART), word.seq.eq(0), word_tx.urgent.eq(due)]
        m.d.comb += word_tx.valid.eq(word_tx.urgent | (changed & (state == RxState.SEND_ACKS)))

        tick = Mux(state == RxState.OFF, self.ticks.repeat, self.ticks.spacing)
        m.d.sync += [
            echo_pending.eq(echo_pending & ~word_tx.taken),
            changed.eq(accepted | (changed & ~events.llr_tx_ack_ctl_os)),
            due.eq(self.enable & (tick | (due & ~word_tx.taken))),
        ]
        return echo_pending
