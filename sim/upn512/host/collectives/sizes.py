"""How finely each algorithm cuts its data. The estimates use the same sizes."""

from dataclasses import dataclass
from functools import cached_property
from math import isqrt

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, ceil_div
from upn512.protocol.link import wire_cycles
from upn512.protocol.routes import Route
from upn512.protocol.shim import MAX_LISTED, payload_offset
from upn512.protocol.transport import TAGGED_BYTES, TRANSPORT_BYTES

from .call import NOTE, block_start

PREAMBLE_AND_GAP_BYTES = 20
SWITCH_CYCLES = 50
"""About how long a frame takes through both link ends and the switch, besides being stored once."""
TILE_CYCLES = 7
"""What a tiled crossbar and its output queue add to that."""
ALIGNMENT = 4
"""Every cut falls on a multiple of the largest element."""
SEGMENT_HEADERS = TAGGED_BYTES + TRANSPORT_BYTES + NOTE.size
ACK_CYCLES = 500
"""An acknowledgement takes the crossbar for 7 cycles at any width. Wide ports send this long for each."""
_EAGER_SEGMENTS = 2
_QUEUED_MULTICASTS = 7
"""What an input keeps waiting if nothing else needs its buffer, so that every free output finds a frame."""
_CHAIN_BYTES, _CHAIN_BEATS = 2048, 64
"""A chain never makes up for a pause, and a frame's time is what each wait for an acknowledgement costs."""
_SHORT_TENSORS_IN_A_HOP = 3
_LEAST_MULTICAST = 1024
_PAIRWISE_SLACK = 12
"""The segments by which a rank may run ahead of the others, beyond those in flight."""
_PAIRWISE_HOPS, _PAIRWISE_SEGMENTS = 8, 32
"""An exchange goes pairwise if it takes as long as these together."""
_FEW_RANKS, _LONG_FRAME_BEATS = 8, 300
_LEAST_SLOTS = 4


def slots_needed(config: SwitchConfig, ranks: int, link_delay: int) -> int:
    """What an elastic group of this size pushes through: what the round trip calls for, or a few."""
    return min(config.slots, max(_LEAST_SLOTS, config.line_rate_slots(ranks, link_delay)))


