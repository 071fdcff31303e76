"""Aligned beats to checked frames without their FCS."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, MIN_FRAME_BYTES
from upn512.protocol.link import POISON, Char

from ..common.assertions import invariant
from ..common.beats import beat_layout, check_stream
from .checks import FCS_BITS, FCS_START, bytes_of, fcs_advance, fcs_after, lane_of, table
from .layouts import EVENTS_LAYOUT, Arrival, inspection_signature
from .rx_decoder import aligned_signature


def _residues(size: int, flipped: int) -> list[int]:
    """The FCS register after an intact frame's terminate and the zeros behind it, by the terminate's lane."""
    after_fcs = fcs_after(0, (FCS_START ^ flipped).to_bytes(FCS_BYTES, "little"))
    return [fcs_after(after_fcs, bytes([Char.TERMINATE]) + bytes(size - 1 - lane)) for lane in range(size)]


class RxFramer(wiring.Component):
    """Finds each frame's end, checks its length and FCS, and passes it up four cycles after it was aligned.

    The stages are `delimited`, `crc`, `checked` and `rx`. The CRC includes the control character that
    ends the frame, so any ending but a terminate fails the check.

    Members
    -------
    aligned
        Received beats, in which each frame's data starts in lane 0.
    arrival
        The start, number and end of each LLR frame, and whether the LLR receiver expects it.
    rx
        The frames, without preamble or FCS.
    charged
        With a last beat: the frame holds credits.
    events
        A pulse for each event that this block sees.
    inspection
        With `pause_frames`: an early view of the frames, by which PAUSE and PFC frames are claimed.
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
                **({"inspection": Out(inspection_signature(config))} if config.pause_frames else {}),
            }
        )
        self.sideband = data.StructLayout(
            {
                "lane": range(config.beat_bytes),  # of the ending character
                "valid": 1,
                "first": 1,
                "end": 1,
                "spill": 1,  # the ending beat holds only FCS, so the beat before it has the last data
                "runt": 1,
                "giant": 1,
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        size = self.config.beat_bytes
        delimited, delimited_data = self._delimit(m)

        crc = Signal(self.sideband)
        crc_data = Signal(self.config.width, reset_less=True)
        mixed = Signal(self.config.width)
        state = Signal(FCS_BITS, reset_less=True)
        residue = Signal(FCS_BITS, reset_less=True)
        poisoned_residue = Signal(FCS_BITS, reset_less=True)
        m.d.comb += mixed.eq(delimited_data ^ Mux(delimited.first, FCS_START, state))
        m.d.sync += [
            crc.eq(delimited),
            crc.spill.eq(delimited.end & (delimited.lane <= FCS_BYTES)),
            crc_data.eq(delimited_data),
        ]
        with m.If(delimited.valid):
            m.d.sync += state.eq(fcs_advance(mixed))
        with m.If(delimited.end):
            m.d.sync += residue.eq(table(delimited.lane, _residues(size, 0), FCS_BITS))
            m.d.sync += poisoned_residue.eq(table(delimited.lane, _residues(size, POISON), FCS_BITS))

        checked = Signal(self.sideband)
        checked_data = Signal(self.config.width, reset_less=True)
        legal = crc.end & ~crc.runt & ~crc.giant
        m.d.sync += [
            checked.eq(crc),
            checked_data.eq(crc_data),
            self.arrival.good.eq(legal & (state == residue)),
            self.arrival.poisoned.eq(legal & (state == poisoned_residue)),
        ]
        if self.config.pause_frames:
            m.d.comb += [self.inspection.data.eq(crc_data), self.inspection.first.eq(crc.first)]
        self._pass_up(m, checked, checked_data, crc)
        check_stream(m, self.rx, "rx")
        invariant(m, ~self.charged | (self.rx.valid & self.rx.last), "a frame is charged with its last beat")
        return m

    def _delimit(self, m: Module) -> tuple[Any, Any]:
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

        delimited = Signal(self.sideband)
        delimited_data = Signal(config.width, reset_less=True)
        m.d.sync += [
            delimited_data.eq(aligned.chars & bytes_of(kept)),
            delimited.lane.eq(Mux(giant, limit_lane, lane_of(ending))),
            delimited.valid.eq(inside),
            delimited.first.eq(first),
            delimited.end.eq(end),
            delimited.runt.eq(beats < MIN_FRAME_BYTES // size),
            delimited.giant.eq(giant),
        ]
        return delimited, delimited_data

    def _pass_up(self, m: Module, beat: Any, payload: Any, following: Any) -> None:
        aligned, arrival, events = self.aligned, self.arrival, self.events
        # The preamble has been checked a cycle before its frame's first beat gets here.
        preamble_ok = Signal()
        llr = Signal()
        vc = Signal()
        with m.If(following.first):
            m.d.sync += [
                preamble_ok.eq(aligned.preamble_ok),
                llr.eq(aligned.preamble_body.llr),
                vc.eq(aligned.preamble_body.vc),
            ]
        ended = beat.end & preamble_ok
        wanted = preamble_ok & (~llr | arrival.expected)
        was_passing = Signal()
        passing = Mux(beat.first, wanted, was_passing)
        good = wanted & arrival.good
        if self.config.pause_frames:
            claimed = self.inspection.claimed & ~llr
            m.d.comb += self.inspection.taken.eq(good & claimed)
            good &= ~claimed
        charged = good | (wanted & llr & arrival.poisoned)
        m.d.sync += was_passing.eq(passing)
        m.d.comb += [
            arrival.start.eq(aligned.preamble_ok & aligned.preamble_body.llr),
            arrival.seq.eq(aligned.preamble_body.seq),
            arrival.end.eq(ended & llr),
            events.rx_frames.eq(good),
            events.rx_poisoned.eq(preamble_ok & arrival.poisoned),
            events.rx_runt.eq(ended & beat.runt),
            events.rx_giant.eq(ended & beat.giant),
            events.rx_bad_fcs.eq(ended & ~beat.runt & ~beat.giant & ~arrival.good & ~arrival.poisoned),
        ]

        out = Signal(beat_layout(self.config))
        out_charged = Signal()
        unchecked = Signal()  # `out` is a last beat whose FCS is only now in the checked stage
        passed_up = beat.valid & ~beat.spill & passing
        spills = ~beat.end & following.spill
        m.d.sync += [
            out.data.eq(payload),
            out.valid.eq(passed_up),
            out.first.eq(passed_up & beat.first),
            out.last.eq(passed_up & (beat.end | spills)),
            out.empty.eq(Mux(beat.end, FCS_BYTES - beat.lane, Mux(spills, FCS_BYTES - following.lane, 0))),
            out.vc.eq(vc),
            out.bad.eq(passed_up & beat.end & ~good),
            out_charged.eq(passed_up & beat.end & charged),
            unchecked.eq(passed_up & spills),
        ]
        if self.config.beat_bytes >= MIN_FRAME_BYTES:
            # Good frames must end two cycles apart, so a frame of one beat waits for a cycle.
            held = Signal()
            m.d.sync += held.eq(passed_up & beat.first & spills)
            with m.If(beat.first & spills):
                m.d.sync += [out.valid.eq(0), out.first.eq(0), out.last.eq(0), unchecked.eq(0)]
            with m.If(held):
                m.d.sync += [out.data.eq(out.data), out.valid.eq(1), out.first.eq(1), out.last.eq(1)]
                m.d.sync += [out.bad.eq(~good), out_charged.eq(charged)]
        m.d.comb += [
            self.rx.eq(out),
            self.rx.bad.eq(out.bad | (unchecked & ~good)),
            self.charged.eq(out_charged | (unchecked & charged)),
        ]
