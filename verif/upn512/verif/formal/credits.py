"""Credits never overflow a buffer."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal

from upn512.rtl.link.credits import CreditReceiver, CreditSender

from .harness import Harness, flag, later


class CreditHarness(Harness):
    """A credit sender and receiver, with cells that wait in a replay buffer between them.

    The solver chooses the VC under watch, when cells are sent, delivered, flushed and freed, which words
    are lost, whether LLR is on, when either end starts its handshake again, and the first count.
    """

    def __init__(self, *, credits: int = 4, bits: int = 3, delay: int = 2) -> None:
        self.credit_sender = CreditSender(bits=bits, quiet=1, period=4, busy_period=2)
        self.credit_receiver = CreditReceiver(credits=credits, amount=1, bits=bits)
        self.delay = delay
        choices = "any_vc push deliver flush free tick restart disable_receiver llr low_credit"
        choices += " send_forward send_back lose_forward lose_back"
        super().__init__(
            choices=dict.fromkeys(choices.split(), 1) | {"first_count": bits},
            holds=("never_overflows", "never_overpromises"),
            reaches=("buffer_full", "full_after_flush", "count_wrapped"),
            lemmas=("held_agrees", "silent_until_reported", "limits_trail_the_truth", "reports_trail"),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.credit_sender = credit_sender = self.credit_sender
        m.submodules.credit_receiver = credit_receiver = self.credit_receiver
        running = flag(m, "running", 1)
        vc = flag(m, "vc", ~running & self.any_vc)
        waiting = Signal(credit_sender.bits)
        held = Signal(credit_sender.bits)

        # `available` shows a charge two cycles late, so the last one counts against it.
        charge = Signal()
        available = credit_sender.balance.available[vc]
        m.d.comb += charge.eq(self.push & (available > later(m, "charged", charge)))
        leaves = waiting.any() & self.deliver
        flushes = waiting.any() & self.flush & ~self.deliver
        # A frame is booked a cycle later than a word that was sent with it.
        travelling = Signal(self.delay + 1)
        m.d.sync += travelling.eq(Cat(leaves, travelling))
        arrives = travelling[-1]
        frees = held.any() & self.free
        m.d.sync += [waiting.eq(waiting + charge - leaves - flushes), held.eq(held + arrives - frees)]
        m.d.comb += [
            credit_sender.enable.eq(running),
            credit_sender.first_count.eq(self.first_count),
            credit_sender.charge.eq(charge << vc),
            credit_sender.empty.eq(waiting == 0),
            credit_sender.sent.eq(leaves << vc),
            credit_sender.sending.eq(leaves),
            credit_sender.llr.eq(self.llr),
            credit_sender.low_credit.eq(self.low_credit),
            credit_sender.resync.eq(self.restart),
            credit_receiver.enable.eq(~self.disable_receiver),
            credit_receiver.ticks.spacing.eq(self.tick),
            credit_receiver.charged.eq(arrives << vc),
            credit_receiver.freed.eq(frees << vc),
        ]
        for name, source, sink, sends, lost in (
            ("forward", credit_sender, credit_receiver, self.send_forward, self.lose_forward),
            ("back", credit_receiver, credit_sender, self.send_back, self.lose_back),
        ):
            m.d.comb += [
                source.word_tx.taken.eq(source.word_tx.valid & sends),
                sink.word_rx.valid.eq(later(m, name, source.word_tx.taken & ~lost, self.delay)),
                sink.word_rx.body.eq(later(m, f"{name}_body", source.word_tx.body, self.delay)),
            ]

        full = held == credit_receiver.credits
        consumed, limit, received = (
            Mux(vc, *counts[::-1])
            for counts in (credit_sender.consumed, credit_sender.limit, credit_receiver.received)
        )
        m.d.comb += [
            self.never_overflows.eq(held <= credit_receiver.credits),
            self.never_overpromises.eq(available <= credit_receiver.credits),
            self.buffer_full.eq(full),
            self.full_after_flush.eq(full & flag(m, "flushed", flushes)),
            self.count_wrapped.eq(full & flag(m, "wrapped", charge & consumed.all())),
        ]

        def balance(count: Any) -> Any:
            return (count - consumed)[: credit_sender.bits]

        def behind(count: Any) -> Any:
            return (consumed - count)[: credit_sender.bits]

        departed = Mux(vc, *credit_sender.departed[::-1])
        reported = flag(m, "reported", credit_receiver.word_rx.valid)
        advertised = flag(m, "advertised", credit_sender.word_rx.valid)
        under_way = waiting + sum(travelling) + held
        truth = balance(received - held + credit_receiver.credits)
        m.d.comb += [
            self.reports_trail.eq(
                ~reported
                | ((waiting <= behind(departed)) & (behind(departed) + sum(travelling) <= behind(received)))
            ),
            self.held_agrees.eq(credit_receiver.held[vc] == held),
            self.silent_until_reported.eq(
                (running | ~reported)
                & (reported | ~(credit_receiver.synced | advertised))
                & (advertised | ~(credit_sender.balance.synced | under_way.any()))
            ),
            self.limits_trail_the_truth.eq(
                (~reported | (truth + under_way <= credit_receiver.credits))
                & (~advertised | (balance(limit) <= truth))
            ),
        ]
        return m
