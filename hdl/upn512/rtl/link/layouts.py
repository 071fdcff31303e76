"""The link's settings, status, events and words as Amaranth layouts."""

from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS
from upn512.protocol.link import (
    BODY_BITS,
    CREDIT_FIELDS,
    LINK_EVENTS,
    LINK_SETTINGS,
    LINK_STATUS,
    SEQ_FIELDS,
)

from ..common.beats import beat_layout

SETTINGS_LAYOUT = data.StructLayout({setting.name: setting.bits for setting in LINK_SETTINGS})
STATUS_LAYOUT = data.StructLayout({field.name: field.bits for field in LINK_STATUS})
EVENTS_LAYOUT = data.StructLayout({event.name: 1 for event in LINK_EVENTS})

SEQ_BODY = data.StructLayout(SEQ_FIELDS)
CREDIT_BODY = data.StructLayout(CREDIT_FIELDS)

ReceivedWord = wiring.Signature({"valid": Out(1), "body": Out(BODY_BITS)})
"""A control word that arrived intact."""

OfferedWord = wiring.Signature({"valid": Out(1), "urgent": Out(1), "body": Out(BODY_BITS), "taken": In(1)})
"""An offer of a control word, which may change or be withdrawn in any cycle.

A `valid` word is sent when it would delay no frame. If it is also `urgent`, it goes ahead of waiting
frames. `taken` is high in the cycle in which `body` is sent.
"""

Arrival = wiring.Signature(
    {
        "start": Out(1),  # an intact LLR preamble has arrived
        "seq": Out(SEQ_FIELDS["seq"]),  # with `start`: the sequence number
        "end": Out(1),  # the frame that started before this cycle ends
        "good": Out(1),  # with `end`: its FCS is right
        "poisoned": Out(1),  # with `end`: its FCS is the poisoned one
        "expected": In(1),  # from the cycle after `start`: the frame is the next in order
    }
)
"""LLR frames, as the receiving MAC reports them."""

Departure = wiring.Signature(
    {
        "allowed": Out(1),  # a frame may start in this cycle
        "numbered": Out(1),  # a frame that starts now is an LLR frame
        "seq": Out(SEQ_FIELDS["seq"]),  # its sequence number
        "start": In(1),  # the MAC takes a frame's first beat
        "done": In(1),  # the MAC takes its last beat, which may also be its first
        "poisoned": In(1),  # with `done`: the frame leaves poisoned
    }
)
"""The LLR sender permits frames, and the sending MAC reports them. Starts are at least two cycles apart."""

Ticks = wiring.Signature({"spacing": Out(1), "repeat": Out(1)})
"""A pulse once in `ctlos_target_spacing` bytes of line time, and one once in `REPEAT_CYCLES`."""

LinkFault = wiring.Signature({"local": Out(1), "remote": Out(1)})
"""The link fault of IEEE 802.3 that the receiver has detected. At most one bit is set."""

FramePolicy = wiring.Signature({"admit": Out(1), "discard": Out(1)})
"""What the LLR sender's state asks for new frames. With neither bit, they are blocked."""


def balance_signature(bits: int) -> wiring.Signature:
    """The credits `available` on each VC. They are 0 until the handshake has made the ends `synced`."""
    return wiring.Signature({"available": Out(data.ArrayLayout(bits, VCS)), "synced": Out(1)})


def head_signature(config: SwitchConfig) -> wiring.Signature:
    """The next `beat` to send. It stays until a cycle with `take`."""
    return wiring.Signature({"beat": Out(beat_layout(config)), "take": In(1)})


def inspection_signature(config: SwitchConfig) -> wiring.Signature:
    """Received beats two cycles before they are passed up, so that a frame can be kept from the user."""
    return wiring.Signature(
        {
            "data": Out(config.width),
            "first": Out(1),  # a frame's other beats follow in consecutive cycles
            "claimed": In(1),  # from the cycle after a frame's first 16 bytes: pass it up as bad
            "taken": Out(1),  # the claimed frame has ended, and was good and without LLR
        }
    )


def chars_signature(config: SwitchConfig) -> wiring.Signature:
    """A beat of XGMII characters, and the control bit of each."""
    return wiring.Signature({"chars": Out(config.width), "control": Out(config.beat_bytes)})


def free_layout(config: SwitchConfig) -> data.ArrayLayout:
    """Credits given back in one cycle, for each VC."""
    return data.ArrayLayout(range(config.max_frame_cells + 3), VCS)
