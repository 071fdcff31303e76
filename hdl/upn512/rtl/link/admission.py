"""The promise of room for another frame, and the discarding that keeps a dead link from blocking."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import LOOKAHEAD_BEATS, LOOKAHEAD_FRAMES, VCS
from upn512.protocol.link import CREDIT_BITS

from .layouts import EVENTS_LAYOUT, SETTINGS_LAYOUT
from .replay_buffer import depth_bits
from .timers import timeout

LAG = 3
"""Cycles of pushes that `room` does not reflect yet. Each may take a beat, a frame and a credit."""


class Admission(wiring.Component):
    """Turns credits, buffer space and the sender's state into `room`.

    With `paced` the user waits for `space` beat by beat, so `room` leaves buffer space out, and
    `enough` says that a largest frame can begin now.
    """

    def __init__(self, config: SwitchConfig, *, paced: bool) -> None:
        self.config = config
        self.paced = paced
        self.beats = config.replay_bytes // config.beat_bytes
        super().__init__(
            {
                "settings": In(SETTINGS_LAYOUT),
                "pushed": In(1),
                "open": In(1),
                "discarding": In(1),
                "available": In(data.ArrayLayout(CREDIT_BITS, VCS)),
                "synced": In(1),
                "used_beats": In(range(self.beats + 1)),
                "used_frames": In(depth_bits(config) + 1),
                "queue_ok": In(1),
                "room": Out(VCS),
                "refuse": Out(VCS),
                "enough": Out(VCS),
                "space": Out(1),
                "events": Out(EVENTS_LAYOUT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, settings = self.config, self.settings
        history = Signal(LAG - 1)
        m.d.sync += history.eq(Cat(self.pushed, history))
        settled = ~self.pushed & ~history.any()

        def credits_cover(vc: int, cells: int) -> Any:
            available = self.available[vc]
            return ~settings.credit_enable | (available >= cells + LAG) | (settled & (available >= cells))

        # Besides the lookahead: the frame being written, the largest one, and the table's spare entry.
        frames_fit = self.used_frames <= (1 << depth_bits(config)) - LOOKAHEAD_FRAMES - LAG - 3
        most_used = self.beats - LOOKAHEAD_BEATS - config.max_frame_beats
        beats_fit = (
            self.used_beats + LAG <= most_used if most_used >= LAG else settled & (self.used_beats == 0)
        )
        m.d.sync += self.space.eq(frames_fit & (self.used_beats < self.beats - LAG))
        fits = Signal()
        m.d.comb += fits.eq(self.open & self.queue_ok & (1 if self.paced else frames_fit & beats_fit))

        stalls = []
        for vc in range(VCS):
            credited = Signal(name=f"credited{vc}")
            was_credited = Signal(name=f"was_credited{vc}")
            real = Signal(name=f"real{vc}")
            was_stalled = Signal(name=f"was_stalled{vc}")
            m.d.comb += credited.eq(credits_cover(vc, config.reserve_cells))
            stalled = timeout(m, f"stall{vc}", ~real & ~self.discarding, settings.stall_timeout)
            pretended = self.discarding | stalled
            m.d.sync += [
                real.eq(fits & credited),
                self.room[vc].eq((fits & credited) | pretended),
                # Frames pushed on a pretended promise have no credit: refuse until a real one covers them.
                self.refuse[vc].eq(~(fits & credited) & (pretended | self.refuse[vc])),
                self.enough[vc].eq((self.open & credits_cover(vc, config.max_frame_cells)) | self.refuse[vc]),
                was_credited.eq(credited),
                was_stalled.eq(stalled),
            ]
            short = Signal(name=f"short{vc}")
            m.d.sync += short.eq(was_credited & ~credited)
            m.d.comb += self.events[f"credit_stall_vc{vc}"].eq(short & self.synced)
            stalls.append(stalled & ~was_stalled)
        m.d.comb += self.events.tx_stall_timeout.eq(Cat(stalls).any())
        return m
