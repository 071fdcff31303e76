"""The generation options of a switch, and the sizes that follow from them."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from .errors import InputError
from .operands import DType, Op
from .phy import FASTEST_CORE, PHY_MODES, PhyMode, find_phy
from .presets import find_preset

VCS = 2
"""Virtual channels on a link: requests and responses."""

FCS_BYTES = 4
MIN_FRAME_BYTES = 64
FRAME_OVERHEAD_BYTES = 20
"""The preamble and the gap, which Ethernet's line rate charges to every frame."""
MAX_PAYLOAD_OFFSET = 128
"""The most header bytes that may stand before the payload of a computational frame."""

LOOKAHEAD_BEATS = 16
LOOKAHEAD_FRAMES = 3
"""What the crossbar may still deliver, besides one largest frame, after a link last showed room."""

MOST_TILE_PORTS = 32
"""The most ports along a tile, and the most tiles along a row or a column."""
PATHS = 2
"""The inputs that can send to one output of a tiled crossbar at a time."""
OUTPUT_QUEUE_RUNS = 32
"""An output queue shows no room for a VC that has this many runs waiting."""
_LEAST_RUN_BEATS, _LEAST_QUEUE_BEATS = 32, 48
DIVIDER_CYCLES = 14
"""What `mixed_precision` adds to the latency of every reduction."""

MOST_XPUS = 1024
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
_LEAST_CHUNK_BEATS = 64
"""A preset's slot holds this much, since each reply takes the crossbar for 7 cycles at any width."""
_LEAST_MARKER_PERIOD = 16
"""Markers must be further apart than twice the largest skew."""
_POWERS_OF_TWO = ("slot_bytes", "groups", "replay_bytes")

_UNMARKED_FRAMES = 10
"""In two tiers: room for the queues of a full link, and then for those that marks have yet to shrink."""

_ACK_PIPELINE_CYCLES = 14
_CREDIT_PIPELINE_CYCLES = 64
_SLOT_PIPELINE_CYCLES = 82
"""What a round trip spends inside blocks: for an ACK, for a credit, and from a contribution to its result."""
_ANSWER_WAIT = 0.75
"""The share of the longest wait for an ACK or credit that the buffers cover. Most waits are shorter."""


