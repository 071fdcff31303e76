"""What a collective asks of a rank's slots: chunks to push, or chunks to pull."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from upn512.protocol.shim import Computation

from ...interface.messages import Bind


@dataclass(eq=False)
class Pushes:
    """One rank's contributions to one collective."""

    number: int
    count: int
    contribution: Callable[[int], Computation]
    """A chunk's signature and operand. It is asked for once, when the chunk first leaves."""
    reduced: Callable[[int, bytes], None]
    """Called once for each chunk, with the result, or with nothing if that went to another rank."""
    slot_factor: int = 1
    """How many times the group's usual slots it needs to fill a link."""
    lacking: set[int] = field(init=False)
    copies: dict[int, Computation] = field(default_factory=dict)
    """What was sent, for as long as any member may lack its result (H2)."""

    def __post_init__(self) -> None:
        self.lacking = set(range(self.count))


class Pulls(Protocol):
    """One rank's part in a collective that pulls: as an owner, and as a responder."""

    number: int
    most_slots: int
    """More at once would only lengthen queues."""

    def next_request(self) -> Computation | None:
        """The signature and list of the next chunk that this rank owns, if it may be pulled now."""

    def pulled(self, chunk: int, result: bytes) -> None:
        """Take the result of a request."""

    def asked(self, plane: int, pull: Computation) -> None:
        """Answer a PULL through `Slots.answer`, now or once the operand exists."""


class Advance(NamedTuple):
    """How many generations an owner's pulls took in one of its slots, which the other ranks cannot see."""

    binding: int
    """A later binding has forgotten these generations."""
    plane: int
    row: int
    generations: int


class Dealing(Protocol):
    """A rank's slots, whether Python or hardware deals chunks to them. `Slots` describes each member."""

    binding: int
    held: int

    @property
    def busy(self) -> bool: ...

    def submit(self, job: Pushes, pulls: Pulls | None = None) -> None: ...

    def set_priority(self, priority: int) -> None: ...

    def advances(self) -> list[Advance]: ...

    def end_pulls(self, advances: list[tuple[int, Advance]]) -> None: ...

    def drop(self, number: int) -> None: ...

    def quiesce(self, *, outage: bool = False) -> None: ...

    def lacking(self) -> dict[int, frozenset[int]]: ...

    def bind(self, message: Bind) -> None: ...
