"""An xPU's registers, and the tables that are written through them."""

from enum import IntEnum
from functools import cache

from ..link import LINK_SETTINGS, LINK_STATUS, pack_settings, reset_settings
from ..registers import Access, BitField, Register
from .config import ADDRESS_BITS, MAILBOX_CELLS, OFFSET_BITS, RING_ENTRIES, XpuConfig, bits_for
from .rings import descriptor_bytes

IDENTITY = 0x55504E58
_LINK_PAGE, _LINK_STRIDE = 0x400, 0x100


class Table(IntEnum):
    """What `table_command` does."""

    WRITE_REGION = 0
    WRITE_MEMBER = 1
    WRITE_SLOT = 2
    READ_SLOT = 3


REGION_ENTRY = {"base": ADDRESS_BITS, "size": OFFSET_BITS, "valid": 1, "writable": 1}
MEMBER_ENTRY = {"port": 16, "rank": 16}
SLOT_ENTRY = {"generation": 32, "epoch": 16, "next": 24, "next_own": 24}
"""The bits of `table_data` for each table, from bit 0."""

COUNTERS = {
    "progress": "New segments, acknowledgements and results that have come",
    "retries": "Segments and chunks that were sent again",
    "probes": "Probes, and repeats without an operand",
    "duplicates": "Segments that came again, and were dropped",
    "refusals": "Segments that could not be taken yet, and were asked for again",
    "strays": "Frames that the xPU had no use for",
    "drop_rx": "Good frames that found no room, or came during `halt`",
    "drop_tx": "Frames for a link that reaches nobody, or during `halt`, and answers that found no room",
    "memory_errors": "Bursts and beats of the DMA master that failed",
    "doorbells": "Writes to `doorbell`",
}
LINK_COUNTERS = (
    "llr_tx_replay",
    "replay_timeout",
    "llr_tx_nack_ctl_os",
    "rx_bad_preamble",
    "rx_bad_control_word",
    "signal_loss",
)
"""The link events that have a counter. All are on the pins."""


@cache
def xpu_registers(config: XpuConfig) -> dict[str, Register]:
    """The registers by name, in the order of their offsets."""
    constant, status, setting, command = Access.CONSTANT, Access.STATUS, Access.SETTING, Access.COMMAND
    port, ring = bits_for(config.peers), bits_for(RING_ENTRIES)
    doorbell = (
        BitField("producer", 0, ring, "The entry after the last one written"),
        BitField("ring", 16, 8, "The work ring"),
    )
    abandon = (BitField("port", 0, 16, "The peer"), BitField("enable", 16, 1, "Hold it until `busy` falls"))
    table = (
        BitField("index", 0, 24, "The entry"),
        BitField("table", 24, 2, "Region, member, slot; read slot"),
    )
    registers = [
        Register("identity", 0x000, constant, 32, "The letters UPNX", IDENTITY),
        Register("peers", 0x004, constant, 16, "Ports that it can address", config.peers),
        Register("planes", 0x008, constant, 8, "Links", config.planes),
        Register("groups", 0x00C, constant, 8, "Contexts for collectives", config.groups),
        Register("descriptor_bytes", 0x010, constant, 16, "Of a ring's entry", descriptor_bytes(config)),
        Register("port", 0x020, setting, port, "This xPU's port"),
        Register("work_base", 0x028, setting, ADDRESS_BITS, "The work rings, end to end; a multiple of 256"),
        Register("completion_base", 0x030, setting, ADDRESS_BITS, "The completion ring; a multiple of 256"),
        Register("mailbox_base", 0x038, setting, ADDRESS_BITS, "The mailbox; a multiple of 256"),
        Register("overdue", 0x040, setting, 28, "Cycles after which a segment is probed; 0 is never"),
        Register("slot_retry", 0x044, setting, 28, "Cycles of silence before slots are asked; 0 is never"),
        Register("access_timeout", 0x048, setting, 32, "Idle cycles after which an access fails; 0 is never"),
        Register("window", 0x04C, setting, 8, "Segments from memory that may be unacknowledged", 16),
        Register("abandon", 0x050, setting, 17, "Give up all that is for one peer", fields=abandon),
        Register("doorbell", 0x060, command, 32, "Hand over descriptors", fields=doorbell),
        Register("stop", 0x064, command, 16, "Stop this group's collective, and empty its ring"),
        Register("completions_taken", 0x068, setting, ring + 1, "Completions that software has read"),
        Register("cells_taken", 0x06C, setting, bits_for(MAILBOX_CELLS) + 1, "Mailbox cells likewise"),
        Register("table_data", 0x070, setting, sum(SLOT_ENTRY.values()), "The entry to write"),
        Register("table_command", 0x07C, command, 32, "Ends when the table has been used", fields=table),
        Register("slot_generation", 0x080, status, 32, "The generation of the slot that was read"),
        Register("link_changed", 0x084, Access.CLEAR, config.planes, "Links whose `ready` has changed"),
        Register("moved", 0x088, Access.CLEAR, config.groups, "Contexts that got a result or data"),
        Register("heard", 0x08C, Access.CLEAR, config.groups, "Contexts that got any reply from a slot"),
        Register("busy", 0x090, status, 1, "Segments wait to be sent or acknowledged"),
        Register("oldest", 0x094, status, 32, "The number of the oldest segment that is not settled"),
        Register("oldest_peer", 0x098, status, port, "A port that owes its acknowledgement"),
    ]
    registers += [
        Register(name, 0x100 + 4 * index, status, 32, doc)
        for index, (name, doc) in enumerate(COUNTERS.items())
    ]
    registers += [
        Register(f"consumer{index}", 0x200 + 4 * index, status, ring, f"The next entry of work ring {index}")
        for index in range(1 + config.groups)
    ]
    for plane in range(config.planes):
        registers += _link_registers(config, f"link{plane}", _LINK_PAGE + _LINK_STRIDE * plane)
    return {register.name: register for register in registers}


def _link_registers(config: XpuConfig, link: str, page: int) -> list[Register]:
    settings, status = (sum(field.bits for field in fields) for fields in (LINK_SETTINGS, LINK_STATUS))
    reset = pack_settings(reset_settings(config.switch))
    return [
        Register(f"{link}_settings", page, Access.SETTING, settings, "The link's settings, packed", reset),
        Register(f"{link}_status", page + 0x30, Access.STATUS, status, "Its status, packed"),
        *(
            Register(f"{link}_{name}", page + 0x40 + 4 * index, Access.STATUS, 32, f"Counts `{name}`")
            for index, name in enumerate(LINK_COUNTERS)
        ),
        Register(
            f"{link}_reach", page + 0x80, Access.SETTING, config.peers, "The ports to use this plane for"
        ),
    ]
