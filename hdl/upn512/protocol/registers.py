"""The register map. The RTL, the fabric manager, the manual and the hand-off files all come from it.

Offsets are the same in every configuration. Registers that come from a list (link settings,
counters, interrupt causes) take their place from their position in it, so those lists only grow at the end.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cache

from .config import SwitchConfig, ceil_div
from .errors import InputError
from .events import SWITCH_EVENTS, TIER_EVENTS
from .link import LINK_EVENTS, LINK_SETTINGS, LINK_STATUS, reset_settings
from .pause import CLASS_SETTINGS, PAUSE_EVENTS, PAUSE_SETTINGS, PAUSE_STATUS, reset_pause_settings
from .phy import PHY_FLAGS, phy_counters
from .shim import SHIM_ETHERTYPE

PAGE_BYTES = 0x1000
GLOBAL_PAGE = 0
SELECTED_PAGE = 1
"""A write here goes to the same register of every port in `select`."""
FIRST_PORT_PAGE = 2

IDENTITY = 0x55504E35
WEIGHT_BYTES = 256
"""Bytes that a class may send in a round for each unit of its weight."""

LINK_COUNTERS = 0x800
SWITCH_COUNTERS = 0xA00
PAUSE_COUNTERS = 0xB00
TIER_COUNTERS = 0xC00

IRQ_CAUSES = {
    "link_flush": "The link flushed its replay buffer",
    "link_replay": "The link replayed frames",
    "link_bad_frame": "The link received a frame with a bad FCS",
    "stalled": "The link had no room for `stall_timeout` cycles, and began to discard",
    "overflow": "A frame found the ingress buffer full",
    "violation": "A frame failed the source, group or tenant check",
    "mismatch": "A frame froze a slot, or met a frozen one",
    "missing": "The engine reported missing ranks; see `missing`",
    "ecc_corrected": "A RAM corrected one bit",
    "ecc_failed": "A RAM found two flipped bits",
}
IRQ_EVENTS = {
    "link_flush": tuple(event.name for event in LINK_EVENTS if event.name.startswith("flush")),
    "link_replay": ("llr_tx_replay",),
    "link_bad_frame": ("rx_bad_fcs",),
    "stalled": ("tx_stall_timeout",),
    "overflow": ("drop_overflow",),
    "violation": ("drop_source", "drop_group", "drop_tenant", "reduce_drop_member"),
    "mismatch": ("reduce_mismatch",),
    "missing": ("reduce_missing",),
    "ecc_corrected": ("ecc_corrected",),
    "ecc_failed": ("ecc_failed",),
}
"""The counters whose events raise each cause."""

COUNTERS = {event.name: event.doc for event in LINK_EVENTS} | SWITCH_EVENTS
"""The counters that every configuration has."""


def counter_blocks(config: SwitchConfig) -> dict[int, dict[str, str]]:
    """The names and meanings in each run of a port's counters, by the run's offset, lowest first."""
    blocks = {LINK_COUNTERS: {event.name: event.doc for event in LINK_EVENTS}, SWITCH_COUNTERS: SWITCH_EVENTS}
    if config.pause_frames:
        blocks[PAUSE_COUNTERS] = {event.name: event.doc for event in PAUSE_EVENTS}
    if config.leaves:
        blocks[TIER_COUNTERS] = TIER_EVENTS
    return blocks


def port_counters(config: SwitchConfig) -> list[str]:
    """The names of all of a port's counters, in the order of their offsets."""
    return [name for block in counter_blocks(config).values() for name in block]


class Access(Enum):
    """How software may use a register."""

    CONSTANT = "constant"
    STATUS = "read only"
    COUNTER = "counter"
    SETTING = "read and write"
    COMMAND = "write only"
    CLEAR = "write 1 to clear"

    @property
    def readable(self) -> bool:
        return self is not Access.COMMAND

    @property
    def writable(self) -> bool:
        return self in (Access.SETTING, Access.COMMAND, Access.CLEAR)


@dataclass(frozen=True)
class BitField:
    """Named bits of a register."""

    name: str
    low: int
    bits: int
    doc: str


@dataclass(frozen=True)
class Register:
    """A value of `bits` bits at `offset` in its page. A long one takes several words, low word first."""

    name: str
    offset: int
    access: Access
    bits: int
    doc: str
    reset: int = 0
    fields: tuple[BitField, ...] = ()

    @property
    def words(self) -> int:
        return ceil_div(self.bits, 32)

    def pack(self, **values: int) -> int:
        """The register's value with these fields."""
        fields = {field.name: field for field in self.fields}
        for name, value in values.items():
            if not 0 <= value < 1 << fields[name].bits:
                raise InputError(
                    f"{self.name}.{name} has {fields[name].bits} bits, so it cannot hold {value}"
                )
        return sum(value << fields[name].low for name, value in values.items())


