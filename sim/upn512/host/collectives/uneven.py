"""Buffers whose blocks, one for each rank, differ in length."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from upn512.protocol.config import ceil_div


def block_spans(counts: Sequence[int], itemsize: int) -> list[slice]:
    """The bytes of each block, if they lie end to end."""
    return [slice(start * itemsize, end * itemsize) for start, end in pairwise(accumulate(counts, initial=0))]


class UnevenPieces:
    """Blocks of `counts` elements in pieces of `size` bytes. It serves in place of `Pieces`.

    Plain order advances through all blocks at the same relative pace. Every block has a piece, if only an
    empty one.
    """

    def __init__(self, counts: Sequence[int], itemsize: int, size: int) -> None:
        self._spans = block_spans(counts, itemsize)
        self._size = size
        self.blocks = len(counts)
        lengths = [max(1, ceil_div(count * itemsize, size)) for count in counts]
        paced = sorted((piece / n, block, piece) for block, n in enumerate(lengths) for piece in range(n))
        self._pieces = [(block, piece) for _, block, piece in paced]
        self._of_block: list[list[int]] = [[] for _ in counts]
        for index, (block, _) in enumerate(self._pieces):
            self._of_block[block].append(index)

    def __len__(self) -> int:
        return len(self._pieces)

    def of_block(self, block: int) -> Sequence[int]:
        return self._of_block[block]

    def block_of(self, index: int) -> int:
        return self._pieces[index][0]

    def span(self, index: int, base: int = 0) -> slice:
        """A piece's bytes, counted from `base`."""
        block, piece = self._pieces[index]
        start = self._spans[block].start + piece * self._size
        return slice(start - base, min(start + self._size, self._spans[block].stop) - base)

    def within_block(self, index: int) -> slice:
        """A piece's bytes, counted from the start of its block."""
        return self.span(index, self._spans[self.block_of(index)].start)
