"""One cycle of a frame stream."""

from typing import NamedTuple


class Beat(NamedTuple):
    """`data` holds only the bytes in use. `bad` is set only on a last beat."""

    data: bytes
    first: bool
    last: bool
    vc: int = 0
    bad: bool = False


def split_beats(frame: bytes, beat_bytes: int, vc: int = 0, bad: bool = False) -> list[Beat]:
    """The beats of a frame of at least one byte."""
    starts = range(0, len(frame), beat_bytes)
    return [
        Beat(frame[at : at + beat_bytes], at == 0, at == starts[-1], vc, bad and at == starts[-1])
        for at in starts
    ]