def _in_a_row(offset: int, access: Access, rows: Iterable[tuple[str, int, str, int]]) -> Iterator[Register]:
    for index, (name, bits, doc, reset) in enumerate(rows):
        yield Register(name, offset + 4 * index, access, bits, doc, reset)


@cache
def global_registers(config: SwitchConfig) -> dict[str, Register]:
    """The registers of page 0, by name."""
    sizes = ("ports", "width", "slots", "slot_bytes", "groups", "traffic_classes")
    sizes_and_buffers = (*sizes, "buffer_bytes", "replay_bytes", "max_frame_bytes", "ecc")
    dtypes = sum(1 << t for t in config.dtypes) | config.mixed_precision << 8
    constants = [
        ("identity", 32, "The characters UPN5", IDENTITY),
        (
            "dtypes",
            32,
            "Bit t is set if the engines support type code t, bit 8 with `mixed_precision`",
            dtypes,
        ),
        *(
            (name, 32, f"Generation option `{name}`", int(getattr(config, name)))
            for name in (*sizes_and_buffers, *("leaves", "spines") * bool(config.leaves))
        ),
    ]
    settings = [
        ("scratch", 32, "Free for software. It reads 0 after a reset", 0),
        ("shim_ethertype", 16, "EtherType of the computational header", SHIM_ETHERTYPE),
        ("bind_epoch", 16, "The epoch that `slot_bind` gives a slot", 0),
        ("bind_generation", 32, "The open generation that `slot_bind` gives a slot", 0),
    ]
    ports = config.ports
    registers = [
        *_in_a_row(0x000, Access.CONSTANT, constants),
        *_in_a_row(0x080, Access.SETTING, settings),
        Register(
            "select", 0x100, Access.SETTING, ports, "The ports that a write to the selected page reaches"
        ),
        Register(
            "members",
            0x180,
            Access.SETTING,
            config.xpus,
            "The ports for `reach_load`, `group_bind` and `slot_bind`",
        ),
        Register("irq_ports", 0x200, Access.STATUS, ports, "The ports with an enabled interrupt cause"),
    ]
    return {register.name: register for register in registers}


