"""PAUSE and priority flow control (PFC): frames, settings, status and events.

They exist only with the generation option `pause_frames`. docs/link-layer.md is the specification.
"""

from collections.abc import Mapping

from .config import FCS_BYTES, FRAME_OVERHEAD_BYTES, MIN_FRAME_BYTES, VCS, SwitchConfig, ceil_div, whole
from .errors import InputError
from .ethernet import pad, port_address
from .link import Event, Setting, pack_fields, unpack_fields

PRIORITIES = 8
QUANTUM_BYTES = 64
"""The unit of a pause is the line time of 512 bits."""
QUANTA_BITS = 16
CELL_BITS = 15
LEAST_REFRESH_CYCLES = 64
PFC_QUEUE_BEATS = 32
"""In a switch's port that obeys PFC, this stands in for `queue_bytes_max`."""

_HEADER = bytes.fromhex("0180c2000001") + port_address(0xFFFF) + bytes.fromhex("8808")
PAUSE_HEADER, PFC_HEADER = _HEADER + bytes.fromhex("0001"), _HEADER + bytes.fromhex("0101")
"""Addresses, EtherType and opcode. Big-endian fields of 16 bits follow."""
SOURCE_BYTES = range(6, 12)
"""The bytes of a header that a receiver does not look at."""

_REACTION_CYCLES = 48  # both ends' pipelines, from a frame's end to the last start that a pause lets through

PAUSE_SETTINGS = (
    Setting("pause_obey", 1, "Obey PAUSE frames."),
    Setting("pause_send", 1, "Send PAUSE frames."),
    Setting("pfc_obey", PRIORITIES, "The priorities for which PFC frames are obeyed."),
    Setting("pfc_send", PRIORITIES, "The priorities for which PFC frames are sent."),
    Setting("pause_quanta", QUANTA_BITS, "The pause to ask for, in units of 512 bit times."),
    Setting("pause_xoff", CELL_BITS, "Pause the partner once received frames hold more cells than this."),
    Setting("pause_xon", CELL_BITS, "Let it go on once they hold no more than this."),
)
CLASS_SETTINGS = (
    Setting("class_xoff", CELL_BITS, "As `pause_xoff`, for the cells and priorities of one traffic class."),
    Setting("class_xon", CELL_BITS, "As `pause_xon`, for one traffic class."),
)
"""These belong to a switch's port, and not to its link."""

PAUSE_STATUS = (
    Setting("pause_received", 1, "The partner has paused this end."),
    Setting("pfc_received", PRIORITIES, "The priorities that the partner has paused."),
    Setting("pause_sent", 1, "This end has paused the partner."),
    Setting("pfc_sent", PRIORITIES, "The priorities that this end has paused."),
)

PAUSE_EVENTS = (
    Event("rx_pause_frames", "PAUSE frames obeyed."),
    Event("tx_pause_frames", "PAUSE frames sent."),
    Event("rx_pfc_frames", "PFC frames obeyed."),
    Event("tx_pfc_frames", "PFC frames sent."),
)


def pause_frame(quanta: int) -> bytes:
    """A PAUSE frame without FCS. 0 quanta end a pause."""
    return pad(PAUSE_HEADER + _fields([quanta]))


def pfc_frame(quanta: Mapping[int, int]) -> bytes:
    """A PFC frame without FCS, with the quanta of each priority that it names."""
    if odd := quanta.keys() - range(PRIORITIES):
        raise InputError(f"a priority must be from 0 to {PRIORITIES - 1}, not {min(odd)}")
    named = sum(1 << priority for priority in quanta)
    return pad(PFC_HEADER + _fields([named, *(quanta.get(priority, 0) for priority in range(PRIORITIES))]))


def _fields(values: list[int]) -> bytes:
    return b"".join(pack_fields({"quanta": QUANTA_BITS}, {"quanta": n}).to_bytes(2, "big") for n in values)


def pause_headroom(config: SwitchConfig, link_delay: int, partner_bytes: int = 0) -> int:
    """The cells that may still fill after `pause_xoff` is passed.

    The partner may start frames for `partner_bytes` of line time after a pause has reached it.
    """
    link_delay, partner_bytes = whole("the link delay", link_delay), whole("partner_bytes", partner_bytes)
    # The pause waits behind a largest frame, and is a smallest one itself.
    waiting = config.max_frame_bytes + MIN_FRAME_BYTES + 2 * FRAME_OVERHEAD_BYTES
    line_bytes = waiting + (2 * link_delay + _REACTION_CYCLES) * config.beat_bytes + partner_bytes
    # Cells fill fastest with the smallest frames, or with those that just reach into a second cell.
    two_cells = config.cell_bytes + 1 + FCS_BYTES + FRAME_OVERHEAD_BYTES
    bytes_a_cell = min(MIN_FRAME_BYTES + FRAME_OVERHEAD_BYTES, two_cells // 2)
    # One largest frame passes the threshold, and the partner has just begun another.
    return ceil_div(line_bytes, bytes_a_cell) + 2 * config.max_frame_cells


def reset_pause_settings(config: SwitchConfig) -> dict[str, int]:
    """Everything off, and thresholds that leave three quarters of the ingress buffer as headroom."""
    xoff = VCS * config.credits // 4
    return dict.fromkeys(("pause_obey", "pause_send", "pfc_obey", "pfc_send"), 0) | {
        "pause_quanta": (1 << QUANTA_BITS) - 1,
        "pause_xoff": xoff,
        "pause_xon": xoff * 3 // 4,
        "class_xoff": xoff // 2,
        "class_xon": xoff * 3 // 8,
    }


def pack_pause_settings(settings: Mapping[str, int]) -> int:
    """The value of the link's `pause_settings` port. `CLASS_SETTINGS` are left out."""
    fields = {setting.name: setting.bits for setting in PAUSE_SETTINGS}
    if odd := (settings.keys() - {setting.name for setting in CLASS_SETTINGS}) ^ fields.keys():
        raise InputError(f"pause settings are unknown or missing: {', '.join(sorted(odd))}")
    return pack_fields(fields, settings)


def unpack_pause_status(status: int) -> dict[str, int]:
    """The fields of the link's `pause_status` port."""
    return unpack_fields({field.name: field.bits for field in PAUSE_STATUS}, status)
