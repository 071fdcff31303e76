"""Timeouts and periodic ticks."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.link import REPEAT_CYCLES

from .layouts import SETTINGS_LAYOUT, Ticks


def timeout(m: Module, name: str, running: Any, limit: Any) -> Any:
    """A flag that is high once `running` has been high for more than `limit` cycles. 0 is never."""
    count = Signal(len(limit), name=f"{name}_cycles")
    expired = Signal(name=f"{name}_expired")
    with m.If(running):
        m.d.sync += count.eq(count + 1)
        m.d.sync += expired.eq(limit.any() & (expired | (count >= limit)))
    with m.Else():
        m.d.sync += [count.eq(0), expired.eq(0)]
    return expired


class Ticker(wiring.Component):
    """Makes the periodic ticks.

    Members
    -------
    settings
        The link's settings.
    ticks
        The periods of repeated control words.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__({"settings": In(SETTINGS_LAYOUT), "ticks": Out(Ticks)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        beats = self.settings.ctlos_target_spacing[self.config.beat_bytes.bit_length() - 1 :]
        elapsed = Signal(len(beats), init=1)
        # At least 16 cycles apart, or due words alone could fill the line.
        due = (elapsed >= beats) & elapsed[4:].any()
        m.d.sync += [self.ticks.spacing.eq(due), elapsed.eq(elapsed + 1)]
        with m.If(due):
            m.d.sync += elapsed.eq(1)

        phase = Signal(range(REPEAT_CYCLES))
        m.d.sync += [phase.eq(phase + 1), self.ticks.repeat.eq(phase == 0)]
        return m
