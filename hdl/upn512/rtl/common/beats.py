"""The frame stream that joins the blocks of a port.

A frame is a run of valid beats in consecutive cycles, without preamble or FCS, first byte in the
low bits. There is no back-pressure: whoever starts a frame has seen room for all of it. Fields
other than `valid` mean nothing while `valid` is low, nor do the unused bytes of a last beat.
"""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib import data

from upn512.protocol import SwitchConfig

from .assertions import invariant
from .pipeline import flop, latch_on


def beat_layout(config: SwitchConfig) -> data.StructLayout:
    """One cycle of a frame stream."""
    return data.StructLayout(
        {
            "data": config.width,
            "empty": range(config.beat_bytes),  # unused bytes; only on the last beat
            "valid": 1,
            "first": 1,
            "last": 1,
            "vc": 1,  # the same on every beat
            "bad": 1,  # only on the last beat: drop the frame, or poison it if it has begun to leave
        }
    )


def check_stream(m: Module, beat: Any, name: str) -> None:
    """Assert that `beat` keeps the rules of a frame stream."""
    inside = flop(m, beat.valid & ~beat.last, f"{name}_in_frame")
    vc = latch_on(m, beat.valid, beat.vc, f"{name}_frame_vc")
    with m.If(inside):
        invariant(m, beat.valid & ~beat.first, f"a frame on {name} goes on until its last beat")
        invariant(m, ~beat.valid | (beat.vc == vc), f"a frame on {name} keeps its VC")
    with m.Elif(beat.valid):
        invariant(m, beat.first, f"a frame on {name} starts with a first beat")
