"""Aligned beats to checked frames without their FCS."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, MIN_FRAME_BYTES
from upn512.protocol.link import POISON, Char

from ..common.beats import beat_layout
from .checks import FCS_BITS, FCS_START, bytes_of, fcs_advance, fcs_after, lane_of, table
from .layouts import EVENTS_LAYOUT, Arrival
from .rx_decoder import aligned_signature


def _residues(size: int, flipped: int) -> list[int]:
    """The FCS register after an intact frame's terminate and the zeros behind it, by the terminate's lane."""
    after_fcs = fcs_after(0, (FCS_START ^ flipped).to_bytes(FCS_BYTES, "little"))
    return [fcs_after(after_fcs, bytes([Char.TERMINATE]) + bytes(size - 1 - lane)) for lane in range(size)]


class RxFramer(wiring.Component):
    """Finds each frame's end, judges it and passes it up four cycles after it was aligned.

    The stages are `cut`, `summed`, `judged` and `rx`. The sum includes the control character that
    ends the frame, so anything but a terminate fails the FCS.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__(
            {
                "aligned": In(aligned_signature(config)),
                "arrival": Out(Arrival),
                "rx": Out(beat_layout(config)),
                "charged": Out(1),
                "events": Out(EVENTS_LAYOUT),
            }
        )
        self.marks = data.StructLayout(
            {
                "lane": range(config.beat_bytes),  # of the ending character
                "valid": 1,
                "first": 1,
                "end": 1,
                "spill": 1,  # ends with nothing but FCS, so the beat before is the last
                "runt": 1,
                "giant": 1,
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        size = self.config.beat_bytes
        cut, cut_data = self._cut(m)

        summed = Signal(self.marks)
        summed_data = Signal(self.config.width, reset_less=True)
        mixed = Signal(self.config.width)
        state = Signal(FCS_BITS, reset_less=True)
        residue = Signal(FCS_BITS, reset_less=True)
        poisoned_residue = Signal(FCS_BITS, reset_less=True)
        m.d.comb += mixed.eq(cut_data ^ Mux(cut.first, FCS_START, state))
        m.d.sync += [
            summed.eq(cut),
            summed.spill.eq(cut.end & (cut.lane <= FCS_BYTES)),
            summed_data.eq(cut_data),
        ]
        with m.If(cut.valid):
            m.d.sync += state.eq(fcs_advance(mixed))
        with m.If(cut.end):
            m.d.sync += residue.eq(table(cut.lane, _residues(size, 0), FCS_BITS))
            m.d.sync += poisoned_residue.eq(table(cut.lane, _residues(size, POISON), FCS_BITS))

        judged = Signal(self.marks)
        judged_data = Signal(self.config.width, reset_less=True)
        legal = summed.end & ~summed.runt & ~summed.giant
        m.d.sync += [
            judged.eq(summed),
            judged_data.eq(summed_data),
            self.arrival.good.eq(legal & (state == residue)),
            self.arrival.poisoned.eq(legal & (state == poisoned_residue)),
        ]
        self._pass_up(m, judged, judged_data, summed)
        return m

    def _cut(self, m: Module) -> tuple[Any, Any]:
        """End a frame at its first control character, or at the largest size."""
        config, aligned, size = self.config, self.aligned, self.config.beat_bytes
        reached = aligned.control
        for step in range(size.bit_length() - 1):
            wider = Signal(size, name=f"reached{step}")
            m.d.comb += wider.eq(reached | reached << (1 << step))
            reached = wider
        kept = Signal(size)
        ending = Signal(size)
        m.d.comb += [kept.eq(~Cat(0, reached)), ending.eq(aligned.control & kept)]

        limit_beats, limit_lane = divmod(config.max_frame_bytes, size)
        inside = Signal()
        first = Signal()
        beats = Signal(range(limit_beats + 1))
        at_limit = Signal()
        end = inside & (aligned.control.any() | at_limit)
        giant = at_limit & ~reached[limit_lane]
        m.d.sync += [inside.eq(aligned.start | (inside & ~end)), first.eq(aligned.start)]
        with m.If(aligned.start):
            m.d.sync += [beats.eq(0), at_limit.eq(0)]
        with m.Elif(inside):
            m.d.sync += [beats.eq(beats + 1), at_limit.eq(beats == limit_beats - 1)]

        cut = Signal(self.marks)
        cut_data = Signal(config.width, reset_less=True)
        m.d.sync += [
            cut_data.eq(aligned.chars & bytes_of(kept)),
            cut.lane.eq(Mux(giant, limit_lane, lane_of(ending))),
            cut.valid.eq(inside),
            cut.first.eq(first),
            cut.end.eq(end),
            cut.runt.eq(beats < MIN_FRAME_BYTES // size),
            cut.giant.eq(giant),
        ]
        return cut, cut_data

    def _pass_up(self, m: Module, beat: Any, payload: Any, following: Any) -> None:
        aligned, arrival, events = self.aligned, self.arrival, self.events
        # The preamble's verdict comes in the cycle before its frame's first beat.
        sound = Signal()
        llr = Signal()
        vc = Signal()
        with m.If(following.first):
            m.d.sync += [sound.eq(aligned.sound), llr.eq(aligned.tag.llr), vc.eq(aligned.tag.vc)]
        ended = beat.end & sound
        wanted = sound & (~llr | arrival.expected)
        was_passing = Signal()
        passing = Mux(beat.first, wanted, was_passing)
        good = wanted & arrival.good
        charged = good | (wanted & llr & arrival.poisoned)
        m.d.sync += was_passing.eq(passing)
        m.d.comb += [
            arrival.start.eq(aligned.sound & aligned.tag.llr),
            arrival.seq.eq(aligned.tag.seq),
            arrival.end.eq(ended & llr),
            events.rx_frames.eq(good),
            events.rx_poisoned.eq(sound & arrival.poisoned),
            events.rx_runt.eq(ended & beat.runt),
            events.rx_giant.eq(ended & beat.giant),
            events.rx_bad_fcs.eq(ended & ~beat.runt & ~beat.giant & ~arrival.good & ~arrival.poisoned),
        ]

        out = Signal(beat_layout(self.config))
        out_charged = Signal()
        unjudged = Signal()  # `out` is a last beat whose FCS is only now in the judged stage
        shown = beat.valid & ~beat.spill & passing
        spills = ~beat.end & following.spill
        m.d.sync += [
            out.data.eq(payload),
            out.valid.eq(shown),
            out.first.eq(shown & beat.first),
            out.last.eq(shown & (beat.end | spills)),
            out.empty.eq(Mux(beat.end, FCS_BYTES - beat.lane, Mux(spills, FCS_BYTES - following.lane, 0))),
            out.vc.eq(vc),
            out.bad.eq(shown & beat.end & ~good),
            out_charged.eq(shown & beat.end & charged),
            unjudged.eq(shown & spills),
        ]
        if self.config.beat_bytes >= MIN_FRAME_BYTES:
            # A good frame of one beat waits a cycle, lest it end straight after the frame before.
            held = Signal()
            m.d.sync += held.eq(shown & beat.first & spills)
            with m.If(beat.first & spills):
                m.d.sync += [out.valid.eq(0), out.first.eq(0), out.last.eq(0), unjudged.eq(0)]
            with m.If(held):
                m.d.sync += [out.data.eq(out.data), out.valid.eq(1), out.first.eq(1), out.last.eq(1)]
                m.d.sync += [out.bad.eq(~good), out_charged.eq(charged)]
        m.d.comb += [
            self.rx.eq(out),
            self.rx.bad.eq(out.bad | (unjudged & ~good)),
            self.charged.eq(out_charged | (unjudged & charged)),
        ]
