"""Admission control: when the link takes new frames, and when it discards them."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import LOOKAHEAD_BEATS, LOOKAHEAD_FRAMES, VCS
from upn512.protocol.link import CREDIT_BITS

from .layouts import EVENTS_LAYOUT, SETTINGS_LAYOUT, FramePolicy, balance_signature
from .replay_buffer import depth_bits, occupancy_signature
from .timers import timeout

LAG = 3
"""Cycles of pushes that `room` does not reflect yet. Each may take a beat, a frame and a credit."""


class Admission(wiring.Component):
    """Turns credits, buffer space and the LLR sender's state into `room`.

    A `paced` user can pause inside a frame. It waits for `space` beat by beat, so its `room` does not
    depend on buffer space.

    Members
    -------
    settings
        The link's settings.
    policy
        Whether the LLR sender's state admits, discards or blocks new frames.
    balance
        The credits of each VC.
    occupancy
        How full the replay buffer is, and the VCs whose new frames it must discard.
    room
        The VCs that may push another frame, which is then either stored or discarded whole.
    low_credit
        A VC has too few credits to show room.
    can_start
        For a paced user: the VCs on which a largest frame can begin now.
    space
        For a paced user: the buffer can take a beat.
    events
        A pulse for each event that this block sees.
    """

    def __init__(self, config: SwitchConfig, *, paced: bool) -> None:
        self.config = config
        self.paced = paced
        self.beats = config.replay_bytes // config.beat_bytes
        super().__init__(
            {
                "settings": In(SETTINGS_LAYOUT),
                "policy": In(FramePolicy),
                "balance": In(balance_signature(CREDIT_BITS)),
                "occupancy": In(occupancy_signature(config)),
                "room": Out(VCS),
                "low_credit": Out(1),
                "can_start": Out(VCS),
                "space": Out(1),
                "events": Out(EVENTS_LAYOUT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, settings, occupancy = self.config, self.settings, self.occupancy
        pushes = Signal(LAG - 1)
        m.d.sync += pushes.eq(Cat(occupancy.pushed, pushes))
        # With no recent push the counts are exact, so they need no margin for the lag.
        settled = ~occupancy.pushed & ~pushes.any()

        def credits_cover(vc: int, cells: int) -> Any:
            available = self.balance.available[vc]
            return ~settings.credit_enable | (available >= cells + LAG) | (settled & (available >= cells))

        # Three more entries are kept free: for the frame being written, the largest frame and a spare.
        frames_fit = occupancy.used_frames <= (1 << depth_bits(config)) - LOOKAHEAD_FRAMES - LAG - 3
        most_used = self.beats - LOOKAHEAD_BEATS - config.max_frame_beats
        beats_fit = (
            occupancy.used_beats + LAG <= most_used
            if most_used >= LAG
            else settled & (occupancy.used_beats == 0)
        )
        m.d.sync += self.space.eq(frames_fit & (occupancy.used_beats < self.beats - LAG))
        fits = Signal()
        m.d.comb += fits.eq(
            self.policy.admit & occupancy.queue_ok & (1 if self.paced else frames_fit & beats_fit)
        )

        stalls, shortages = [], []
        for vc in range(VCS):
            credited = Signal(name=f"credited{vc}")
            was_credited = Signal(name=f"was_credited{vc}")
            can_store = Signal(name=f"can_store{vc}")
            was_stalled = Signal(name=f"was_stalled{vc}")
            m.d.comb += credited.eq(credits_cover(vc, config.reserve_cells))
            stalled = timeout(m, f"stall{vc}", ~can_store & ~self.policy.discard, settings.stall_timeout)
            drops = self.policy.discard | stalled
            m.d.sync += [
                can_store.eq(fits & credited),
                self.room[vc].eq((fits & credited) | drops),
                # Room shown while discarding reserves nothing, so go on refusing until there is real room.
                occupancy.refuse[vc].eq(~(fits & credited) & (drops | occupancy.refuse[vc])),
                self.can_start[vc].eq(
                    (self.policy.admit & credits_cover(vc, config.max_frame_cells)) | occupancy.refuse[vc]
                ),
                was_credited.eq(credited),
                was_stalled.eq(stalled),
            ]
            ran_short = Signal(name=f"ran_short{vc}")
            m.d.sync += ran_short.eq(was_credited & ~credited)
            m.d.comb += self.events[f"credit_stall_vc{vc}"].eq(ran_short & self.balance.synced)
            stalls.append(stalled & ~was_stalled)
            shortages.append(~was_credited)
        m.d.comb += [
            self.events.tx_stall_timeout.eq(Cat(stalls).any()),
            self.low_credit.eq(Cat(shortages).any()),
        ]
        return m
