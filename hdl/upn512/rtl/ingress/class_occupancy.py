"""Finds the traffic classes that fill a port's buffers, for priority flow control."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS
from upn512.protocol.pause import CLASS_SETTINGS, PRIORITIES

from ..common.assertions import invariant
from ..common.bitsets import gate
from ..link.pause import hysteresis
from .credit_return import BufferCredits
from .parser import Parsed

CLASS_SETTINGS_LAYOUT = data.StructLayout({setting.name: setting.bits for setting in CLASS_SETTINGS})


class ClassOccupancy(wiring.Component):
    """Counts the cells that each traffic class holds in both buffers.

    Members
    -------
    settings
        The thresholds.
    i
        The frames that both buffers see.
    frames, contributions
        The two buffers.
    congested
        The priorities whose class has passed `class_xoff`, and has not yet come down to `class_xon`.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        buffer = In(BufferCredits(config))
        super().__init__(
            {
                "settings": In(CLASS_SETTINGS_LAYOUT),
                "i": In(Parsed(config)),
                "frames": buffer,
                "contributions": buffer,
                "congested": Out(PRIORITIES),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, buffers = self.config, (self.frames, self.contributions)
        kept = self.i.charged & (self.frames.kept | self.contributions.kept)
        full = []
        for index in range(config.traffic_classes):
            came = Signal.like(self.frames.cells, name=f"came{index}")
            left = Signal(len(came) + 1, name=f"left{index}")
            change = Signal(signed(len(left) + 1), name=f"change{index}")
            cells = Signal(range(VCS * (VCS * config.credits + config.max_frame_cells)), name=f"cells{index}")
            m.d.sync += [
                came.eq(gate(kept & (self.i.route.tclass == index), self.frames.cells)),
                left.eq(sum(gate(buffer.released_class == index, buffer.released) for buffer in buffers)),
                change.eq(came - left),
                cells.eq(cells + change),
            ]
            invariant(m, cells + change >= 0, f"class {index} frees only cells that it holds")
            full.append(
                hysteresis(m, cells, self.settings.class_xoff, self.settings.class_xon, f"full{index}")
            )
        m.d.comb += self.congested.eq(
            Cat(full[min(priority, len(full) - 1)] for priority in range(PRIORITIES))
        )
        return m
