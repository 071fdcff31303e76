"""The generation options of a switch, and the sizes that follow from them."""

from dataclasses import dataclass, fields

from .errors import InputError
from .operands import DType

VCS = 2
"""Virtual channels on a link: requests and responses."""

FCS_BYTES = 4
MIN_FRAME_BYTES = 64
MAX_PAYLOAD_OFFSET = 128
"""The most header bytes that may stand before the payload of a computational frame."""

LOOKAHEAD_BEATS = 16
LOOKAHEAD_FRAMES = 3
"""What the crossbar may still deliver, besides one largest frame, after a link last showed room."""

WIDTHS = (64, 128, 256, 512)
_RANGES = {
    "ports": (2, 1024),
    "slots": (1, 64),
    "slot_bytes": (64, 8192),
    "groups": (1, 256),
    "traffic_classes": (1, 8),
    "buffer_bytes": (1024, 1 << 20),
    "replay_bytes": (1024, 1 << 20),
    "max_frame_bytes": (256, 16380),
}
_POWERS_OF_TWO = ("slot_bytes", "groups", "replay_bytes")


def ceil_div(a: int, b: int) -> int:
    """The quotient, rounded up."""
    return -(-a // b)


@dataclass(frozen=True, kw_only=True)
class SwitchConfig:
    """Everything that is fixed when a switch is generated. An impossible one raises `InputError`."""

    ports: int = 8
    width: int = 64
    """Bits that a port moves in a cycle."""
    dtypes: tuple[DType, ...] = tuple(DType)
    """Operand types that the reduction engines support."""
    slots: int = 8
    """Reduction slots per port."""
    slot_bytes: int = 2048
    groups: int = 16
    """Groups that one port can be a member of."""
    traffic_classes: int = 4
    buffer_bytes: int = 32768
    """Credited ingress buffer per port and virtual channel."""
    replay_bytes: int = 16384
    max_frame_bytes: int = 4224
    """The largest frame, with its FCS."""
    ecc: bool = False
    """Protect the data RAMs with SECDED."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type in (int, bool) and type(value) is not field.type:
                kind = "a whole number" if field.type is int else "true or false"
                raise InputError(f"{field.name} must be {kind}, not {value!r}")
        object.__setattr__(self, "dtypes", _checked_dtypes(self.dtypes))
        if self.width not in WIDTHS:
            raise InputError(f"width must be 64, 128, 256 or 512, not {self.width}")
        for name, (low, high) in _RANGES.items():
            if not low <= getattr(self, name) <= high:
                raise InputError(f"{name} must be from {low} to {high}, not {getattr(self, name)}")
        for name in _POWERS_OF_TWO:
            if getattr(self, name).bit_count() != 1:
                raise InputError(f"{name} must be a power of two, not {getattr(self, name)}")
        self._check_sizes()

    def _check_sizes(self) -> None:
        slot_frame = MAX_PAYLOAD_OFFSET + max(self.slot_bytes, ceil_div(self.ports, 8)) + FCS_BYTES
        buffer = self.reserve_cells * self.cell_bytes
        replay = (self.max_frame_beats + LOOKAHEAD_BEATS + 1) * self.beat_bytes
        for name, least, reason in (
            ("max_frame_bytes", slot_frame, "a slot's result with its headers"),
            ("buffer_bytes", buffer, "the credits that a sender reserves for a largest frame"),
            ("replay_bytes", replay, "a largest frame and the crossbar's lookahead"),
        ):
            if getattr(self, name) < least:
                raise InputError(
                    f"{name} must be at least {least} to hold {reason}, not {getattr(self, name)}"
                )
        if self.buffer_bytes % self.cell_bytes:
            raise InputError(f"buffer_bytes must be a multiple of {self.cell_bytes}, not {self.buffer_bytes}")

    @property
    def beat_bytes(self) -> int:
        """Bytes that a port moves in a cycle."""
        return self.width // 8

    @property
    def cell_bytes(self) -> int:
        """The unit of ingress buffer, and so of credit."""
        return max(128, 4 * self.beat_bytes)

    @property
    def cell_beats(self) -> int:
        """Beats in a cell."""
        return self.cell_bytes // self.beat_bytes

    @property
    def credits(self) -> int:
        """Cells that a port promises to each virtual channel."""
        return self.buffer_bytes // self.cell_bytes

    @property
    def max_frame_beats(self) -> int:
        """Beats of the largest frame, without its FCS."""
        return ceil_div(self.max_frame_bytes - FCS_BYTES, self.beat_bytes)

    @property
    def max_frame_cells(self) -> int:
        """Credits that the largest frame costs."""
        return self.cells(self.max_frame_bytes - FCS_BYTES)

    @property
    def reserve_cells(self) -> int:
        """Credits that a sender must hold before it shows room for another frame."""
        return self.max_frame_cells + ceil_div(LOOKAHEAD_BEATS, self.cell_beats) + LOOKAHEAD_FRAMES

    def cells(self, length: int) -> int:
        """Credits that a frame of `length` bytes, without its FCS, costs."""
        return ceil_div(length, self.cell_bytes)


def _checked_dtypes(dtypes: object) -> tuple[DType, ...]:
    by_label = {dtype.label: dtype for dtype in DType}
    if not isinstance(dtypes, tuple | list | set | frozenset) or not dtypes:
        raise InputError(f"dtypes must list at least one of {', '.join(by_label)}, not {dtypes!r}")
    chosen = set()
    for item in dtypes:
        dtype = by_label.get(item) if isinstance(item, str) else item
        if not isinstance(dtype, DType):
            raise InputError(f"dtypes holds {item!r}, which is not one of {', '.join(by_label)}")
        chosen.add(dtype)
    return tuple(sorted(chosen))
