"""Closed-form times of collectives on clean links. They serve `algo="auto"`, and sizes beyond any engine.

Each is the time until the busiest link has started its last frame, plus that frame's passage. The link,
its buffers or the slots set the pace, whichever is slowest. Contention is a surcharge measured on the model.
"""

from math import ceil
from typing import NamedTuple

from upn512.protocol.config import LOOKAHEAD_BEATS, ceil_div
from upn512.protocol.shim import payload_offset

from .call import Algo, Call, Collective
from .sizes import SEGMENT_HEADERS, Pieces, Sizing

SATURATED = 0.85
"""A link that is busy for this share of the time is the bottleneck."""

_CONTROL_WORDS = 1.008
"""What the link's acknowledgements and credits add to its frames."""
_SHORTEST_TRANSFER = 7
_LOST_REQUEST = 4
"""Cycles of the crossbar: for any frame at least, and for a request that loses its output."""
_TILED_PAUSE, _TILED_LOSS = 8, 6
"""The same with tiles, while several inputs ask for one output."""
_HOP_CYCLES = 42
"""Both link ends and the switch, besides storing the frame twice."""
_SWITCH_CYCLES = 32
"""Each further switch between two leaves, besides storing the frame."""
_ENGINE_CYCLES = 22
_LINK_CYCLES = 24
"""The two ends of a link, there and back."""
_MULTICAST_SHARE = 0.945
"""Of an output's time, what a flat crossbar fills when all inputs multicast."""
_PULL_SHARE = 0.87
"""The same when requests, answers and results cross each other."""
_FRAMES_FOR_EACH_ACK = 3
_FEW_RANKS, _MANY_RANKS = 8, 32
"""Contention for the engines grows between these sizes of a group."""


class Estimate(NamedTuple):
    cycles: int
    wire_bytes: int
    bottleneck: str


class _Times(NamedTuple):
    link: float
    """What the busiest link needs for its frames."""
    total: float
    wire: float
    held_by: str = "latency"


