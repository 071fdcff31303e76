"""How finely each algorithm cuts its data. The estimates in `upn512.bench` use the same sizes."""

from dataclasses import dataclass
from functools import cached_property
from math import isqrt

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, MIN_FRAME_BYTES, ceil_div
from upn512.protocol.routes import Route
from upn512.protocol.shim import MAX_LISTED, payload_offset
from upn512.protocol.transport import TAGGED_BYTES, TRANSPORT_BYTES

from .call import NOTE, block_start

PREAMBLE_AND_GAP_BYTES = 20
SWITCH_CYCLES = 50
"""About how long a frame takes through both link ends and the switch, besides being stored once."""
ALIGNMENT = 4
"""Every cut falls on a multiple of the largest element."""


@dataclass(frozen=True)
class Sizing:
    """What the sizes depend on. Times are in bytes of one link."""

    config: SwitchConfig
    ranks: int
    planes: int
    slots: int
    """The group's slots in each engine."""
    link_delay: int

    @property
    def hop(self) -> int:
        """From one xPU to another, besides the frame's own length."""
        return (2 * self.link_delay + SWITCH_CYCLES) * self.config.beat_bytes

    @property
    def acknowledgement(self) -> int:
        """A segment with none waiting behind it is acknowledged at once."""
        return self.on_wire(0)

    @property
    def pull_slots(self) -> int:
        """The slots that a reduction by pull has a use for. It holds each for more passages than a push."""
        return max(self.slots, self.config.line_rate_slots(self.ranks, 4 * self.link_delay))

    @cached_property
    def largest_segment(self) -> int:
        """The data that one frame holds, whichever way it travels."""
        routes = Route((0,)), Route(tuple(range(MAX_LISTED)), group=0, listed=True)
        return min(route.segment_bytes(self.config) for route in routes) - NOTE.size

    def on_wire(self, length: int) -> int:
        """What a frame of `length` bytes without FCS takes of a link. Wide ports start frames on a beat."""
        used = max(length + FCS_BYTES, MIN_FRAME_BYTES) + PREAMBLE_AND_GAP_BYTES
        unit = self.config.beat_bytes if self.config.beat_bytes > 8 else 1
        return ceil_div(used, unit) * unit

    def chunk_on_wire(self, length: int) -> int:
        return self.on_wire(payload_offset(self.config.beat_bytes) + length)

    def segment_on_wire(self, length: int) -> int:
        return self.on_wire(TAGGED_BYTES + TRANSPORT_BYTES + NOTE.size + length)

    def chunk(self, total: int) -> int:
        """Bytes in a pushed or pulled chunk of a tensor of `total` bytes.

        Each chunk costs every link a header, while the last one passes through one engine once for
        each rank. The square root balances the two. The slots must also cover a round trip.
        """
        header = payload_offset(self.config.beat_bytes) + FCS_BYTES + PREAMBLE_AND_GAP_BYTES
        balanced = isqrt(total * header // (self.ranks * self.planes))
        spare = max(1, self.ranks * self.slots - self.ranks - 2)
        covering = min(self.hop // spare - header, ceil_div(total, self.ranks * self.slots * self.planes))
        beat = self.config.beat_bytes
        return min(self.config.slot_bytes, ceil_div(max(balanced, covering, 1), beat) * beat)

    def even_segment(self, total: int) -> int:
        """For `total` bytes in the fewest frames."""
        return self._even(total, self._segments(total, self.largest_segment))

    def ring_segment(self, block: int) -> int:
        """For a ring that passes on `block` bytes a step: the size that makes a step shortest."""

        def step(size: int) -> int:
            frame = self.segment_on_wire(size)
            frames = ceil_div(ceil_div(block, size), self.planes)
            return max(frames * (frame + self.acknowledgement), 2 * frame + self.hop)

        fewest = self._segments(block, self.largest_segment)
        return min((self._even(block, fewest + more) for more in range(16 * self.planes)), key=step)

    def stream_segment(self, total: int, stores: int) -> int:
        """For `total` bytes through a pipeline that stores each frame `stores` times on the way."""
        overhead = self.segment_on_wire(0) + self.acknowledgement * (stores > 1)
        balanced = isqrt(total * overhead // (max(1, stores) * self.planes))
        return self._even(total, self._segments(total, min(max(balanced, 1), self.largest_segment)))

    def direct_segment(self, block: int, blocks: int) -> int:
        """For `blocks` of `block` bytes that leave on one link, or arrive on one."""
        return self._even(block, self._segments(block, self.stream_segment(max(1, blocks) * block, 1)))

    def one_shot(self, total: int) -> bool:
        """Whether a direct all-reduce ends sooner if all ranks get all operands than in two steps."""

        def step(block: int) -> int:
            size = self.direct_segment(block, self.ranks - 1)
            frames = ceil_div((self.ranks - 1) * self._segments(block, size), self.planes)
            return (frames + 1) * self.segment_on_wire(size) + self.hop

        return step(total) <= 2 * step(ceil_div(total, self.ranks))

    @staticmethod
    def _segments(total: int, size: int) -> int:
        return max(1, ceil_div(total, size))

    @staticmethod
    def _even(total: int, count: int) -> int:
        return max(1, ceil_div(total, count * ALIGNMENT)) * ALIGNMENT


class Pieces:
    """A buffer of `count` elements as `blocks` near-equal blocks, each in the same number of pieces.

    Piece p of block b has the index p * blocks + b, so plain order visits the blocks in turn. Every
    block has a piece, if only an empty one.
    """

    def __init__(self, count: int, itemsize: int, blocks: int, size: int) -> None:
        self._count = count
        self._itemsize = itemsize
        self._size = size
        self.blocks = blocks
        self.per_block = max(1, ceil_div(ceil_div(count, blocks) * itemsize, size))

    def __len__(self) -> int:
        return self.blocks * self.per_block

    def of_block(self, block: int) -> range:
        return range(block, len(self), self.blocks)

    def start(self, block: int) -> int:
        """The byte at which a block starts."""
        return block_start(self._count, self.blocks, block) * self._itemsize

    def span(self, index: int, base: int = 0) -> slice:
        """A piece's bytes, counted from `base`."""
        piece, block = divmod(index, self.blocks)
        end = self.start(block + 1)
        start = min(self.start(block) + piece * self._size, end)
        return slice(start - base, min(start + self._size, end) - base)

    def within_block(self, index: int) -> slice:
        """A piece's bytes, counted from the start of its block."""
        return self.span(index, self.start(index % self.blocks))
