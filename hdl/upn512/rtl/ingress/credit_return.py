"""Hands the credits of frames that left, or were dropped, back to the link."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS

from ..common.assertions import invariant
from ..common.bitsets import gate
from ..common.pipeline import flop
from .parser import Parsed


class BufferCredits(wiring.Signature):
    """What an ingress buffer reports for the return of credits.

    Members
    -------
    kept
        With a last beat: the buffer keeps this frame.
    cells
        With a last beat: the frame's size in cells, whether it is kept or not.
    released, released_vc
        The credits of a frame that has just left, and their VC. 0 in any other cycle.
    released_class
        With `pause_frames`: that frame's traffic class.
    """

    def __init__(self, config: SwitchConfig) -> None:
        cells = range(config.max_frame_cells + 1)
        members = {"kept": Out(1), "cells": Out(cells), "released": Out(cells), "released_vc": Out(1)}
        if config.pause_frames:
            members["released_class"] = Out(range(config.traffic_classes))
        super().__init__(members)


class CreditReturn(wiring.Component):
    """Returns a frame's credits when it has left its buffer, or at once if neither buffer kept it.

    It returns one credit a cycle for each VC, which is at least twice as fast as a link can use them.

    Members
    -------
    i
        The frames that both buffers see.
    frames, contributions
        The two buffers.
    freed
        The VCs that get a credit back in this cycle.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        buffer = In(BufferCredits(config))
        super().__init__(
            {"i": In(Parsed(config)), "frames": buffer, "contributions": buffer, "freed": Out(VCS)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        buffers, charged = (self.frames, self.contributions), self.i.charged
        dropped = gate(charged & ~self.frames.kept & ~self.contributions.kept, self.frames.cells)
        returns = [(buffer.released, buffer.released_vc) for buffer in buffers]
        returns.append((flop(m, dropped, "dropped"), flop(m, charged & self.i.beat.vc, "dropped_vc")))
        most = len(returns) * self.config.max_frame_cells
        for vc in range(VCS):
            arriving = Signal(range(most + 1), name=f"arriving{vc}")
            backlog = Signal(range(4 * most), name=f"backlog{vc}")
            m.d.sync += [
                arriving.eq(sum(gate(on_vc == vc, cells) for cells, on_vc in returns)),
                backlog.eq(backlog + arriving - backlog.any()),
                self.freed[vc].eq(backlog.any()),
            ]
            invariant(m, backlog + arriving < 4 * most, f"the credits owed on VC {vc} fit their counter")
        invariant(m, ~(self.frames.kept & self.contributions.kept), "at most one buffer keeps a frame")
        return m
