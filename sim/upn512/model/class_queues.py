"""X8: the order in which the multicast frames of one VC leave an input."""

from collections import defaultdict, deque
from typing import Generic, TypeVar

from .portsets import next_in_turn, set_of

FRAMES_BY_PRIORITY = 4
"""After this many frames from the highest class, the next is taken in turn."""

T = TypeVar("T")


class ClassQueues(Generic[T]):
    """A queue for each traffic class. It is true while it holds a frame."""

    def __init__(self) -> None:
        self._queues: dict[int, deque[T]] = defaultdict(deque)
        self._taken, self._last_in_turn = 0, -1

    def __bool__(self) -> bool:
        return any(self._queues.values())

    def add(self, frame: T, traffic_class: int) -> None:
        self._queues[traffic_class].append(frame)

    def take(self) -> T:
        """Remove the next frame. There must be one."""
        classes = set_of(index for index, queue in self._queues.items() if queue)
        self._taken += 1
        if self._taken % (FRAMES_BY_PRIORITY + 1):
            return self._queues[classes.bit_length() - 1].popleft()
        self._last_in_turn = next_in_turn(classes, self._last_in_turn)
        return self._queues[self._last_in_turn].popleft()
