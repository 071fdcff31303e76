"""256b/257b transcoding of scrambled blocks (rule Y7)."""

from collections.abc import Sequence

from upn512.protocol.phy import BLOCK_TYPES, CONTROL_SYNC, DATA_SYNC, GROUP_BLOCKS, PAYLOAD_BITS

from .blocks import PAYLOAD_MASK, Scrambler

_HIGH_NIBBLES = {block_type & 15: block_type >> 4 for block_type in BLOCK_TYPES}
_BAD_SYNC = 0b11


def _mix_header(group: int) -> int:
    return group ^ group >> 8 & 0x1F


def transcode(blocks: Sequence[int]) -> int:
    """Four scrambled blocks as a group of 257 bits."""
    syncs = [block & 3 for block in blocks]
    payloads = sum(block >> 2 << PAYLOAD_BITS * index for index, block in enumerate(blocks))
    if set(syncs) == {DATA_SYNC}:
        return _mix_header(1 | payloads << 1)
    if set(syncs) <= {DATA_SYNC, CONTROL_SYNC}:
        flags = sum((sync == DATA_SYNC) << index for index, sync in enumerate(syncs))
        first = syncs.index(CONTROL_SYNC)
    else:
        flags, first = 0b1111, 0
    kept = PAYLOAD_BITS * first + 4
    return _mix_header(flags << 1 | (payloads % (1 << kept) | payloads >> kept + 4 << kept) << 5)


def restore(group: int, before: int) -> list[int]:
    """The four scrambled blocks of a group. `before` is the scrambled payload that went before them."""
    group = _mix_header(group)
    if group & 1:
        syncs, payloads = [DATA_SYNC] * GROUP_BLOCKS, group >> 1
    else:
        syncs = [DATA_SYNC if group >> 1 + index & 1 else CONTROL_SYNC for index in range(GROUP_BLOCKS)]
        first = syncs.index(CONTROL_SYNC) if CONTROL_SYNC in syncs else 0
        rest, start = group >> 5, PAYLOAD_BITS * first
        key = Scrambler(rest >> start - PAYLOAD_BITS & PAYLOAD_MASK if first else before).key(0)
        high = _HIGH_NIBBLES.get((rest >> start ^ key) & 15)
        if CONTROL_SYNC not in syncs:
            syncs = [_BAD_SYNC] * GROUP_BLOCKS
        elif high is None:
            syncs[first] = _BAD_SYNC
        nibble = (high or 0) ^ key >> 4 & 15
        payloads = rest % (1 << start + 4) | nibble << start + 4 | rest >> start + 4 << start + 8
    return [sync | (payloads >> PAYLOAD_BITS * n & PAYLOAD_MASK) << 2 for n, sync in enumerate(syncs)]
