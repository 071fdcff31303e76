"""Frames that start on any 8-byte boundary, with `packed_starts`."""

from itertools import pairwise

from upn512.model.link import Decoder, WireFrame
from upn512.protocol.config import FCS_BYTES
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.link import GAP_BYTES, WORD_BYTES, Word, pipeline_beats

from .environment import BENCH, LinkEnv

_PACKED = ("packed", "packed_wide")


async def _sent(env: LinkEnv) -> list[WireFrame | Word | None]:
    """What the link sends from now until its frames have arrived, as a receiver like its own reads it."""
    decoder, items = Decoder(env.config, pipelined=True), []
    while not env.drained():
        await env.cycles(1)
        items += decoder.step(*env.end.heard)
    return items


def _receiver_free(env: LinkEnv, frame: WireFrame) -> int:
    """The first byte of line time at which the frame behind this one would not have to wait."""
    size = env.config.beat_bytes
    return (frame.start // size + pipeline_beats(env.config, len(frame.data) + FCS_BYTES)) * size


@BENCH.test(variants=_PACKED, packed_starts=True)
async def packed_gaps(env: LinkEnv) -> None:
    """Frames that wait start as early as a mean gap of 12 bytes and the receiver's pipeline allow."""
    size = env.config.beat_bytes
    step = 4 if size == WORD_BYTES else WORD_BYTES
    await env.cycles(40)
    # Lengths that nearly fill their last beat follow each other closest, and so reach every lane.
    for lengths in (range(MIN_LENGTH, MIN_LENGTH + size + 1), range(104, 124)):
        for _ in range(150):
            env.push(1, env.random.choice(lengths))
        frames, deficit = [item for item in await _sent(env) if isinstance(item, WireFrame)], 0
        env.compare("frames", 150, len(frames))
        for frame, following in pairwise(frames):
            ideal = frame.end + GAP_BYTES + deficit
            start = max(ideal - ideal % step, _receiver_free(env, frame))
            env.compare(f"the start behind {len(frame.data)} bytes", start, following.start)
            deficit = max(ideal - start, 0)
    env.cover("link.packed_gaps")


@BENCH.test(suite="nightly", variants=_PACKED, packed_starts=True)
async def packed_words(env: LinkEnv) -> None:
    """Under full load both ways, words fit in the gaps, and the link would never overrun its own receiver."""
    size = env.config.beat_bytes
    await env.bring_up(ctlos_target_spacing=16 * size)
    for _ in range(200):
        env.push(1, env.random.randrange(MIN_LENGTH, MIN_LENGTH + 2 * size))
        await env.offer(1, env.random.randrange(MIN_LENGTH, MIN_LENGTH + 2 * size))
    items = await _sent(env)
    env.compare("words that a receiver would drop", 0, items.count(None))
    for frame, following in pairwise(item for item in items if isinstance(item, WireFrame)):
        env.within("a start", _receiver_free(env, frame), 1e9, following.start)
    await env.settle()
    await env.credits_return()
    env.counted(llr_tx_replay=0, llr_tx_nack_ctl_os=0, rx_bad_preamble=0, rx_bad_control_word=0)
    env.cover("link.packed_words")
