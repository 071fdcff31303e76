"""What the parts of a reduction engine tell each other."""

from enum import IntEnum

from amaranth.lib import data

from upn512.protocol import SwitchConfig
from upn512.protocol.shim import FIELDS, SIGNATURE

from ..common.header import fields_layout

HEADING = ("group", "epoch", "generation", "priority", *SIGNATURE)
"""The fields that a reply copies from the frame that started its generation."""
TEMPLATE = ("next_ethertype", "payload_offset", "listed")
"""The fields that a result copies from its owner's frame."""


class Reply(IntEnum):
    """The sets of ports that a slot may owe something."""

    RESULT = 0
    NOTICE = 1
    STATUS = 2  # MISSING, or ERROR once the slot is frozen
    PULL = 3


def slot_command_layout() -> data.StructLayout:
    """A bind or an unbind. All fields stay as they are until the engine is no longer `binding`."""
    sizes = {name: FIELDS[name].bits for name in ("generation", "epoch", "group", "slot")}
    return data.StructLayout({**sizes, "bind": 1, "go": 1})


def bank_layout(config: SwitchConfig) -> data.StructLayout:
    """One of a slot's two banks, which hold its generations in turn."""
    return data.StructLayout({"bank": 1, "slot": range(config.slots)})


def claim_layout(config: SwitchConfig) -> data.StructLayout:
    """A bank that a reply still needs."""
    return data.StructLayout({"place": bank_layout(config), "result": 1, "valid": 1})


def verdict_layout(config: SwitchConfig) -> data.StructLayout:
    """What to do with the rest of a frame. It holds until the next frame's."""
    beats = range(config.max_frame_beats + 1)
    return data.StructLayout(
        {
            "place": bank_layout(config),
            "payload_start": beats,
            "payload_end": beats,
            **{name: FIELDS[name].bits for name in ("op", "dtype", "saturate")},
            "template": 1,  # keep its header bytes
            "add": 1,
            "first": 1,
            "final": 1,
            "fresh": 1,  # high in the first cycle
        }
    )


def owed_update_layout(config: SwitchConfig) -> data.StructLayout:
    """A change to what a slot owes: `clear` the ports in the sets of `cleared`, then `add`."""
    return data.StructLayout(
        {
            "add": data.ArrayLayout(config.ports, len(Reply)),
            "clear": config.ports,
            "cleared": len(Reply),
            "slot": range(config.slots),
            "valid": 1,
        }
    )


def record_layout(config: SwitchConfig) -> data.StructLayout:
    """What a frame leaves behind for replies. The flags are high for one cycle, that of the owed update."""
    return data.StructLayout(
        {
            "missing": config.ports,
            "heading": fields_layout(HEADING),
            "template": fields_layout(TEMPLATE),
            "place": bank_layout(config),
            "sets_missing": 1,
            "sets_heading": 1,
            "sets_template": 1,
            "outdates": 1,  # the slot completed or lost its binding: a prepared reply is void
            "freezes": 1,  # a prepared MISSING is void
        }
    )


def reply_layout(config: SwitchConfig) -> data.StructLayout:
    """A reply, ready to be built."""
    return data.StructLayout(
        {
            "missing": config.ports,
            "heading": fields_layout(HEADING),
            "template": fields_layout(TEMPLATE),
            "kind": FIELDS["kind"].bits,
            "place": bank_layout(config),
            "end": range(config.max_frame_bytes),  # of the payload, in bytes
        }
    )
