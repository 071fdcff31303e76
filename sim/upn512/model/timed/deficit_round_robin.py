"""X5: which traffic classes may use each output, as deficit round robin."""

from collections.abc import Callable, Sequence

IDLE_CYCLES = 10
"""A class that leaves its output idle for this long forfeits the rest of its round."""


class DeficitRoundRobin:
    """`quanta(output)` gives the bytes that each class may send in a round."""

    def __init__(self, ports: int, classes: int, quanta: Callable[[int], Sequence[int]]) -> None:
        self.eligible = [(1 << ports) - 1] * classes
        """For each class, the outputs at which it has bytes left."""
        self._quanta = quanta
        self._left = [[0] * classes for _ in range(ports)]
        self._active: list[set[int]] = [set() for _ in range(ports)]

    def holds_back(self, output: int) -> bool:
        """Whether some class has used up its round."""
        return min(self._left[output]) < 0

    def charge(self, output: int, traffic_class: int, cost: int) -> None:
        """Count a frame that starts."""
        self._active[output].add(traffic_class)
        self._left[output][traffic_class] -= cost
        if self._left[output][traffic_class] < 0:
            self._settle(output)

    def idled(self, output: int) -> None:
        """The classes that could have sent did not."""
        self._active[output] = {index for index in self._active[output] if self._left[output][index] < 0}
        self._settle(output)

    def _settle(self, output: int) -> None:
        left = self._left[output]
        while min(left) < 0 and all(left[index] < 0 for index in self._active[output]):
            # A debt carries into the next round; what a class left unused does not.
            left[:] = (
                min(rest, 0) + quantum for rest, quantum in zip(left, self._quanta(output), strict=True)
            )
        for index, rest in enumerate(left):
            self.eligible[index] = self.eligible[index] & ~(1 << output) | (rest >= 0) << output
