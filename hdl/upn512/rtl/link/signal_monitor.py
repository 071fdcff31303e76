"""Link faults and signal loss."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.link import (
    FAULT_SEQUENCES,
    LOCAL_FAULT,
    REMOTE_FAULT,
    SIGNAL_CYCLES,
    fault_beats,
    garbling_chars,
)

from ..common.pipeline import flop
from .layouts import EVENTS_LAYOUT, LinkFault, chars_signature


class SignalMonitor(wiring.Component):
    """Detects local and remote fault (rule L31) and signal loss (rule L6).

    Members
    -------
    line
        The received beat.
    fault
        The link fault that is set, if any.
    signal_lost
        A link fault is set, or beat after beat begins with a character that means no signal.
    events
        A pulse for each event that this block sees.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__(
            {
                "line": In(chars_signature(config)),
                "fault": Out(LinkFault),
                "signal_lost": Out(1),
                "events": Out(EVENTS_LAYOUT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._detect_faults(m)
        lost = self._garbled(m) | self.fault.local | self.fault.remote
        m.d.sync += self.signal_lost.eq(lost)
        m.d.comb += self.events.signal_loss.eq(lost & ~self.signal_lost)
        return m

    def _places_of(self, m: Module, sequence: bytes, name: str) -> Any:
        """A bit for each four lanes of the beat before, set if they held this ordered set."""
        line, size = self.line, len(sequence)
        matches = (
            (line.control.word_select(place, size) == 1)
            & (line.chars.word_select(place, 8 * size) == int.from_bytes(sequence, "little"))
            for place in range(self.config.beat_bytes // size)
        )
        return flop(m, Cat(matches), name)

    def _detect_faults(self, m: Module) -> None:
        local = self._places_of(m, LOCAL_FAULT, "local_sequences")
        remote = self._places_of(m, REMOTE_FAULT, "remote_sequences")
        quiet = Signal(range(fault_beats(self.config)))  # beats since the last fault sequence
        counted = Signal(range(FAULT_SEQUENCES))
        counting_remote = Signal()
        total = Signal(range(FAULT_SEQUENCES + len(local)))
        m.d.comb += total.eq(Mux(counting_remote == remote.any(), counted, 0) + sum(local | remote))

        m.d.sync += quiet.eq(Mux((local | remote).any(), 0, quiet + 1))
        with m.If(local.any() & remote.any()):
            m.d.sync += counted.eq(0)
        with m.Elif((local | remote).any()):
            m.d.sync += [counted.eq(total), counting_remote.eq(remote.any())]
            with m.If(total >= FAULT_SEQUENCES):
                m.d.sync += [self.fault.local.eq(local.any()), self.fault.remote.eq(remote.any())]
        with m.Elif(quiet.all()):
            m.d.sync += [counted.eq(0), self.fault.local.eq(0), self.fault.remote.eq(0)]

    def _garbled(self, m: Module) -> Any:
        """A flag that `SIGNAL_CYCLES` bad beats in a row set, and as many good ones clear."""
        lead = self.line.chars[:8]
        bad = flop(m, self.line.control[0] & lead.matches(*garbling_chars(self.config)), "bad")
        garbled = Signal()
        streak = Signal(range(SIGNAL_CYCLES))
        m.d.sync += streak.eq(0)
        with m.If(bad != garbled):
            m.d.sync += streak.eq(streak + 1)
            with m.If(streak == SIGNAL_CYCLES - 1):
                m.d.sync += garbled.eq(bad)
        return garbled
