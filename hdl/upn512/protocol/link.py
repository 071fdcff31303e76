"""The link layer: characters, preambles, control words, states, settings and events.

docs/link-layer.md is the specification.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from operator import index
from typing import NamedTuple

from .config import FCS_BYTES, FRAME_OVERHEAD_BYTES, MIN_FRAME_BYTES, SwitchConfig, ceil_div, whole
from .errors import InputError

SEQ_BITS = 20
CREDIT_BITS = 14
WORD_BYTES = 8
"""A preamble or a control word: one control character, then a 32-bit body and its check."""
GAP_BYTES = 12
MIN_DATA_BYTES = MIN_FRAME_BYTES - FCS_BYTES
POISON = 0xAAAAAAAA
"""XORed into the FCS of a frame that its sender knows to be bad."""

SIGNAL_CYCLES = 8
"""Consecutive beats of errors that mean signal loss, and consecutive clean ones that end it."""
FAULT_SEQUENCES = 4
"""Fault sequences of one type that set a link fault."""
FAULT_COLUMNS = 128
"""Columns without a fault sequence that clear a link fault."""
REPEAT_CYCLES = 64
"""The period of INIT, RESTART, CC_INIT and CC_UPDATE."""
QUIET_CYCLES = 16
"""How long a sender sends no frame before it reports the credits that it consumed."""
REPORT_CYCLES = 1024
"""Without LLR, the time between the reports of a busy sender that is short of credits."""
NO_REPLAY_LIMIT = 255


class Char(IntEnum):
    """Control characters: bytes whose control bit is set."""

    IDLE = 0x07
    WORD = 0x5C
    SEQUENCE = 0x9C
    START = 0xFB
    TERMINATE = 0xFD
    ERROR = 0xFE


LOCAL_FAULT = bytes([Char.SEQUENCE, 0, 0, 1])
REMOTE_FAULT = bytes([Char.SEQUENCE, 0, 0, 2])
"""Ordered sets; only the first byte of each is a control character."""


class WordType(IntEnum):
    """What a word is. `PLAIN` and `FRAME` are preambles; types from `CREDIT` on concern credits."""

    ACK = 1
    NACK = 2
    INIT = 3
    INIT_ECHO = 4
    PLAIN = 5
    FRAME = 6
    RESTART = 7
    CREDIT = 8
    CREDIT_ECHO = 9
    CC_UPDATE = 10
    CC_INIT = 11


Kind = WordType
"""The name in release 0.1, for hooks written against it."""


class TxState(IntEnum):
    """States of the LLR sender."""

    OFF = 0
    INIT = 1
    ADVANCE = 2
    REPLAY = 3
    FLUSH = 4


class RxState(IntEnum):
    """States of the LLR receiver."""

    OFF = 0
    SEND_ACKS = 1
    SEND_NACK = 2
    NACK_SENT = 3


class Fault(IntEnum):
    """Link faults. The value is the last byte of the fault's ordered set."""

    LOCAL = 1
    REMOTE = 2


class FrameAction(IntEnum):
    """What becomes of frames while the sender is in INIT or FLUSH."""

    DISCARD = 0
    BLOCK = 1
    BEST_EFFORT = 2


SEQ_FIELDS = {"type": 4, "seq": SEQ_BITS, "vc": 1, "llr": 1, "reserved": 6}
"""The body of a preamble or an LLR word, from bit 0. Only preambles use `vc` and `llr`."""
CREDIT_FIELDS = {"type": 4, "vc0": CREDIT_BITS, "vc1": CREDIT_BITS}
"""The body of a credit word, from bit 0."""

BODY_BITS, CHECK_BITS = 32, 24
PLAIN_BODY, _PLAIN_CHECK = 0x55555555, 0xD55555
_CHECK_POLYNOMIAL = 0xD3B6BA  # 0x5D6DCB, reflected

O_CODE, O_CODE_AT, O_CODE_BITS = 6, 24, 4
"""An ordered set has this code at this bit of its seven data bytes, where block type 0x4B has its O-code."""
_SET_POLYNOMIAL = 0xCF919  # 0x989F3, reflected


def _crc(body: int, polynomial: int) -> int:
    remainder = body ^ PLAIN_BODY
    for _ in range(BODY_BITS):
        remainder = remainder >> 1 ^ (polynomial if remainder & 1 else 0)
    return remainder


def word_check(body: int) -> int:
    """The CRC-24 of a body, offset so that Ethernet's own preamble is a valid word."""
    return _crc(body, _CHECK_POLYNOMIAL) ^ _PLAIN_CHECK


