"""The pairwise order of an exchange in which every rank has a block for every other."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import product

from ...runtime.memory import Bytes
from .operation import Operation, Phase

Source = Callable[[Phase, int, int], tuple[int, Bytes] | None]
"""The index and data of a piece, given its phase, peer and number; None while it may not go."""


class Pairwise:
    """In step s a rank sends a whole block to the rank s places on, so no two flows meet at an output.

    Each arrival lets one more segment go, which keeps the ranks in step.
    """

    def __init__(
        self, operation: Operation, phases: Sequence[Phase], pieces: int, size: int, source: Source
    ) -> None:
        self._operation = operation
        self._unsent = deque(product(phases, operation.peers, range(pieces)))
        self._last = pieces - 1
        self._allowed = operation.sizing.pairwise_window(size)
        self._source = source

    def advance(self, arrivals: int = 0) -> None:
        """Send all that may go."""
        self._allowed += arrivals
        while self._allowed and self._unsent and (segment := self._source(*self._unsent[0])):
            phase, peer, piece = self._unsent.popleft()
            self._allowed -= 1
            self._operation.send([peer], phase, *segment, followed=piece < self._last)
