"""Credits never overflow a buffer."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal

from upn512.rtl.link.credits import CreditReceiver, CreditSender

from .harness import Harness, flag, later


class CreditHarness(Harness):
    """A credit sender and receiver, with cells that wait in a replay buffer between them.

    The solver chooses the VC under watch, when cells are sent, delivered, flushed and freed, which words
    are lost, when either end starts its handshake again, and the first count.
    """

    def __init__(self, *, credits: int = 4, bits: int = 3, delay: int = 2) -> None:
        self.spender = CreditSender(bits=bits, quiet=1, period=4)
        self.lender = CreditReceiver(credits=credits, amount=1, bits=bits)
        self.delay = delay
        choices = "any_vc push deliver flush free speak answer lose_forward lose_back remind restart forget"
        super().__init__(
            choices=dict.fromkeys(choices.split(), 1) | {"first_count": bits},
            holds=("never_overflows", "never_overpromises"),
            reaches=("buffer_full", "full_after_flush", "count_wrapped"),
            lemmas=("held_agrees", "silent_until_reported", "limits_trail_the_truth"),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.spender = spender = self.spender
        m.submodules.lender = lender = self.lender
        running = flag(m, "running", 1)
        vc = flag(m, "vc", ~running & self.any_vc)
        waiting = Signal(spender.bits)
        held = Signal(spender.bits)

        # `available` shows a charge two cycles late, so the last one counts against it.
        charge = Signal()
        available = spender.available[vc]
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
            spender.enable.eq(running),
            spender.first_count.eq(self.first_count),
            spender.charge.eq(charge << vc),
            spender.empty.eq(waiting == 0),
            spender.lost.eq(self.restart),
            lender.enable.eq(~self.forget),
            lender.spacing.eq(self.remind),
            lender.charged.eq(arrives << vc),
            lender.freed.eq(frees << vc),
        ]
        for name, speaker, listener, speaks, lost in (
            ("forward", spender, lender, self.speak, self.lose_forward),
            ("back", lender, spender, self.answer, self.lose_back),
        ):
            m.d.comb += [
                speaker.say.taken.eq(speaker.say.valid & speaks),
                listener.heard.valid.eq(later(m, name, speaker.say.taken & ~lost, self.delay)),
                listener.heard.body.eq(later(m, f"{name}_body", speaker.say.body, self.delay)),
            ]

        full = held == lender.credits
        consumed, limit, received = (
            Mux(vc, *counts[::-1]) for counts in (spender.consumed, spender.limit, lender.received)
        )
        m.d.comb += [
            self.never_overflows.eq(held <= lender.credits),
            self.never_overpromises.eq(available <= lender.credits),
            self.buffer_full.eq(full),
            self.full_after_flush.eq(full & flag(m, "flushed", flushes)),
            self.count_wrapped.eq(full & flag(m, "wrapped", charge & consumed.all())),
        ]

        def balance(count: Any) -> Any:
            return (count - consumed)[: spender.bits]

        reported = flag(m, "reported", lender.heard.valid)
        advertised = flag(m, "advertised", spender.heard.valid)
        under_way = waiting + sum(travelling) + held
        truth = balance(received - held + lender.credits)
        m.d.comb += [
            self.held_agrees.eq(lender.held[vc] == held),
            self.silent_until_reported.eq(
                (running | ~reported)
                & (reported | ~(lender.synced | advertised))
                & (advertised | ~(spender.synced | under_way.any()))
            ),
            self.limits_trail_the_truth.eq(
                (~reported | (truth + under_way <= lender.credits))
                & (~advertised | (balance(limit) <= truth))
            ),
        ]
        return m