def word_data(body: int, *, ordered_set: bool = False) -> int:
    """The seven data bytes of a word: the body and its check, and in an ordered set the O-code."""
    if not ordered_set:
        return body | word_check(body) << BODY_BITS
    high, low = divmod(body | _crc(body, _SET_POLYNOMIAL) << BODY_BITS, 1 << O_CODE_AT)
    return low | (O_CODE | high << O_CODE_BITS) << O_CODE_AT


@dataclass(frozen=True)
class Word:
    """A preamble or a control word. Fields that its type does not carry are 0."""

    type: WordType
    seq: int = 0
    vc: int = 0
    llr: int = 0
    vc0: int = 0
    vc1: int = 0

    @property
    def kind(self) -> WordType:
        """The name of `type` in release 0.1."""
        return self.type

    def encode(self, *, ordered_sets: bool = False) -> bytes:
        """The eight bytes on the wire; only the first is a control character.

        `ordered_sets` is the generation option of that name. It does not change preambles.
        """
        values = {name: getattr(self, name, 0) for name in _fields(self.type)}
        body = PLAIN_BODY if self.type is WordType.PLAIN else pack_fields(_fields(self.type), values)
        lead = _lead(self.type)
        data = word_data(body, ordered_set=ordered_sets and lead == Char.WORD)
        return (lead | data << 8).to_bytes(WORD_BYTES, "little")

    @classmethod
    def decode(cls, raw: bytes, *, ordered_sets: bool = False) -> "Word | None":
        """The word in eight bytes, or None if they hold none."""
        data, ordered_set = int.from_bytes(raw[1:], "little"), ordered_sets and raw[:1] == bytes([Char.WORD])
        high = data >> O_CODE_AT + O_CODE_BITS * ordered_set
        body = (data % (1 << O_CODE_AT) | high << O_CODE_AT) % (1 << BODY_BITS)
        number = unpack_fields(SEQ_FIELDS, body)["type"]
        if (
            len(raw) != WORD_BYTES
            or data != word_data(body, ordered_set=ordered_set)
            or not min(WordType) <= number <= max(WordType)
        ):
            return None
        word_type = WordType(number)
        if raw[0] != _lead(word_type):
            return None
        if word_type is WordType.PLAIN:
            return cls(word_type) if body == PLAIN_BODY else None
        values = unpack_fields(_fields(word_type), body)
        return cls(
            word_type, **{name: value for name, value in values.items() if name not in ("type", "reserved")}
        )


def _fields(word_type: WordType) -> dict[str, int]:
    return CREDIT_FIELDS if word_type >= WordType.CREDIT else SEQ_FIELDS


def _lead(word_type: WordType) -> int:
    return Char.START if word_type in (WordType.PLAIN, WordType.FRAME) else Char.WORD


def pack_fields(fields: Mapping[str, int], values: Mapping[str, int]) -> int:
    """`values` side by side from bit 0, each with the bits that `fields` gives it."""
    packed = 0
    for name, bits in reversed(list(fields.items())):
        if not 0 <= values[name] < 1 << bits:
            raise InputError(f"{name} must be from 0 to {(1 << bits) - 1}, not {values[name]}")
        packed = packed << bits | index(values[name])
    return packed


def unpack_fields(fields: Mapping[str, int], packed: int) -> dict[str, int]:
    """The inverse of `pack_fields`."""
    values, packed = {}, index(packed)
    for name, bits in fields.items():
        packed, values[name] = divmod(packed, 1 << bits)
    return values


class Setting(NamedTuple):
    """A field of the link's settings or status."""

    name: str
    bits: int
    doc: str


class Event(NamedTuple):
    """A one-cycle pulse, to be counted."""

    name: str
    doc: str


LINK_SETTINGS = (
    Setting("port_enable", 1, "0 takes the link out of service: it discards frames and sends remote fault."),
    Setting("mode_local", 1, "Receive with LLR."),
    Setting("mode_remote", 1, "Send with LLR."),
    Setting("credit_enable", 1, "Obey and advertise credits."),
    Setting("re_init_on_flush", 1, "Leave FLUSH for INIT without waiting for management."),
    Setting("init_llr_frame_action", 2, "Frames in INIT: 0 discard, 1 block, 2 best effort."),
    Setting("flush_llr_frame_action", 2, "Frames in FLUSH: 0 discard, 1 block, 2 best effort."),
    Setting("replay_count_max", 8, "Replays without progress before a flush; 255 is no limit."),
    Setting("replay_timer_max", 20, "Cycles without progress before a replay; 0 is never."),
    Setting("pcs_lost_timeout", 24, "Cycles of signal loss before frames are discarded; 0 is never."),
    Setting("data_age_timeout", 24, "Cycles without progress, across replays, before a flush; 0 is never."),
    Setting("stall_timeout", 24, "Cycles without room on a VC before its frames are discarded; 0 is never."),
    Setting("outstanding_frames_max", 16, "No new frame starts while this many are unacknowledged."),
    Setting("outstanding_bytes_max", 21, "No new frame starts while this many bytes are unacknowledged."),
    Setting("queue_bytes_max", 21, "The link shows no room while more bytes than this wait to be sent."),
    Setting("ctlos_target_spacing", 16, "Bytes of line time between ACKs, and credit words, on a busy link."),
    Setting("init_seq", SEQ_BITS, "The first sequence number; read while the sender is OFF."),
    Setting("init_credit", CREDIT_BITS, "The first count of consumed credits; read while credits are off."),
)

