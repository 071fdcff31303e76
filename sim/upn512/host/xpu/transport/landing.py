"""Where DATA segments land: with whoever expects their key, or aside until somebody does."""

from collections.abc import Callable

from upn512.protocol.transport import KEY_BITS

OnSegment = Callable[[int, int, bytes], object]
"""Called with a segment's source xPU, offset and payload."""


class Landings:
    """Segments for a space that has closed are discarded, so a freed group's never reach a new one."""

    def __init__(self) -> None:
        self._expected: dict[int, OnSegment] = {}
        self._early: dict[int, list[tuple[int, int, bytes]]] = {}
        self._spaces: dict[int, set[int]] = {0: set()}
        """The open spaces, each with its keys whose segments are no longer wanted."""
        self._joined = 0

    def open(self, space: int) -> None:
        """Start to take segments for a space."""
        self._spaces[space] = set()

    def joined(self, space: int) -> None:
        """The manager has named this space. Segments for a later one have overtaken its message."""
        self._joined = space

    def close(self, space: int) -> None:
        """Drop everything that belongs to a space."""
        del self._spaces[space]
        for table in (self._expected, self._early):
            for key in [key for key in table if key >> KEY_BITS == space]:
                del table[key]

    def is_open(self, key: int) -> bool:
        """Whether a key's space is open."""
        return key >> KEY_BITS in self._spaces

    def expect(self, key: int, on_segment: OnSegment) -> None:
        """Pass on the segments of a key, first those that came early."""
        self._expected[key] = on_segment
        for early in self._early.pop(key, ()):
            self.land(key, *early)

    def forget(self, key: int, *, late: bool = False) -> None:
        """Stop passing on a key's segments. With `late`, discard those that are still to come."""
        self._expected.pop(key, None)
        if late and self.is_open(key):
            self._early.pop(key, None)
            self._spaces[key >> KEY_BITS].add(key)

    def land(self, key: int, source: int, offset: int, payload: bytes) -> None:
        """Take one segment."""
        on_segment = self._expected.get(key)
        if on_segment is not None:
            on_segment(source, offset, payload)
        elif self._may_be_expected(key):
            self._early.setdefault(key, []).append((source, offset, payload))

    def _may_be_expected(self, key: int) -> bool:
        space = key >> KEY_BITS
        return key not in self._spaces[space] if space in self._spaces else space > self._joined
