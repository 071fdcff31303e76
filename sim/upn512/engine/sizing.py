"""The buffers that a link's round trip calls for. `protocol.link.fabric_settings` gives its timers."""

from typing import NamedTuple

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, LOOKAHEAD_BEATS, ceil_div
from upn512.protocol.link import fabric_settings

_ACK_PIPELINES = 14
_CREDIT_PIPELINES = 64
"""Cycles that a round trip spends in the blocks at its ends; a credit also waits for the crossbar."""
_ANSWER_WAIT = 0.75
"""The part of the longest wait for an answer that the buffers cover. Answers meet frames at every phase."""


class BufferSizes(NamedTuple):
    """The least values of two fields of `SwitchConfig`."""

    replay_bytes: int
    buffer_bytes: int


def line_rate_sizes(config: SwitchConfig, link_delay: int) -> BufferSizes:
    """The smallest buffers that keep both directions of a link full of largest frames."""
    beat, frame = config.beat_bytes, config.max_frame_bytes - FCS_BYTES
    in_flight = 2 * link_delay * beat
    # The answer to a frame can wait for the partner's own frame, or for the next batch of answers.
    answer = int(_ANSWER_WAIT * max(frame, fabric_settings(config, link_delay)["ctlos_target_spacing"]))
    # A frame stays until it has been sent and answered, and the next needs its room before then.
    replay = 2 * frame + answer + in_flight + (_ACK_PIPELINES + LOOKAHEAD_BEATS) * beat
    # Credits are held while the sender stores a frame, sends it, and the switch reads it out.
    credit = 3 * frame + answer + in_flight + _CREDIT_PIPELINES * beat
    cells = ceil_div(credit, config.cell_bytes) + config.reserve_cells
    return BufferSizes(1 << (replay - 1).bit_length(), cells * config.cell_bytes)


def sizing_warnings(config: SwitchConfig, link_delay: int) -> list[str]:
    """One message, with the right value, for each buffer that is too small for line rate."""
    return [
        f"{name} = {getattr(config, name)} is too small for line rate over links of {link_delay} cycles: "
        f"set it to {needed}"
        for name, needed in line_rate_sizes(config, link_delay)._asdict().items()
        if getattr(config, name) < needed
    ]
