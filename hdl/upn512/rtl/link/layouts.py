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

SETTINGS_LAYOUT = data.StructLayout({setting.name: setting.bits for setting in LINK_SETTINGS})
STATUS_LAYOUT = data.StructLayout({field.name: field.bits for field in LINK_STATUS})
EVENTS_LAYOUT = data.StructLayout({event.name: 1 for event in LINK_EVENTS})

SEQ_BODY = data.StructLayout(SEQ_FIELDS)
CREDIT_BODY = data.StructLayout(CREDIT_FIELDS)

ReceivedWord = wiring.Signature({"valid": Out(1), "body": Out(BODY_BITS)})
"""A control word that arrived intact."""

OfferedWord = wiring.Signature({"valid": Out(1), "urgent": Out(1), "body": Out(BODY_BITS), "taken": In(1)})
"""An offer of a control word, which may change or be withdrawn in any cycle.

A `valid` word takes a place that no frame wants; an `urgent` one, always also valid, goes ahead of
waiting frames. `taken` is high in the cycle whose `body` is sent.
"""

Arrival = wiring.Signature(
    {
        "start": Out(1),  # an intact LLR preamble, numbered `seq`
        "seq": Out(SEQ_FIELDS["seq"]),
        "end": Out(1),  # of the frame that started before this cycle
        "good": Out(1),
        "poisoned": Out(1),
        "expected": In(1),  # from the cycle after `start`: the frame is the next in order
    }
)
"""LLR frames, as the receiving MAC reports them."""

Departure = wiring.Signature(
    {
        "allowed": Out(1),
        "retained": Out(1),  # a frame that starts now is an LLR frame, numbered `seq`
        "seq": Out(SEQ_FIELDS["seq"]),
        "start": In(1),
        "done": In(1),  # with the last beat, so possibly with `start`
        "poisoned": In(1),  # with `done`
    }
)
"""The LLR sender's leave to send a frame. Starts are at least two cycles apart."""


def free_layout(config: SwitchConfig) -> data.ArrayLayout:
    """Credits given back in one cycle, for each VC."""
    return data.ArrayLayout(range(config.max_frame_cells + 3), VCS)
