"""What the parts of a reduction engine tell each other."""

from enum import IntEnum

from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.shim import FIELDS, signature_fields

from ..common.header import fields_layout

TEMPLATE = ("next_ethertype", "payload_offset", "listed")
"""The fields that a result copies from its owner's frame."""


class Reply(IntEnum):
    """What a slot may owe. It keeps one set of ports for each."""

    RESULT = 0
    NOTICE = 1
    STATUS = 2  # MISSING, or ERROR once the slot is frozen
    PULL = 3


def heading_fields(config: SwitchConfig) -> tuple[str, ...]:
    """The fields that a reply copies from the frame that started its generation."""
    return ("group", "epoch", "generation", "priority", *signature_fields(config))


def arithmetic_fields(config: SwitchConfig) -> tuple[str, ...]:
    """The fields that the ALU takes from a contribution's header."""
    return ("op", "dtype", "saturate", *["widen"] * config.mixed_precision)


def slot_command_layout() -> data.StructLayout:
    """A bind or an unbind. All fields stay as they are until the engine is no longer `binding`."""
    sizes = {name: FIELDS[name].bits for name in ("generation", "epoch", "group", "slot")}
    return data.StructLayout({**sizes, "bind": 1, "go": 1})


class EngineControl(wiring.Signature):
    """A reduction engine, seen from its port's registers.

    Members
    -------
    ethertype
        The shim's EtherType, for the headers of replies.
    command
        A pulse on `go` binds a slot, or with `bind` low unbinds it.
    members
        With a bind: the slot's members.
    binding
        The command is in progress. Hold `command` and `members` until this falls.
    bound
        The slots that are bound.
    busy
        The slots with a started generation or a reply owed.
    missing
        The ranks in the latest MISSING reply.
    """

    def __init__(self, config: SwitchConfig) -> None:
        super().__init__(
            {
                "ethertype": Out(FIELDS["ethertype"].bits),
                "command": Out(slot_command_layout()),
                "members": Out(config.xpus),
                "binding": In(1),
                "bound": In(config.slots),
                "busy": In(config.slots),
                "missing": In(config.xpus),
            }
        )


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
            **{name: FIELDS[name].bits for name in arithmetic_fields(config)},
            **({"earlier": range(config.xpus)} if config.mixed_precision else {}),  # ranks added so far
            "template": 1,  # keep its header bytes
            "add": 1,
            "first": 1,
            "final": 1,
            "fresh": 1,  # high in the first cycle
        }
    )


def owed_update_layout(config: SwitchConfig) -> data.StructLayout:
    """A change to what a slot owes. The ports `clear` leave the sets `cleared`, then `add` joins each."""
    return data.StructLayout(
        {
            "add": data.ArrayLayout(config.xpus, len(Reply)),
            "clear": config.xpus,
            "cleared": len(Reply),
            "slot": range(config.slots),
            "valid": 1,
        }
    )


def record_layout(config: SwitchConfig) -> data.StructLayout:
    """What later replies need from a frame. The flags are pulses, in the cycle of the frame's owed update."""
    return data.StructLayout(
        {
            "missing": config.xpus,
            "heading": fields_layout(heading_fields(config)),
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
            "missing": config.xpus,
            "heading": fields_layout(heading_fields(config)),
            "template": fields_layout(TEMPLATE),
            "kind": FIELDS["kind"].bits,
            "place": bank_layout(config),
            "end": range(config.max_frame_bytes),  # of the payload, in bytes
            **({"receiver": range(config.xpus), "unicast": 1} if config.leaves else {}),  # rule W9
        }
    )


class SlotStatus(wiring.Signature):
    """What the slots tell the replier.

    Members
    -------
    record
        What later replies need from the frame that has just been judged.
    bound, frozen
        The slots that are bound, and those that are frozen.
    open_banks
        For each slot, the bank of its open generation.
    """

    def __init__(self, config: SwitchConfig) -> None:
        flags = Out(config.slots)
        super().__init__(
            {"record": Out(record_layout(config)), "bound": flags, "frozen": flags, "open_banks": flags}
        )


class OwedAccess(wiring.Signature):
    """The table of replies owed, seen from the replier.

    Members
    -------
    update
        Reads a slot's sets, and removes the ports that have been served.
    busy
        The slots use the table in this cycle, so `update` is ignored.
    sets
        The sets of the slot that was updated one cycle ago.
    pending
        For each slot, its sets that are not empty. An update shows two cycles later.
    """

    def __init__(self, config: SwitchConfig) -> None:
        super().__init__(
            {
                "update": Out(owed_update_layout(config)),
                "busy": In(1),
                "sets": In(data.ArrayLayout(config.xpus, len(Reply))),
                "pending": In(data.ArrayLayout(len(Reply), config.slots)),
            }
        )
