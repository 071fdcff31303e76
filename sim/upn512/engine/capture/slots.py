"""The generations of reduction slots, as the frames on the links show them."""

from collections import defaultdict, deque
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import NamedTuple

from upn512.engine.faults import Direction
from upn512.engine.tap import FrameSeen
from upn512.protocol.shim import Kind

_ENDINGS: dict[int, str] = {Kind.RESULT: "complete", Kind.NOTICE: "complete", Kind.ERROR: "frozen"}
_REMEMBERED = 16
"""Ended generations of a slot whose late repeats are told from a new start."""


class Slot(NamedTuple):
    """One slot of one engine."""

    plane: int
    owner: int
    number: int


@dataclass
class Generation:
    """From the first frame sent to a slot to the first reply that ends the generation."""

    slot: Slot
    header: dict[str, int]
    """Of the first frame."""
    start: int
    ranks: dict[int, None] = field(default_factory=dict)
    """Those that have sent an operand, in order."""
    end: int = 0
    outcome: str = ""


class SlotWatcher:
    """Tells `report` of each generation once it has ended."""

    def __init__(self, report: Callable[[Generation], None], trunks: Container[int] = ()) -> None:
        self._trunks = trunks
        self._report = report
        self._open: dict[Slot, Generation] = {}
        self._ended: dict[Slot, deque[tuple[int, int]]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))

    def see(self, seen: FrameSeen, header: dict[str, int]) -> None:
        """Follow a frame with a shim. Frames come in the order of their cycles."""
        kind, upwards = header["kind"], seen.direction == Direction.UP
        if seen.port in self._trunks:
            return
        slot = Slot(seen.plane, header["target" if upwards else "source"], header["slot"])
        current = self._open.get(slot)
        is_open = current is not None and _identity(current.header) == _identity(header)
        if not upwards:
            if is_open and kind in _ENDINGS:
                self._end(slot, seen.cycle, _ENDINGS[kind])
        elif kind in (Kind.PUSH, Kind.REQUEST, Kind.ANSWER) and _identity(header) not in self._ended[slot]:
            if not is_open:
                self._end(slot, seen.cycle, "abandoned")
                self._open[slot] = Generation(slot, header, seen.cycle)
            if kind != Kind.REQUEST:
                self._open[slot].ranks[seen.port] = None

    def finish(self, cycle: int) -> None:
        """The run is over."""
        for slot in list(self._open):
            self._end(slot, cycle, "unfinished")

    def _end(self, slot: Slot, cycle: int, outcome: str) -> None:
        if generation := self._open.pop(slot, None):
            generation.end, generation.outcome = cycle, outcome
            self._ended[slot].append(_identity(generation.header))
            self._report(generation)


def _identity(header: dict[str, int]) -> tuple[int, int]:
    return header["epoch"], header["generation"]
