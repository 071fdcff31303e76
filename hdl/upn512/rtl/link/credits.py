"""Credit-based flow control: cumulative counts for each VC, and the handshake that aligns them."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.config import VCS
from upn512.protocol.link import CREDIT_BITS, QUIET_CYCLES, REPEAT_CYCLES, REPORT_CYCLES, WordType

from ..common.assertions import invariant
from ..common.pipeline import flop
from .layouts import CREDIT_BODY, EVENTS_LAYOUT, OfferedWord, ReceivedWord, Ticks, balance_signature


def _counts(body: Any) -> list[Any]:
    return [CREDIT_BODY(body)[f"vc{vc}"] for vc in range(VCS)]


def _is(word_rx: Any, word_type: WordType) -> Any:
    return word_rx.valid & (CREDIT_BODY(word_rx.body).type == word_type)


class CreditSender(wiring.Component):
    """Counts the credits consumed, and keeps the partner's limit.

    Members
    -------
    enable
        While it is low, there are no credits and no word is sent.
    first_count
        The count of consumed credits to start from.
    charge
        Consumes one credit of each of these VCs. The balance shows it two cycles later.
    empty
        Every charged frame has arrived, or never will. It must fall within a cycle of a charge.
    sent
        One credit of each of these VCs has gone onto the wire.
    sending
        A frame is going onto the wire. It must be high with `sent`.
    llr
        Frames leave with LLR.
    low_credit
        A VC has too few credits to go on.
    pause
        Start no frame, so that a report can be sent.
    resync
        Starts the handshake again.
    word_rx
        Received control words. CREDIT and CREDIT_ECHO have an effect.
    word_tx
        CC_INIT or CC_UPDATE, while one is due.
    balance
        The credits of each VC.
    events
        A pulse for each event that this block sees.
    """

    def __init__(
        self,
        *,
        bits: int = CREDIT_BITS,
        quiet: int = QUIET_CYCLES,
        period: int = REPEAT_CYCLES,
        busy_period: int = REPORT_CYCLES,
    ) -> None:
        if period.bit_count() != 1 or not 0 < quiet < period:
            raise ValueError(f"the period must be a power of two above {quiet} quiet cycles, not {period}")
        if busy_period.bit_count() != 1:
            raise ValueError(f"the period of a busy sender must be a power of two, not {busy_period}")
        self.bits, self.quiet, self.period, self.busy_period = bits, quiet, period, busy_period
        super().__init__(
            {
                "enable": In(1),
                "first_count": In(bits),
                "charge": In(VCS),
                "empty": In(1),
                "sent": In(VCS),
                "sending": In(1),
                "llr": In(1),
                "low_credit": In(1),
                "pause": Out(1),
                "resync": In(1),
                "word_rx": In(ReceivedWord),
                "word_tx": Out(OfferedWord),
                "balance": Out(balance_signature(bits)),
                "events": Out(EVENTS_LAYOUT),
            }
        )
        self.consumed = [Signal(bits, name=f"consumed{vc}") for vc in range(VCS)]
        self.departed = [Signal(bits, name=f"departed{vc}") for vc in range(VCS)]
        self.limit = [Signal(bits, name=f"limit{vc}") for vc in range(VCS)]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        echo = _is(self.word_rx, WordType.CREDIT_ECHO)
        synced = self.balance.synced
        # With LLR a busy sender does not report, so a handshake returns what was lost before LLR came up.
        may_have_leaked = Signal()
        m.d.sync += may_have_leaked.eq(synced & ~self.llr & (may_have_leaked | self.sending))
        usable = self.enable & ~self.resync & ~(may_have_leaked & self.llr)
        m.d.sync += synced.eq(usable & (synced | echo))
        m.d.comb += self.events.credit_sync.eq(usable & ~synced & echo)

        for vc, (consumed, limit) in enumerate(zip(self.consumed, self.limit, strict=True)):
            m.d.sync += consumed.eq(Mux(self.enable, consumed + self.charge[vc], self.first_count))
            with m.If(echo | _is(self.word_rx, WordType.CREDIT)):
                m.d.sync += limit.eq(_counts(self.word_rx.body)[vc])
            # The top quarter of the range is a debt: frames sent before credits were on overdrew the buffer.
            balance = Signal(self.bits, name=f"balance{vc}")
            m.d.comb += balance.eq(limit - consumed)
            m.d.sync += self.balance.available[vc].eq(Mux(synced & ~balance[-2:].all(), balance, 0))
        self._report(m)
        return m

    def _report(self, m: Module) -> None:
        """Report the credits that have left for good, on a line so quiet that no frame is overtaken."""
        synced, taken = self.balance.synced, self.word_tx.taken
        for vc, departed in enumerate(self.departed):
            m.d.sync += departed.eq(Mux(self.empty, self.consumed[vc], departed + self.sent[vc]))
            m.d.comb += _counts(self.word_tx.body)[vc].eq(departed)

        # `taken` comes late in the cycle, so the count restarts in the next, and stands for 0 until then.
        since_report = Signal(self.busy_period.bit_length())
        counts = synced & ~self.llr & ~taken
        counted = flop(m, counts, "counted")
        overdue = counted & since_report[-1]
        m.d.sync += [
            since_report.eq(Mux(counted, since_report + ~overdue, 1)),
            self.pause.eq(counts & (self.pause | (overdue & self.low_credit))),
        ]

        quiet = self.empty | (self.pause & synced & ~self.sending)
        idle = Signal(range(self.period))
        report_pending = Signal()
        with m.If(self.enable & quiet):
            m.d.sync += [
                idle.eq(idle + 1),
                report_pending.eq((idle == self.quiet) | (report_pending & ~taken)),
            ]
        with m.Else():
            m.d.sync += [idle.eq(0), report_pending.eq(0)]
        m.d.comb += [
            self.word_tx.valid.eq(report_pending & quiet),
            CREDIT_BODY(self.word_tx.body).type.eq(Mux(synced, WordType.CC_UPDATE, WordType.CC_INIT)),
        ]


class CreditReceiver(wiring.Component):
    """Advertises a limit for each VC: the credits received, plus the cells that are free.

    `held` keeps counting while credits are off, so a handshake at any time finds the true free space.

    Members
    -------
    enable
        While it is low, no word is sent.
    ticks
        The period of CREDIT.
    charged
        For each VC, the cells of a frame that has just been accepted.
    freed
        For each VC, the cells that the user has just given back.
    word_rx
        Received control words. CC_INIT and CC_UPDATE have an effect.
    word_tx
        CREDIT or CREDIT_ECHO, while one is due.
    held
        For each VC, the cells that received frames still hold.
    """

    def __init__(self, *, credits: int, amount: Any, bits: int = CREDIT_BITS) -> None:
        if not 0 < credits <= 1 << bits - 1:
            raise ValueError(f"{bits}-bit counts cannot advertise {credits} credits")
        self.credits, self.bits = credits, bits
        super().__init__(
            {
                "enable": In(1),
                "ticks": In(Ticks),
                "charged": In(data.ArrayLayout(amount, VCS)),
                "freed": In(data.ArrayLayout(amount, VCS)),
                "word_rx": In(ReceivedWord),
                "word_tx": Out(OfferedWord),
                "held": Out(data.ArrayLayout(bits, VCS)),
            }
        )
        self.received = [Signal(bits, name=f"received{vc}") for vc in range(VCS)]
        self.synced = Signal()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        init = _is(self.word_rx, WordType.CC_INIT)
        report = init | _is(self.word_rx, WordType.CC_UPDATE)
        for vc, received in enumerate(self.received):
            held = self.held[vc]
            limit = Signal(self.bits, name=f"limit{vc}")
            m.d.sync += [
                held.eq(held + (self.charged[vc] - self.freed[vc])),
                received.eq(Mux(report, _counts(self.word_rx.body)[vc], received + self.charged[vc])),
                limit.eq(received - held + self.credits),
            ]
            m.d.comb += _counts(self.word_tx.body)[vc].eq(limit)
            invariant(m, self.freed[vc] <= held + self.charged[vc], f"VC {vc} frees only cells that it holds")

        # Each flag follows its cause by two cycles, as `limit` does.
        report_received = Signal()
        init_received = Signal()
        any_freed = Signal()
        echo_pending = Signal()
        changed = Signal()
        due = Signal()
        not_sent = ~self.word_tx.taken
        m.d.sync += [
            report_received.eq(report),
            init_received.eq(init),
            any_freed.eq(self.freed.as_value().any()),
            self.synced.eq(self.enable & (self.synced | report_received)),
            echo_pending.eq(self.enable & (init_received | (echo_pending & not_sent))),
            changed.eq(any_freed | report_received | (changed & not_sent)),
            due.eq(self.ticks.spacing | init_received | (due & not_sent)),
        ]
        m.d.comb += [
            self.word_tx.valid.eq(self.synced & (due | changed)),
            self.word_tx.urgent.eq(self.synced & due),
            CREDIT_BODY(self.word_tx.body).type.eq(Mux(echo_pending, WordType.CREDIT_ECHO, WordType.CREDIT)),
        ]
        return m
