"""The frame stream that joins the blocks of a port.

A frame is a run of valid beats in consecutive cycles, without preamble or FCS, first byte in the
low bits. There is no back-pressure: whoever starts a frame has seen room for all of it. Fields
other than `valid` mean nothing while `valid` is low, nor do the unused bytes of a last beat.
"""

from amaranth.lib import data

from upn512.protocol import SwitchConfig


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
