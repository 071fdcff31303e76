"""Hands the credits of frames that left, or were dropped, back to the link."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS

from ..common.bitsets import gate
from .buffer import credits_layout


class CreditReturn(wiring.Component):
    """Merges credit_return into one credit a cycle for each VC, twice the most that a link can use."""

    def __init__(self, config: SwitchConfig, sources: int) -> None:
        self.config = config
        super().__init__(
            {"sources": In(data.ArrayLayout(credits_layout(config), sources)), "freed": Out(VCS)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        most = len(self.sources) * self.config.max_frame_cells
        for vc in range(VCS):
            arriving, owed = (
                Signal(range(most + 1), name=f"arriving{vc}"),
                Signal(range(4 * most), name=f"owed{vc}"),
            )
            m.d.sync += [
                arriving.eq(sum(gate(credits.vc == vc, credits.cells) for credits in self.sources)),
                owed.eq(owed + arriving - owed.any()),
                self.freed[vc].eq(owed.any()),
            ]
        return m