LINK_STATUS = (
    Setting("ready", 1, "In service, with signal, and LLR and credits are up where they are enabled."),
    Setting("llr_tx_state", 3, "0 OFF, 1 INIT, 2 ADVANCE, 3 REPLAY, 4 FLUSH."),
    Setting("llr_rx_state", 2, "0 OFF, 1 SEND_ACKS, 2 SEND_NACK, 3 NACK_SENT."),
    Setting("signal_lost", 1, "The receiver sees fault ordered sets or error characters."),
    Setting("credits_synced", 1, "The partner has answered this sender's CC_INIT."),
    Setting("tx_empty", 1, "No frame waits to be sent or acknowledged."),
    Setting("tx_credits_vc0", CREDIT_BITS, "Request credits that the sender holds."),
    Setting("tx_credits_vc1", CREDIT_BITS, "Response credits that the sender holds."),
    Setting("rx_held_vc0", CREDIT_BITS, "Request credits that received frames still hold."),
    Setting("rx_held_vc1", CREDIT_BITS, "Response credits that received frames still hold."),
)

LINK_EVENTS = (
    Event("rx_frames", "Good frames passed up."),
    Event("tx_frames", "Frames sent, replays included."),
    Event("rx_runt", "Frames under 64 bytes."),
    Event("rx_giant", "Frames over the largest size."),
    Event("rx_bad_fcs", "Frames of legal size with a wrong FCS or an error character."),
    Event("rx_poisoned", "Poisoned frames received, with or without LLR."),
    Event("rx_bad_preamble", "Frames dropped at their start: a damaged or misplaced preamble, or overrun."),
    Event("rx_bad_control_word", "Control words that were damaged, misplaced, or too many for one beat."),
    Event("signal_loss", "Times that the signal was lost."),
    Event("replay_timeout", "Expiries of the replay timer."),
    Event("flush_replay_limit", "Flushes at the replay limit."),
    Event("flush_signal_loss", "Flushes after signal loss."),
    Event("flush_data_age", "Flushes for data age."),
    Event("flush_partner_reset", "Flushes because the partner's receiver lost its state."),
    Event("credit_sync", "Completed credit handshakes."),
    Event("credit_stall_vc0", "Times that request credits ran short."),
    Event("credit_stall_vc1", "Times that response credits ran short."),
    Event("tx_stall_timeout", "Times that a VC without room began to discard."),
    Event("llr_tx_init_ctl_os", "INIT words sent."),
    Event("llr_tx_init_echo_ctl_os", "INIT_ECHO words sent."),
    Event("llr_tx_ack_ctl_os", "ACK words sent."),
    Event("llr_tx_nack_ctl_os", "NACK words sent."),
    Event("llr_rx_init_ctl_os", "INIT words received."),
    Event("llr_rx_init_echo_ctl_os", "INIT_ECHO words received."),
    Event("llr_rx_ack_ctl_os", "ACK words received."),
    Event("llr_rx_nack_ctl_os", "NACK words received."),
    Event("llr_tx_ok", "LLR frames sent with a good FCS, replays included."),
    Event(
        "llr_tx_discard", "Frames discarded by a flush, frame action, stall, signal loss or disabled port."
    ),
    Event("llr_tx_poisoned", "LLR frames sent poisoned."),
    Event("llr_tx_replay", "Replays begun."),
    Event("llr_rx_ok", "LLR frames received with a good FCS, whatever their number."),
    Event("llr_rx_bad", "LLR frames received damaged, whatever their number."),
    Event("llr_rx_poisoned", "LLR frames received poisoned, whatever their number."),
    Event("llr_rx_replay", "Replays seen: a number that is not past the one before."),
    Event("llr_rx_missing_seq", "LLR frames whose number is past the expected one."),
    Event("llr_rx_duplicate_seq", "LLR frames whose number was accepted before."),
    Event("llr_rx_ack_nack_seq_error", "ACKs and NACKs whose number is outside the window."),
    Event("llr_rx_expected_seq_good", "Expected frames received with a good FCS."),
    Event("llr_rx_expected_seq_bad", "Expected frames received damaged."),
    Event("llr_rx_expected_seq_poisoned", "Expected frames received poisoned."),
)

