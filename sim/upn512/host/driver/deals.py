"""What a collective asks of the hardware's dealer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from upn512.protocol.shim import SHIM_FIELDS, Computation

from .rings import Ticket

Fields = dict[str, int]


@dataclass(eq=False)
class Deal:
    """One rank's chunks of one collective, numbered from 0."""

    number: int
    count: int
    ticket: Ticket
    describe: Callable[[int, int], Iterable[Fields]]
    """The descriptors of a run of chunks, given its first and its length."""
    done: Callable[[bool], object]
    """Called once, when no chunk is lacking, with whether the hardware has reported that itself."""
    pulls: bool = False
    fetched: bool = False
    """Whether the hardware is known to have taken one of its descriptors."""
    finished: bool = False
    lacking: set[int] = field(init=False)

    def __post_init__(self) -> None:
        self.lacking = set(range(self.count))


def runs(chunks: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The first and the length of each run of consecutive numbers."""
    for _, run in groupby(enumerate(chunks), lambda each: each[1] - each[0]):
        (_, first), *rest = run
        yield first, 1 + len(rest)


def call_fields(header: Computation) -> Fields:
    """What a descriptor says of the call that a frame's header speaks of."""
    arithmetic = sum(
        getattr(header, name) << SHIM_FIELDS[name].shift for name in ("op", "dtype", "saturate", "widen")
    )
    fields = {name: getattr(header, name) for name in ("priority", "group", "total_length", "tag")}
    return fields | {"opcode": arithmetic, "key": header.collective, "peer": header.destination, "blocks": 1}