@cache
def port_registers(config: SwitchConfig) -> dict[str, Register]:
    """The registers of a port's page, by name."""
    settings = [
        ("compute_enable", 1, "Parse the computational header on frames from this port", 0),
        ("check_source", 1, "Drop frames whose source address is not this port's", 0),
        ("cut_through", 1, "Let frames to this port leave before their end has arrived", 0),
    ]
    if config.ecc:
        settings.append(
            ("ecc_inject", 2, "Flip this many bits (1 or 2) in each word written to a data RAM", 0)
        )
    weight = f"Share of class {{}} at this egress, in {WEIGHT_BYTES} bytes a round; 0 counts as 1"
    weights = [(f"class_weight{c}", 8, weight.format(c), 16) for c in range(config.traffic_classes)]
    causes = tuple(BitField(name, low, 1, doc) for low, (name, doc) in enumerate(IRQ_CAUSES.items()))
    group, slot = BitField("group", 0, 16, "Group number"), BitField("slot", 16, 8, "Slot number")
    link_reset = reset_settings(config)
    everyone = (1 << config.xpus) - 1
    command, status = Access.COMMAND, Access.STATUS
    registers = [
        *_in_a_row(0x000, Access.SETTING, settings),
        *_in_a_row(0x040, Access.SETTING, weights),
        Register("irq_cause", 0x060, Access.CLEAR, len(causes), "What has happened", fields=causes),
        Register(
            "irq_enable", 0x064, Access.SETTING, len(causes), "The causes that raise `irq`", fields=causes
        ),
        Register("reach_load", 0x080, command, 1, "Any write copies `members` to `reach`"),
        Register(
            "group_bind", 0x084, command, 16, "Enter a group with `members` in the table", fields=(group,)
        ),
        Register("group_unbind", 0x088, command, 16, "Empty the table entry of a group", fields=(group,)),
        Register(
            "slot_bind",
            0x08C,
            command,
            24,
            "Bind a slot to a group, `members`, `bind_epoch` and `bind_generation`",
            fields=(group, slot),
        ),
        Register("slot_unbind", 0x090, command, 24, "Unbind a slot", fields=(slot,)),
        Register("slots_bound", 0x0A0, status, config.slots, "The slots that are bound"),
        Register(
            "slots_busy", 0x0A8, status, config.slots, "The slots with a started generation or a reply owed"
        ),
        Register("buffer_cells", 0x0B0, status, 16, "Cells of the ingress buffer that hold frames"),
        Register("reach", 0x100, status, config.xpus, "The ports that this port may send to", everyone),
        Register("missing", 0x180, status, config.xpus, "The ranks in the engine's latest MISSING report"),
        *_in_a_row(
            0x400, Access.SETTING, ((s.name, s.bits, s.doc, link_reset[s.name]) for s in LINK_SETTINGS)
        ),
        *_in_a_row(0x600, status, ((s.name, s.bits, s.doc, 0) for s in LINK_STATUS)),
    ]
    for offset, block in counter_blocks(config).items():
        registers += _in_a_row(offset, Access.COUNTER, ((name, 32, doc, 0) for name, doc in block.items()))
    if config.pause_frames:
        reset = reset_pause_settings(config)
        for offset, fields in ((0x500, PAUSE_SETTINGS), (0x540, CLASS_SETTINGS)):
            registers += _in_a_row(offset, Access.SETTING, ((*field, reset[field.name]) for field in fields))
        registers += _in_a_row(0x680, status, ((*field, 0) for field in PAUSE_STATUS))
    if config.phy is not None:
        registers += _in_a_row(0x700, status, ((name, 1, doc, 0) for name, doc in PHY_FLAGS.items()))
        counters = phy_counters(config.line_mode).items()
        registers += _in_a_row(0x720, status, ((name, 32, doc, 0) for name, doc in counters))
    if config.leaves:
        registers += _tier_registers(config)
    if config.ecc:
        inject = "As `ecc_inject`, for every other RAM. 2 halts the port"
        registers += [
            Register("ecc_inject_control", 0x030, Access.SETTING, 2, inject),
            Register("halted", 0x0B4, status, 1, "Two flipped bits in a control RAM have halted the port"),
        ]
    registers.sort(key=lambda register: register.offset)
    by_name = {register.name: register for register in registers}
    if len(by_name) != len(registers):
        raise ValueError("two registers of a port have the same name")
    return by_name


def _tier_registers(config: SwitchConfig) -> list[Register]:
    settings = [
        ("role", 2, "0 drops every frame; 1 is a leaf's port to an xPU, 2 its trunk, 3 a spine's trunk", 0),
        ("leaf", (config.leaves - 1).bit_length(), "The number of the leaf that this port is on", 0),
        ("spray", 1, "Take the uplinks in turn, frame by frame, and not by a hash of the flow", 0),
        ("mark_cycles", 16, "Mark frames whose queue has stood for 1 to 2 times this long; 0 for never", 0),
        ("mark_cells", 16, "Mark them only while `buffer_cells` is at least this", 0),
    ]
    leaf, target = BitField("leaf", 0, 16, "Leaf"), BitField("target", 0, 16, "Destination xPU")
    spine = BitField("spine", 16, 16, "Spine")
    commands = [
        ("path_block", "Send nothing for a leaf over a spine", (leaf, spine)),
        ("path_unblock", "Undo `path_block`", (leaf, spine)),
        ("plan_bind", "Send unicast for an xPU over a spine, unless that is blocked", (target, spine)),
        ("plan_unbind", "Undo `plan_bind`", (target,)),
    ]
    return [
        *_in_a_row(0x0C0, Access.SETTING, settings),
        *(
            Register(name, 0x0E0 + 4 * index, Access.COMMAND, 32, doc, fields=fields)
            for index, (name, doc, fields) in enumerate(commands)
        ),
    ]


def address_bits(config: SwitchConfig) -> int:
    """The low bits of a bus address that the switch decodes. The others select the switch (R6)."""
    return ((FIRST_PORT_PAGE + config.ports) * PAGE_BYTES - 1).bit_length()


def global_address(register: Register, word: int = 0) -> int:
    """The bus address of a word of a global register."""
    return GLOBAL_PAGE * PAGE_BYTES + register.offset + 4 * word


def port_register_address(register: Register, port: int | None, word: int = 0) -> int:
    """The bus address of a word of a port's register; with no port, that of all selected ports."""
    page = SELECTED_PAGE if port is None else FIRST_PORT_PAGE + port
    return page * PAGE_BYTES + register.offset + 4 * word