MAX_LINK_DELAY = 100_000
_TURNAROUND_CYCLES = 48  # both ends' pipelines, from a frame's last beat to its ACK taking effect


def packs_starts(config: SwitchConfig) -> bool:
    """Whether `packed_starts` is on and has an effect, which at width 64 it has not."""
    return config.packed_starts and config.beat_bytes > WORD_BYTES


def keeps_mean_gap(config: SwitchConfig) -> bool:
    """Whether a deficit idle count evens out the sender's gaps. If not, it starts every frame in lane 0."""
    return config.packed_starts or config.beat_bytes == WORD_BYTES


def framed_bytes(length: int) -> int:
    """The bytes of a frame of `length` bytes, once it has its padding and FCS."""
    return max(index(length), MIN_DATA_BYTES) + FCS_BYTES


def pipeline_beats(config: SwitchConfig, framed: int) -> int:
    """The cycles for which a frame of `framed` bytes, with FCS, holds the receiver. Its terminate counts."""
    return framed // config.beat_bytes + 1


def wire_cycles(config: SwitchConfig, length: int) -> float:
    """Mean cycles from start to start, in a run of frames of `length` bytes without FCS."""
    framed = framed_bytes(length)
    if not keeps_mean_gap(config):
        return ceil_div(framed + FRAME_OVERHEAD_BYTES, config.beat_bytes)
    return max((framed + FRAME_OVERHEAD_BYTES) / config.beat_bytes, pipeline_beats(config, framed))


def fault_beats(config: SwitchConfig) -> int:
    """`FAULT_COLUMNS` in beats. A column has 4 bytes at width 64, and 8 on wider ports."""
    column_bytes = 4 if config.beat_bytes == WORD_BYTES else 8
    return FAULT_COLUMNS * column_bytes // config.beat_bytes


def garbling_chars(config: SwitchConfig) -> tuple[Char, ...]:
    """The characters that mean signal loss if they begin `SIGNAL_CYCLES` beats in a row.

    Ordered sets imply a PCS. It shows a lost signal as local fault, so a run of errors is a lost codeword.
    """
    return (Char.SEQUENCE,) if config.ordered_sets else (Char.SEQUENCE, Char.ERROR)


def rx_slack_beats(config: SwitchConfig) -> int:
    """How long a received frame may wait for the one before it. Up to width 128 none has to."""
    return 3 if config.width > 128 else 0


def reset_settings(config: SwitchConfig) -> dict[str, int]:
    """Plain Ethernet, with timers that suit a link delay of 16 cycles."""
    off = dict.fromkeys(("mode_local", "mode_remote", "credit_enable", "re_init_on_flush"), 0)
    return fabric_settings(config, 16) | off


def fabric_settings(config: SwitchConfig, link_delay: int) -> dict[str, int]:
    """LLR, credits and re-initialisation on, for a link with `link_delay` cycles each way."""
    if (link_delay := whole("the link delay", link_delay)) > MAX_LINK_DELAY:
        raise InputError(f"the link delay must be from 0 to {MAX_LINK_DELAY} cycles, not {link_delay}")
    spacing = config.control_spacing
    largest = int(wire_cycles(config, config.max_frame_bytes - FCS_BYTES)) + 1
    # The frame itself, then a partner that has just begun a frame when its ACK falls due.
    timer = 2 * largest + spacing // config.beat_bytes + config.round_trip(link_delay) + _TURNAROUND_CYCLES
    return {
        "port_enable": 1,
        "mode_local": 1,
        "mode_remote": 1,
        "credit_enable": 1,
        "re_init_on_flush": 1,
        "init_llr_frame_action": FrameAction.BLOCK.value,
        "flush_llr_frame_action": FrameAction.DISCARD.value,
        "replay_count_max": 32,
        "replay_timer_max": timer,
        "pcs_lost_timeout": 2 * timer,
        "data_age_timeout": 64 * timer,
        "stall_timeout": 0,
        "outstanding_frames_max": config.replay_bytes // MIN_FRAME_BYTES,
        "outstanding_bytes_max": config.replay_bytes,
        "queue_bytes_max": config.replay_bytes,
        "ctlos_target_spacing": spacing,
        "init_seq": 0,
        "init_credit": 0,
    }


def pack_settings(settings: Mapping[str, int]) -> int:
    """The value of the link's `settings` port: the fields in order, from bit 0."""
    fields = {setting.name: setting.bits for setting in LINK_SETTINGS}
    if odd := settings.keys() ^ fields.keys():
        raise InputError(f"link settings are unknown or missing: {', '.join(sorted(odd))}")
    return pack_fields(fields, settings)


def unpack_status(status: int) -> dict[str, int]:
    """The fields of the link's `status` port."""
    return unpack_fields({field.name: field.bits for field in LINK_STATUS}, status)