def ceil_div(a: int, b: int) -> int:
    """The quotient, rounded up."""
    return -(-a // b)


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python number or bool that it holds. Any other value is returned as it is."""
    return value.item() if getattr(value, "shape", None) == () else value


def whole(name: str, value: Any) -> int:
    """An integer of 0 or more, Python's or NumPy's, as an int. Anything else is refused."""
    if type(number := plain(value)) is not int or number < 0:
        raise InputError(f"{name} must be a whole number of 0 or more, not {value!r}")
    return number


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
    """Protect every RAM with SECDED."""
    tile_ports: int = 0
    """Build the crossbars from pipelined tiles of this many ports. With 0 they are flat."""
    packed_starts: bool = False
    """Ports wider than 64 bits start frames on any 8-byte boundary, and not only in lane 0."""
    ordered_sets: bool = False
    """Control words are ordered sets, which a 64b/66b block can carry. Both ends of a link must agree."""
    pause_frames: bool = False
    """Ports can send and obey PAUSE and priority flow control, for partners without credits."""
    mixed_precision: bool = False
    """The reduction engines also give the mean, and results of a wider type."""
    phy: str | None = None
    """The PHY in each port, which implies `ordered_sets`. Without one, the pins are XGMII."""
    marker_period: int = 0
    """Codewords from one set of FEC markers to the next, for short simulations. 0 is the mode's own."""
    leaves: int = 0
    """With `spines`: the switch is a leaf or a spine of a two-tier fabric with this many leaves."""
    spines: int = 0
    """Each leaf has a trunk to each spine on its last ports, and xPUs on the rest."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = plain(getattr(self, field.name))
            object.__setattr__(self, field.name, value)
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
        self._check_tiers()
        self._check_sizes()
        self._check_tiles()
        self._check_phy()

    @classmethod
    def preset(cls, name: str, *, link_delay: int | None = None, **settings: Any) -> Self:
        """The switch of a preset, with `settings` overriding its fields.

        Buffers and slots that `settings` leave open are the defaults, raised to what line rate needs
        over links of `link_delay` cycles. That delay is the preset's own unless given.
        """
        preset = find_preset(name).with_phy(settings.get("phy"))
        link_delay = preset.link_delay if link_delay is None else link_delay
        # On a flat crossbar, every acknowledgement that crosses a full switch leaves an input idle.
        tiles = {"tile_ports": MOST_TILE_PORTS} if settings.get("leaves") else {}
        settings = {"width": preset.width, **tiles, **preset.options} | settings
        chunk = _LEAST_CHUNK_BEATS * preset.width // 8
        if chunk > cls.slot_bytes and not settings.keys() & {"slot_bytes", "max_frame_bytes"}:
            settings |= {"slot_bytes": chunk, "max_frame_bytes": MAX_PAYLOAD_OFFSET + chunk + FCS_BYTES}
        largest: dict[str, Any] = {field: _RANGES[field][1] for field in ("buffer_bytes", "replay_bytes")}
        needed = cls(**(largest | settings))._advised_sizes(link_delay)
        return cls(**(_raised(cls(), needed) | settings))

    def sized_for(self, link_delay: int) -> Self:
        """This switch with its buffers and slots raised for line rate, as far as their ranges allow."""
        sized = replace(self, **_raised(self, self._advised_sizes(link_delay)))
        # Larger buffers are acknowledged in larger batches, which can raise the need again.
        return self if sized == self else sized.sized_for(link_delay)

    def _advised_sizes(self, link_delay: int) -> dict[str, int]:
        sizes = self.line_rate_sizes(link_delay := whole("the link delay", link_delay))
        # Frames that wait for a busy output hold credits too, about as many as those in flight.
        sizes["buffer_bytes"] += self.cells(self.round_trip(link_delay) * self.beat_bytes) * self.cell_bytes
        if self.leaves:
            sizes["buffer_bytes"] += _UNMARKED_FRAMES * self.max_frame_cells * self.cell_bytes
        return sizes

    def line_rate_sizes(self, link_delay: int) -> dict[str, int]:
        """The least buffers and slots with which one flow fills a link, even if past a field's range."""
        link_delay = whole("the link delay", link_delay)
        beat, frame = self.beat_bytes, self.max_frame_bytes - FCS_BYTES
        in_flight = self.round_trip(link_delay) * beat
        # An ACK or a credit can wait behind the partner's own frame, or for its batch to fill.
        answer = int(_ANSWER_WAIT * max(frame, self.control_spacing))
        # A frame stays in the replay buffer until it is acknowledged, and the next needs room before then.
        replay = 2 * frame + answer + in_flight + (_ACK_PIPELINE_CYCLES + LOOKAHEAD_BEATS) * beat
        # A frame holds credits while the sender stores it, while it is sent, and while the switch reads it.
        credit = 3 * frame + answer + in_flight + _CREDIT_PIPELINE_CYCLES * beat
        return {
            "replay_bytes": _power_of_two(replay),
            "buffer_bytes": (self.cells(credit) + self.reserve_cells) * self.cell_bytes,
            # The smallest group has the fewest engines to spread its chunks over.
            "slots": self.line_rate_slots(2, link_delay),
        }

    def line_rate_slots(self, ranks: int, link_delay: int) -> int:
        """The slots that a group needs in each member's engine to push full chunks at line rate."""
        ranks, link_delay = whole("ranks", ranks), whole("the link delay", link_delay)
        # A slot is taken while a chunk is stored, all contributions enter the engine, and the result returns.
        cycles = self.path_round_trip(link_delay) + self.hops * _SLOT_PIPELINE_CYCLES + self.divider_cycles
        # Each further switch stores the chunk, and then the result.
        stores = 2 * self.hops
        return ceil_div(ranks + stores + ceil_div(cycles * self.beat_bytes, self.slot_bytes), ranks)

    def _check_tiers(self) -> None:
        if not (self.leaves or self.spines):
            return
        if not (self.leaves and self.spines):
            raise InputError("two tiers need both leaves and spines (--leaves, --spines)")
        if not 2 <= self.leaves <= self.ports:
            raise InputError(
                f"a spine has a port for each leaf, so leaves must be from 2 to {self.ports}, "
                f"not {self.leaves}"
            )
        if not 1 <= self.spines < self.ports:
            raise InputError(
                f"a leaf needs a port for an xPU, so spines must be from 1 to {self.ports - 1}, "
                f"not {self.spines}"
            )
        if self.xpus > MOST_XPUS:
            raise InputError(
                f"{self.leaves} leaves of {self.edge_ports} xPUs make {self.xpus}, "
                f"and a set of ranks holds at most {MOST_XPUS}"
            )

    @property
    def edge_ports(self) -> int:
        """The ports of a leaf, or of a lone switch, that are for xPUs."""
        return self.ports - self.spines

    @property
    def xpus(self) -> int:
        """The xPUs that the fabric has room for. Addresses and sets of ranks cover them all."""
        return max(1, self.leaves) * self.edge_ports

    @property
    def hops(self) -> int:
        """The most switches between two xPUs."""
        return 3 if self.leaves else 1

    def path_round_trip(self, link_delay: int) -> int:
        """Cycles on the links from an xPU to the farthest other, or to the farthest engine and back."""
        return self.round_trip(link_delay) * (self.hops + 1) // 2

    def _check_phy(self) -> None:
        mode = None if self.phy is None else find_phy(self.phy)
        if self.marker_period and not (mode and mode.correctable):
            raise InputError("marker_period is for a phy with FEC")
        if mode is None:
            return
        object.__setattr__(self, "phy", mode.name)
        object.__setattr__(self, "ordered_sets", True)
        if self.width not in mode.widths:
            raise InputError(
                f"{mode.name} needs width {' or '.join(map(str, mode.widths))}, not {self.width}"
            )
        if self.marker_period and not _LEAST_MARKER_PERIOD <= self.marker_period <= mode.marker_period:
            limits = f"{_LEAST_MARKER_PERIOD} to {mode.marker_period}"
            raise InputError(f"marker_period must be 0 or from {limits}, not {self.marker_period}")

    @property
    def line_mode(self) -> PhyMode:
        """The mode of the PHY, which there must be."""
        if self.phy is None:
            raise InputError(f"there is no PHY: set phy (--phy) to one of {', '.join(PHY_MODES)}")
        return PHY_MODES[self.phy]

    @property
    def fec(self) -> bool:
        """Whether there is a PHY with FEC."""
        return self.phy is not None and self.line_mode.correctable > 0

    @property
    def phy_cycles(self) -> int:
        """What the two PHYs add to a link's delay."""
        if self.phy is None:
            return 0
        fixed = round(self.line_mode.latency_ns * self.line_mode.core_mhz(self.width) / 1000)
        return fixed + int(self.max_frame_beats * (FASTEST_CORE - 1))

    def line_bytes(self, clock_mhz: float) -> float:
        """Bytes that a port's line carries in a cycle. Behind a PHY the core may be faster than the line."""
        return self.beat_bytes if self.phy is None else self.line_mode.gbps * 1000 / 8 / clock_mhz

    def round_trip(self, link_delay: int) -> int:
        """Cycles from one link block to its partner and back, over a cable of `link_delay` cycles."""
        return 2 * (link_delay + self.phy_cycles)

    @property
    def marker_codewords(self) -> int:
        """The marker period in force."""
        return self.marker_period or self.line_mode.marker_period

    def _check_sizes(self) -> None:
        slot_frame = MAX_PAYLOAD_OFFSET + max(self.slot_bytes, ceil_div(self.xpus, 8)) + FCS_BYTES
        buffer = self.reserve_cells * self.cell_bytes
        replay = _power_of_two((self.max_frame_beats + LOOKAHEAD_BEATS + 1) * self.beat_bytes)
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

    def _check_tiles(self) -> None:
        sizes = [1 << bits for bits in range(1, MOST_TILE_PORTS.bit_length())]
        sizes = [size for size in sizes if size * MOST_TILE_PORTS >= self.ports]
        if self.tile_ports not in (0, *sizes):
            choices = " or ".join([", ".join(map(str, [0, *sizes[:-1]])), str(sizes[-1])])
            raise InputError(f"tile_ports must be {choices} for {self.ports} ports, not {self.tile_ports}")

    @property
    def port_spans(self) -> list[range]:
        """The ports of each row of tiles, and so of each column. Without tiles there is one span."""
        size = self.tile_ports or self.ports
        return [range(low, min(low + size, self.ports)) for low in range(0, self.ports, size)]

    @property
    def run_beats(self) -> int:
        """With tiles: the cycles after which a run of frames ends. Wide ports need longer to hide a match."""
        return max(_LEAST_RUN_BEATS, 3 * self.beat_bytes // 2)

    @property
    def output_queue_beats(self) -> int:
        """With tiles: an output queue shows no room for a VC that has this many beats waiting."""
        return max(_LEAST_QUEUE_BEATS, self.max_frame_beats // 2)

    @property
    def output_queue_depth(self) -> int:
        """With tiles: the beats that an output queue can hold for each path and VC."""
        return _power_of_two(
            self.output_queue_beats + LOOKAHEAD_BEATS + self.run_beats + self.max_frame_beats
        )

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

    @property
    def control_spacing(self) -> int:
        """Bytes of frames that a link's receiver takes between two batches of ACKs and credits."""
        return min(2048, self.buffer_bytes // 8, self.replay_bytes // 8)

    @property
    def divider_cycles(self) -> int:
        """The part of a reduction's latency that the divider takes."""
        return DIVIDER_CYCLES * self.mixed_precision

    def ops(self, dtype: DType) -> tuple[Op, ...]:
        """The operations that the engines have for one of their types."""
        averages = self.mixed_precision and dtype.format is not None
        return tuple(op for op in Op if averages or op != Op.AVG)

    def wider(self, dtype: DType) -> tuple[DType, ...]:
        """The wider results that the engines can give for one of their types."""
        return dtype.wider if self.mixed_precision else ()

    def cells(self, length: int) -> int:
        """Credits that a frame of `length` bytes, without its FCS, costs."""
        return ceil_div(length, self.cell_bytes)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _raised(config: SwitchConfig, needed: dict[str, int]) -> dict[str, Any]:
    return {name: min(max(getattr(config, name), size), _RANGES[name][1]) for name, size in needed.items()}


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