class _Frames:
    """Frames of `length` bytes on one link. Times are in cycles."""

    def __init__(self, sizing: Sizing, length: int) -> None:
        config, delay = sizing.config, sizing.link_delay + sizing.config.phy_cycles
        self.wire = sizing.on_wire(length)
        self.beats = ceil_div(length, config.beat_bytes)
        self.turn = max(self.wire / config.beat_bytes * _CONTROL_WORDS, _SHORTEST_TRANSFER)
        """From one to the next, at line rate."""
        self.hop = 2 * (self.wire / config.beat_bytes + delay) + _HOP_CYCLES + sizing.tile_cycles
        """From one xPU to another."""
        if sizing.leaves > 1:
            self.hop += 2 * (self.wire / config.beat_bytes + delay + _SWITCH_CYCLES + sizing.tile_cycles)
        replay_beats = config.replay_bytes // config.beat_bytes - config.max_frame_beats - LOOKAHEAD_BEATS
        round_trip = 2 * delay + _LINK_CYCLES
        self._windows = [
            (replay_beats // self.beats + 1, round_trip + 1.5 * self.turn),
            ((config.credits - config.reserve_cells) // config.cells(length) + 1, round_trip + 3 * self.turn),
        ]

    def last_start(self, count: int, turn: float | None = None) -> float:
        """When the last of `count` starts, if the replay buffer and the credits let it."""
        return max(_last_start(count, turn or self.turn, *window) for window in self._windows)

    def times(self, count: int, turn: float, passage: float, wire: float) -> _Times:
        """For `count` in a row, the last of which then takes `passage`."""
        start = self.last_start(count, turn)
        return _Times(count * turn, start + passage, wire, "buffers" if start > count * turn else "latency")


def _last_start(count: int, turn: float, window: int, round_trip: float) -> float:
    """The same for a sender that may have `window` in flight, each for a `round_trip`."""
    rounds, rest = divmod(max(0, count - 1), window)
    return rounds * max(round_trip, window * turn) + rest * turn


def estimate(call: Call, sizing: Sizing) -> Estimate:
    """What a collective would take on a fabric with nothing else to do."""
    call = _of_one_type(call)
    if call.algo is Algo.PULL:
        times = _pull(call, sizing)
    elif call.algo is Algo.SWITCH and (call.kind.reduces or not call.elements):
        times = _push(call, sizing)
    elif call.algo is Algo.SWITCH and call.kind is not Collective.ALL_TO_ALL:
        times = _multicast(call, sizing)
    elif call.algo is Algo.RING and call.kind is not Collective.ALL_TO_ALL:
        times = _chain(call, sizing) if call.kind.rooted else _ring(call, sizing)
    else:
        times = _direct(call, sizing)
    total = times.total
    if call.algo.in_switch:
        total = max(total, _agreement(sizing))
    return Estimate(
        round(total), round(times.wire), "link" if times.link >= SATURATED * total else times.held_by
    )


def _of_one_type(call: Call) -> Call:
    """In place of a call with a wider result, a longer one that loads the busiest link as much."""
    if call.out_dtype is None:
        return call
    if call.algo is Algo.DIRECT:
        growth = 1.5 if call.kind is Collective.ALL_REDUCE else 1
    else:
        growth = 1 if call.algo.in_switch and call.kind is Collective.REDUCE_SCATTER else 2
    return call._replace(elements=ceil(growth * call.elements), out_dtype=None)


def _cut(call: Call, elements: int, blocks: int, size: int) -> tuple[int, int]:
    """The pieces in a block, and their average bytes."""
    pieces = Pieces(elements, call.itemsize, blocks, size)
    return pieces.per_block, ceil_div(elements * call.itemsize, len(pieces))


# Through the slots


def _chunks(sizing: Sizing, length: int) -> _Frames:
    return _Frames(sizing, payload_offset(sizing.config.beat_bytes) + length)


def _slot_time(sizing: Sizing, frames: _Frames, chunks: int = 1, *, scattered: bool = False) -> float:
    """From a chunk's push to its result. All contributions enter one engine, one after the other."""
    ranks = sizing.ranks
    if sizing.leaves > 1:
        # Both the contributions and the result cross the spines.
        return 2 * frames.hop + (ranks - 2) * max(frames.beats, _TILED_PAUSE) + sizing.config.divider_cycles
    if sizing.config.tile_ports:
        each = max(frames.beats + _TILED_LOSS * (chunks > 1) * min(1, chunks / ranks), _TILED_PAUSE)
        engine = _ENGINE_CYCLES + 2 * sizing.tile_cycles + sizing.config.divider_cycles
        return frames.hop + ranks * each + engine
    each = max(frames.beats, _SHORTEST_TRANSFER)
    if chunks > 1:
        # Inputs that wait for one engine let others idle, the more so the more ranks and chunks there are.
        crowd = min(1, max(0, (ranks - _FEW_RANKS) / (_MANY_RANKS - _FEW_RANKS)))
        each *= 1.1 + (not scattered) * crowd * min(1, chunks / (2 * ranks)) ** 1.5
        each += _LOST_REQUEST * min(1.1, chunks / ranks) ** 2
        if 0 <= frames.beats - _SHORTEST_TRANSFER <= 1:
            # Frames that take just one match keep the inputs in step, so they ask for the same engine.
            each += 6 * _LOST_REQUEST * crowd * min(1, chunks / ranks)
    return frames.hop + ranks * each + _ENGINE_CYCLES + sizing.config.divider_cycles


def _agreement(sizing: Sizing) -> float:
    return _slot_time(sizing, _chunks(sizing, 0))


def _push(call: Call, sizing: Sizing) -> _Times:
    ranks, blocks = sizing.ranks, sizing.ranks if call.kind is Collective.REDUCE_SCATTER else 1
    pieces, length = _cut(call, call.elements, blocks, sizing.chunk(call.nbytes))
    chunks, frames = ceil_div(pieces * blocks, sizing.planes), _chunks(sizing, length)
    back = (
        ranks * frames.wire
        if call.kind is Collective.ALL_REDUCE
        else frames.wire + (ranks - 1) * sizing.on_wire(0)
    )
    passage = _slot_time(sizing, frames, chunks, scattered=blocks > 1)
    turn = frames.turn * sizing.trunk_load(1, call.kind is Collective.ALL_REDUCE)
    times = frames.times(chunks, turn, passage, pieces * blocks * (ranks * frames.wire + back))
    by_slots = _last_start(chunks, frames.turn, ranks * sizing.slots, _slot_time(sizing, frames)) + passage
    return times._replace(total=by_slots, held_by="slots") if by_slots > times.total + 1 else times


def _pull(call: Call, sizing: Sizing) -> _Times:
    """After the agreement, each chunk takes a request's passage, an answer's, and perhaps a result's."""
    ranks, request = sizing.ranks, _chunks(sizing, 0)
    size = min(sizing.chunk(call.nbytes), sizing.largest_segment)
    pieces, length = _cut(call, call.elements, ranks, size)
    own, frames, result = ceil_div(pieces, sizing.planes), _chunks(sizing, length), _segments(sizing, length)
    passage = request.hop + _ENGINE_CYCLES + _slot_time(sizing, frames, own * ranks)
    turn = ranks * (frames.turn + request.turn) + (call.kind is Collective.ALL_REDUCE) * result.turn
    share = 1 if sizing.config.tile_ports else _PULL_SHARE
    passage += min(own - 1, sizing.pull_slots) * turn * (1 / share - 1)
    turn *= sizing.trunk_load(1, 1) / share
    start = max(_last_start(own, turn, sizing.pull_slots, passage), frames.last_start(own * ranks) - turn)
    passes_on = call.kind is not Collective.REDUCE_SCATTER
    total = _agreement(sizing) + start + passage + ranks * frames.turn
    total += passes_on * (result.hop + (ranks - 1) * result.turn / 2)
    results = {Collective.ALL_REDUCE: ranks, Collective.REDUCE: 2}.get(call.kind, 0) * result.wire
    wire = pieces * ranks * ((ranks + 1) * (frames.wire + request.wire) + results)
    return _Times(own * turn, total, wire, "slots" if own > sizing.pull_slots else "latency")


# By the transport


def _segments(sizing: Sizing, length: int) -> _Frames:
    return _Frames(sizing, SEGMENT_HEADERS + length)


def _acknowledged(sizing: Sizing, frames: _Frames, in_a_row: int) -> float:
    """A segment's turn, with its share of the acknowledgements that go the other way."""
    batch = max(_FRAMES_FOR_EACH_ACK, sizing.ack_batch // frames.wire)
    return frames.turn + _segments(sizing, 0).turn * (ceil(in_a_row / batch) - 1) / in_a_row


def _last_answers(sizing: Sizing, frames: _Frames, pieces: int, count: int) -> float:
    """For each of `count` segments, the wait for acknowledgements of flows that have ended before it."""
    return _segments(sizing, 0).turn / pieces * max(0, 1 - frames.hop / max(1, count * frames.turn))


def _multicast(call: Call, sizing: Sizing) -> _Times:
    senders = 1 if call.kind is Collective.BROADCAST else sizing.ranks
    copies = max(1, senders - 1)
    pieces, length = _cut(call, call.elements, 1, sizing.direct_segment(call.nbytes, copies))
    frames = _segments(sizing, length)
    count, turn = ceil_div(copies * pieces, sizing.planes), frames.turn
    if senders > 1:
        turn /= 1 if sizing.config.tile_ports else _MULTICAST_SHARE
        turn += _last_answers(sizing, frames, pieces, count)
    turn *= sizing.trunk_load(0, 1)
    # The agreement goes first, and multicasts that start together block each other for a frame.
    passage = frames.hop + 1.5 * _chunks(sizing, 0).turn + (senders > 2) * frames.turn
    wire = senders * pieces * sizing.ranks * frames.wire
    return frames.times(count, turn, passage, wire)


def _ring(call: Call, sizing: Sizing) -> _Times:
    ranks = sizing.ranks
    elements = call.elements if call.kind.reduces else call.kind.output_count(call.elements, ranks)
    pieces, length = _cut(
        call, elements, ranks, sizing.ring_segment(ceil_div(elements, ranks) * call.itemsize)
    )
    steps = (ranks - 1) * (2 if call.kind is Collective.ALL_REDUCE else 1)
    frames, count = _segments(sizing, length), ceil_div(pieces, sizing.planes)
    # A segment that finds none waiting asks for an acknowledgement, which leaves before the next one.
    ack = _segments(sizing, 0).turn
    queued = count * frames.turn > frames.hop + frames.turn
    turn = _acknowledged(sizing, frames, steps * count + 1) if queued else frames.turn + ack
    turn *= sizing.trunk_load(0, sizing.leaves / max(1, sizing.leaves - 1))
    times = frames.times(steps * count, turn, frames.hop, 2 * ranks * steps * pieces * frames.wire)
    # A step takes the link's time or a hop. Where the two are close, it also waits for part of a frame.
    shorter, step = sorted((count * turn, frames.hop + ack))
    step += (frames.turn - ack) * (shorter / step) ** 4
    by_steps = (steps - 1) * step + frames.last_start(count, turn) + frames.hop
    return times._replace(total=max(times.total, by_steps) * (steps > 0))


def _chain(call: Call, sizing: Sizing) -> _Times:
    hops = sizing.ranks - 1
    pieces, length = _cut(call, call.elements, 1, sizing.stream_segment(call.nbytes, 2 * hops - 1))
    frames, count = _segments(sizing, length), ceil_div(pieces, sizing.planes)
    turn = _acknowledged(sizing, frames, count)
    # Acknowledgements and the roll call cross the stream at every rank.
    ack = _segments(sizing, 0).turn
    passage = hops * (frames.hop + ack * (1 + 2 * min(1, count / 64)))
    return frames.times(count, turn + ack / 2, passage, 2 * hops * pieces * frames.wire)


def _direct(call: Call, sizing: Sizing) -> _Times:
    """Every block goes straight to where it is needed. A two-step all-reduce does that twice."""
    kind, ranks, peers = call.kind, sizing.ranks, sizing.ranks - 1
    steps = 2 if kind is Collective.ALL_REDUCE and not sizing.one_shot(call.nbytes) else 1
    blocks = ranks if kind.splits or steps == 2 else 1
    block = ceil_div(call.nbytes, blocks)
    pieces, length = _cut(call, call.elements, blocks, sizing.direct_segment(block, peers))
    frames, count = _segments(sizing, length), ceil_div(peers * pieces, sizing.planes)
    turn = frames.turn
    if kind is Collective.REDUCE:
        count = peers * ceil_div(pieces, sizing.planes)
    elif not kind.rooted:
        turn = _acknowledged(sizing, frames, pieces) + _last_answers(sizing, frames, pieces, count)
        turn *= sizing.trunk_load(1, 0)
    wire = steps * (1 if kind.rooted else ranks) * pieces * 2 * peers * frames.wire
    times = frames.times(steps * count, turn, frames.hop, wire)
    # A result can leave once the last peer's operand for it has come.
    second_step = frames.last_start(ceil_div(peers, sizing.planes), turn) + frames.hop
    total = max(times.total, (steps - 1) * second_step + frames.last_start(count, turn) + frames.hop)
    roll_call = _segments(sizing, 0)
    if call.algo.in_switch:
        total += _chunks(sizing, 0).turn
    elif kind is Collective.REDUCE:
        total += roll_call.turn
    elif kind is Collective.BROADCAST and count * turn > roll_call.hop:
        total += roll_call.turn * peers / sizing.planes
    return times._replace(total=total * (peers > 0))
