"""Closed-form times of collectives on clean links, for sizes that no engine can simulate.

Each is the time that the busiest link needs for its frames, or that the slots' round trips need if
that is longer, plus the time that the last frame takes to get through. Times are in bytes of one link.
"""

from typing import NamedTuple

from upn512.host.collectives.call import Algo, Call, Collective
from upn512.host.collectives.sizes import Pieces, Sizing
from upn512.protocol import InputError
from upn512.protocol.config import ceil_div
from upn512.protocol.shim import payload_offset

from .measure import SATURATED

_CONTROL_WORDS = 1.008
"""What the link's acknowledgements and credits add to its frames."""
_ENGINE_CYCLES = 32
"""From an engine's last contribution to its result."""
_MULTICAST_SHARE = 0.945
"""Of an output's time, what the crossbar fills when all inputs multicast. Measured on 8 ports."""
_QUEUEING_PIECES = 4
_FRAMES_FOR_EACH_ACK = 2
"""For a flow of more pieces than that, in which segments wait behind each other."""


class Estimate(NamedTuple):
    cycles: int
    wire_bytes: int
    bottleneck: str


class _Times(NamedTuple):
    link: float
    total: float
    wire: float
    slots_limit: bool = False


def estimate(call: Call, sizing: Sizing) -> Estimate:
    """What a collective would take on a fabric with nothing else to do."""
    if call.algo is Algo.PULL:
        raise InputError("there is no estimate for the pull algorithm")
    if call.algo is Algo.SWITCH and (call.kind.reduces or not call.elements):
        times = _push(call, sizing)
    elif call.algo is Algo.RING and call.kind is not Collective.ALL_TO_ALL:
        times = _chain(call, sizing) if call.kind.rooted else _ring(call, sizing)
    else:
        times = _one_hop(call, sizing)
    limit = "link" if times.link >= SATURATED * times.total else "slots" if times.slots_limit else "latency"
    return Estimate(round(times.total / sizing.config.beat_bytes), round(times.wire), limit)


def _cut(elements: int, call: Call, blocks: int, size: int) -> tuple[int, int]:
    """The pieces in a block, and their average bytes."""
    pieces = Pieces(elements, call.dtype.itemsize, blocks, size)
    return pieces.per_block, ceil_div(elements * call.dtype.itemsize, len(pieces))


def _push(call: Call, sizing: Sizing) -> _Times:
    ranks, beat = sizing.ranks, sizing.config.beat_bytes
    blocks = ranks if call.kind is Collective.REDUCE_SCATTER else 1
    pieces, length = _cut(call.elements, call, blocks, sizing.chunk(call.nbytes))
    chunks, frame = ceil_div(pieces * blocks, sizing.planes), sizing.chunk_on_wire(length)
    # All ranks' contributions to a chunk pass one after the other into one engine.
    contributions = ranks * max(payload_offset(beat) + length, 8 * beat)
    round_trip = frame + contributions + frame + sizing.hop + _ENGINE_CYCLES * beat
    link = chunks * frame * _CONTROL_WORDS
    rounds, last = divmod(chunks - 1, ranks * sizing.slots)
    by_slots = rounds * round_trip + last * frame
    back = ranks * frame if call.kind is Collective.ALL_REDUCE else frame + (ranks - 1) * sizing.on_wire(0)
    wire = pieces * blocks * (ranks * frame + back)
    return _Times(link, max(link - frame, by_slots) + round_trip, wire, by_slots > link)


def _segment(sizing: Sizing, length: int, in_a_row: int) -> float:
    """A segment and its share of the acknowledgements that go the other way."""
    queued = in_a_row > _QUEUEING_PIECES * sizing.planes
    acks = sizing.acknowledgement / (_FRAMES_FOR_EACH_ACK if queued else 1)
    return (sizing.segment_on_wire(length) + acks) * _CONTROL_WORDS


def _ring(call: Call, sizing: Sizing) -> _Times:
    ranks = sizing.ranks
    elements = call.elements if call.kind.reduces else call.kind.output_count(call.elements, ranks)
    size = sizing.ring_segment(ceil_div(elements, ranks) * call.dtype.itemsize)
    pieces, length = _cut(elements, call, ranks, size)
    steps = (ranks - 1) * (2 if call.kind is Collective.ALL_REDUCE else 1)
    cost, hop = _segment(sizing, length, pieces), 2 * sizing.segment_on_wire(length) + sizing.hop
    step = ceil_div(pieces, sizing.planes) * cost
    total = (steps - 1) * max(step, hop) + step - cost + hop if steps else 0
    return _Times(steps * step, total, 2 * ranks * steps * pieces * cost)


def _chain(call: Call, sizing: Sizing) -> _Times:
    hops = sizing.ranks - 1
    pieces, length = _cut(call.elements, call, 1, sizing.stream_segment(call.nbytes, 2 * hops - 1))
    cost, hop = _segment(sizing, length, 1), 2 * sizing.segment_on_wire(length) + sizing.hop
    link = ceil_div(pieces, sizing.planes) * cost
    return _Times(link, link - cost + hops * hop, 2 * hops * pieces * cost)


def _one_hop(call: Call, sizing: Sizing) -> _Times:
    """Every block goes straight to where it is needed. A two-step all-reduce does that twice."""
    kind, ranks, multicast = call.kind, sizing.ranks, call.algo.in_switch and not call.kind.splits
    steps = 2 if kind is Collective.ALL_REDUCE and not sizing.one_shot(call.nbytes) else 1
    blocks = ranks if kind.splits or steps == 2 else 1
    copies = 1 if multicast and kind is Collective.BROADCAST else ranks - 1
    pieces, length = _cut(
        call.elements, call, blocks, sizing.direct_segment(ceil_div(call.nbytes, blocks), copies)
    )
    frame = sizing.segment_on_wire(length)
    cost = frame * _CONTROL_WORDS if multicast or kind.rooted else _segment(sizing, length, pieces)
    senders = 1 if kind.rooted else ranks
    wire = steps * senders * pieces * cost * (ranks if multicast else 2 * (ranks - 1))
    # The acknowledgement of each flow's last piece follows the last frame.
    cost -= (cost - frame) / (steps * pieces)
    if multicast and kind is Collective.ALL_GATHER:
        cost /= _MULTICAST_SHARE
    link = steps * ceil_div(copies * pieces, sizing.planes) * cost
    agreement = sizing.on_wire(0) if call.algo.in_switch else 0
    total = max(link + frame + sizing.hop, steps * (2 * frame + sizing.hop)) + agreement
    return _Times(link, total, wire)