@dataclass(frozen=True)
class Sizing:
    """What the sizes depend on. Times are in bytes of one link."""

    config: SwitchConfig
    ranks: int
    planes: int
    slots: int
    """The group's slots in each engine."""
    link_delay: int
    spread: int = 0
    """The leaves that the group lies on, beside others that do the same. With 0 it is packed and alone."""

    @property
    def tile_cycles(self) -> int:
        return TILE_CYCLES if self.config.tile_ports else 0

    @property
    def leaves(self) -> int:
        """The leaves that the estimates take the group to lie on."""
        return (self.spread or ceil_div(self.ranks, self.config.edge_ports)) if self.config.leaves else 1

    def trunk_load(self, each_rank: float, each_group: float) -> float:
        """How much the trunks stretch a link's time, if each rank and each group of a leaf has that many
        links' worth of traffic with all leaves alike.
        """
        if self.leaves == 1:
            return 1
        edges = self.config.edge_ports
        groups = edges * self.leaves / self.ranks if self.spread else 1
        return max(1, (each_rank * edges + each_group * groups) * (1 - 1 / self.leaves) / self.config.spines)

    @property
    def hop(self) -> int:
        """From one xPU to another, besides the frame's own length."""
        config = self.config
        cycles = config.path_round_trip(self.link_delay) + config.hops * (SWITCH_CYCLES + self.tile_cycles)
        return cycles * config.beat_bytes

    @property
    def acknowledgement(self) -> int:
        """A segment with none waiting behind it is acknowledged at once."""
        return self.on_wire(0)

    @property
    def ack_batch(self) -> int:
        """What a wide port sends for each acknowledgement."""
        return ACK_CYCLES * self.config.beat_bytes

    @property
    def pull_slots(self) -> int:
        """The slots that a reduction by pull has a use for. It holds each for more passages than a push."""
        return max(self.slots, self.config.line_rate_slots(self.ranks, 4 * self.link_delay))

    def eager_segments(self, size: int) -> int:
        """How many of `size` a rank sends before it knows that the receivers have mapped their buffers."""
        return (_EAGER_SEGMENTS * self.largest_segment + self.hop) * self.planes // size

    @property
    def credited_segments(self) -> int:
        """How many largest segments a link's credits cover."""
        return (self.config.credits - self.config.reserve_cells) // self.config.max_frame_cells + 1

    def gather_window(self, size: int, *, shared: bool) -> int:
        """How many segments of `size` a rank of an all-gather multicasts ahead of those that have come."""
        in_flight = ceil_div(self.hop + 2 * size, (self.ranks - 1) * size)
        return self.planes * (in_flight + (1 if shared else _QUEUED_MULTICASTS))

    def shared_multicast(self, size: int) -> int:
        """What an all-gather cuts segments of `size` into while its xPUs have other work too.

        An engine offers one reply at a time, and each waits for the multicasts on its outputs. With
        longer ones than this, it could not keep up with its chunks.
        """
        return self._even(size, self._segments(size, max(_LEAST_MULTICAST, self.config.slot_bytes * 2 // 3)))

    def pairwise_window(self, size: int) -> int:
        """How many segments of `size` a rank of a pairwise exchange sends ahead of those that have come."""
        return self.planes * (_PAIRWISE_SLACK + ceil_div(self.hop, self.segment_on_wire(size)))

    def goes_pairwise(self, block: int) -> bool:
        """Whether an exchange should send whole blocks to one peer after the other, not a piece to each.

        Flows that meet at an output lose a little on every frame, unless they are few and the frames long.
        Keeping in step has a fixed cost instead.
        """
        if self.ranks <= _FEW_RANKS and self.config.max_frame_beats >= _LONG_FRAME_BEATS:
            return False
        long = _PAIRWISE_HOPS * self.hop + _PAIRWISE_SEGMENTS * self.largest_segment
        return (self.ranks - 1) * block >= self.planes * long

    @cached_property
    def largest_segment(self) -> int:
        """The data that one frame holds, whichever way it travels."""
        routes = Route((0,)), Route(tuple(range(MAX_LISTED)), group=0, listed=True)
        return min(route.segment_bytes(self.config) for route in routes) - NOTE.size

    def on_wire(self, length: int) -> int:
        """What a frame of `length` bytes without FCS takes of a link, in bytes of line time."""
        return round(wire_cycles(self.config, length) * self.config.beat_bytes)

    def chunk_on_wire(self, length: int) -> int:
        return self.on_wire(payload_offset(self.config.beat_bytes) + length)

    def segment_on_wire(self, length: int) -> int:
        return self.on_wire(SEGMENT_HEADERS + length)

    def chunk(self, total: int) -> int:
        """Bytes in a pushed or pulled chunk of a tensor of `total` bytes.

        Each chunk costs every link a header, while the last one passes through one engine once for
        each rank. The square root balances the two. The slots must also cover a round trip. A tensor
        that is short beside a hop takes one slot of each engine, which is all that a group is sure of.
        """
        header = payload_offset(self.config.beat_bytes) + FCS_BYTES + PREAMBLE_AND_GAP_BYTES
        balanced = isqrt(total * header // (self.ranks * self.planes))
        spare = max(1, self.ranks * self.slots - self.ranks - 2)
        covering = min(self.hop // spare - header, ceil_div(total, self.ranks * self.slots * self.planes))
        if _SHORT_TENSORS_IN_A_HOP * total <= self.hop:
            covering = ceil_div(total, self.ranks * self.planes)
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
        largest = self.largest_segment
        if stores > 1:
            largest = min(largest, max(_CHAIN_BYTES, _CHAIN_BEATS * self.config.beat_bytes))
        return self._even(total, self._segments(total, min(max(balanced, 1), largest)))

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

    def block_of(self, index: int) -> int:
        return index % self.blocks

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
