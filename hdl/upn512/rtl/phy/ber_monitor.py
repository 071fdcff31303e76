"""The high-BER monitor (rule Y6)."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig

from ..common.pipeline import flop


class BerMonitor(wiring.Component):
    """Counts bad sync headers in windows of a fixed number of blocks.

    Members
    -------
    lock
        While it is low, the monitor starts afresh.
    tested
        A word of blocks has arrived.
    bad
        Those of its blocks whose sync header is bad.
    high_ber
        Set when a window's count reaches the limit, and cleared by a window that ends under it.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.mode = mode = config.line_mode
        self.words = mode.high_ber_blocks(config.marker_codewords) // mode.lanes
        super().__init__({"lock": In(1), "tested": In(1), "bad": In(mode.lanes), "high_ber": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        limit = self.mode.high_ber_syncs
        tested, bad = flop(m, self.tested, "was_tested"), flop(m, self.bad, "was_bad")
        words, count = Signal(range(self.words)), Signal(range(limit + len(bad)))
        last, reached = Signal(), count >= limit
        with m.If(tested):
            m.d.sync += [
                words.eq(Mux(last, 0, words + 1)),
                last.eq(words == self.words - 2),
                count.eq(Mux(last, sum(bad), count + Mux(reached, 0, sum(bad)))),
                self.high_ber.eq(reached | self.high_ber & ~last),
            ]
        with m.If(~self.lock):
            m.d.sync += [words.eq(0), last.eq(0), count.eq(0), self.high_ber.eq(0)]
        return m
