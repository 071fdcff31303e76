"""Plain Ethernet frames as the load tests count them."""

from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.config import FRAME_OVERHEAD_BYTES, MIN_FRAME_BYTES, whole


def check_frame_bytes(config: SwitchConfig, frame_bytes: int) -> int:
    """The length of a frame with its FCS, if the switch takes such a frame."""
    if not MIN_FRAME_BYTES <= (length := whole("frame_bytes", frame_bytes)) <= config.max_frame_bytes:
        limits = f"from {MIN_FRAME_BYTES} to {config.max_frame_bytes} bytes"
        raise InputError(f"a frame has {limits} with its FCS, not {frame_bytes}")
    return length


def line_cycles(config: SwitchConfig, frame_bytes: int) -> float:
    """What a frame is worth at Ethernet's line rate. A wide port takes longer, as it pads to whole beats."""
    return (frame_bytes + FRAME_OVERHEAD_BYTES) / config.beat_bytes
