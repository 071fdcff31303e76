"""Timeouts, periodic ticks and signal detection."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.link import REPEAT_CYCLES, SIGNAL_CYCLES, Char

from .layouts import EVENTS_LAYOUT, SETTINGS_LAYOUT, Ticks, chars_signature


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


class LineMonitor(wiring.Component):
    """Makes the periodic ticks, and detects signal loss.

    Members
    -------
    settings
        The link's settings.
    line
        The received beat.
    ticks
        The periods of repeated control words.
    signal_lost
        The receiver sees fault ordered sets or error characters.
    events
        A pulse for each event that this block sees.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__(
            {
                "settings": In(SETTINGS_LAYOUT),
                "line": In(chars_signature(config)),
                "ticks": Out(Ticks),
                "signal_lost": Out(1),
                "events": Out(EVENTS_LAYOUT),
            }
        )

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

        faulty = Signal()
        streak = Signal(range(SIGNAL_CYCLES))
        m.d.sync += faulty.eq(self.line.control[0] & self.line.chars[:8].matches(Char.SEQUENCE, Char.ERROR))
        m.d.sync += streak.eq(0)
        with m.If(faulty != self.signal_lost):
            m.d.sync += streak.eq(streak + 1)
            with m.If(streak == SIGNAL_CYCLES - 1):
                m.d.sync += self.signal_lost.eq(faulty)
                m.d.comb += self.events.signal_loss.eq(faulty)
        return m
