"""Credit-based flow control: cumulative counts for each VC, and the handshake that aligns them."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.config import VCS
from upn512.protocol.link import CREDIT_BITS, QUIET_CYCLES, REPEAT_CYCLES, WordType

from .layouts import CREDIT_BODY, EVENTS_LAYOUT, OfferedWord, ReceivedWord


def _counts(body: Any) -> list[Any]:
    return [CREDIT_BODY(body)[f"vc{vc}"] for vc in range(VCS)]


def _is(word_rx: Any, word_type: WordType) -> Any:
    return word_rx.valid & (CREDIT_BODY(word_rx.body).type == word_type)


class CreditSender(wiring.Component):
    """Counts the credits consumed and holds the partner's limit.

    `charge` takes one credit of a VC and shows in `available` two cycles later. `available` is 0
    until the handshake completes; `lost` starts it again. `empty` says that every charged frame has
    arrived or never will, and must fall within a cycle of a charge.
    """

    def __init__(
        self, *, bits: int = CREDIT_BITS, quiet: int = QUIET_CYCLES, period: int = REPEAT_CYCLES
    ) -> None:
        if period.bit_count() != 1 or not 0 < quiet < period:
            raise ValueError(f"the period must be a power of two above {quiet} quiet cycles, not {period}")
        self.bits, self.quiet, self.period = bits, quiet, period
        super().__init__(
            {
                "enable": In(1),
                "first_count": In(bits),
                "charge": In(VCS),
                "empty": In(1),
                "lost": In(1),
                "word_rx": In(ReceivedWord),
                "word_tx": Out(OfferedWord),
                "synced": Out(1),
                "available": Out(data.ArrayLayout(bits, VCS)),
                "events": Out(EVENTS_LAYOUT),
            }
        )
        self.consumed = [Signal(bits, name=f"consumed{vc}") for vc in range(VCS)]
        self.limit = [Signal(bits, name=f"limit{vc}") for vc in range(VCS)]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        echo = _is(self.word_rx, WordType.CREDIT_ECHO)
        usable = self.enable & ~self.lost
        m.d.sync += self.synced.eq(usable & (self.synced | echo))
        m.d.comb += self.events.credit_sync.eq(usable & ~self.synced & echo)

        for vc, (consumed, limit) in enumerate(zip(self.consumed, self.limit, strict=True)):
            m.d.sync += consumed.eq(Mux(self.enable, consumed + self.charge[vc], self.first_count))
            with m.If(echo | _is(self.word_rx, WordType.CREDIT)):
                m.d.sync += limit.eq(_counts(self.word_rx.body)[vc])
            # The top quarter of the range is a debt: frames sent before credits were on overdrew the buffer.
            balance = Signal(self.bits, name=f"balance{vc}")
            m.d.comb += [balance.eq(limit - consumed), _counts(self.word_tx.body)[vc].eq(consumed)]
            m.d.sync += self.available[vc].eq(Mux(self.synced & ~balance[-2:].all(), balance, 0))

        # The count is reported only by an empty sender, so the report never overtakes a frame.
        idle = Signal(range(self.period))
        owed = Signal()
        with m.If(self.enable & self.empty):
            m.d.sync += [idle.eq(idle + 1), owed.eq((idle == self.quiet) | (owed & ~self.word_tx.taken))]
        with m.Else():
            m.d.sync += [idle.eq(0), owed.eq(0)]
        m.d.comb += [
            self.word_tx.valid.eq(owed & self.empty),
            CREDIT_BODY(self.word_tx.body).type.eq(Mux(self.synced, WordType.CC_UPDATE, WordType.CC_INIT)),
        ]
        return m


class CreditReceiver(wiring.Component):
    """Advertises, for each VC, the credits received plus the buffer that is free.

    `held` runs on while credits are off, so a handshake at any time finds the true free space.
    """

    def __init__(self, *, credits: int, amount: Any, bits: int = CREDIT_BITS) -> None:
        if not 0 < credits <= 1 << bits - 1:
            raise ValueError(f"{bits}-bit counts cannot advertise {credits} credits")
        self.credits, self.bits = credits, bits
        super().__init__(
            {
                "enable": In(1),
                "spacing_tick": In(1),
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

        # Each flag follows its cause by two cycles, as `limit` does.
        reported = Signal()
        asked = Signal()
        returned = Signal()
        echo_owed = Signal()
        changed = Signal()
        due = Signal()
        kept = ~self.word_tx.taken
        m.d.sync += [
            reported.eq(report),
            asked.eq(init),
            returned.eq(self.freed.as_value().any()),
            self.synced.eq(self.enable & (self.synced | reported)),
            echo_owed.eq(self.enable & (asked | (echo_owed & kept))),
            changed.eq(returned | reported | (changed & kept)),
            due.eq(self.spacing_tick | asked | (due & kept)),
        ]
        m.d.comb += [
            self.word_tx.valid.eq(self.synced & (due | changed)),
            self.word_tx.urgent.eq(self.synced & due),
            CREDIT_BODY(self.word_tx.body).type.eq(Mux(echo_owed, WordType.CREDIT_ECHO, WordType.CREDIT)),
        ]
        return m
