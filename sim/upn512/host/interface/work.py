"""What an xPU can be asked to do. Arguments have been checked, and data is in its final form."""

from dataclasses import dataclass
from typing import NamedTuple

from upn512.numerics.formats import Array
from upn512.protocol.commands import CommandKind

from ..collectives.call import Call
from ..moe.routing import Routing
from ..moe.tokens import Destinations, Origin
from ..runtime.memory import Bytes
from .messages import GroupInfo
from .request import Request


class Access(NamedTuple):
    """What the one-sided operations share. `what` is the operation in words, for its errors."""

    peer: int
    request: Request
    priority: int
    what: str


class Load(NamedTuple):
    """Completes with the bytes."""

    access: Access


class Store(NamedTuple):
    """Writes `data`, or those of its bytes that `enables` marks."""

    access: Access
    data: bytes
    enables: tuple[bool, ...] | None = None


class Atomic(NamedTuple):
    """Completes with the old value. Each operand has the access's size."""

    access: Access
    kind: CommandKind
    operands: tuple[bytes, ...]


class Push(NamedTuple):
    """`wire` holds the tensors end to end, compressed where the request says so."""

    access: Access
    wire: Bytes


class Pull(NamedTuple):
    """Completes with the tensors as they travelled."""

    access: Access


class Fence(NamedTuple):
    """Completes after all earlier accesses, and holds later ones until then."""


class Send(NamedTuple):
    """A message to `peer`."""

    peer: int
    data: Bytes
    tag: int
    priority: int


class Receive(NamedTuple):
    """Completes with a `Message` from `peer`, or from anyone, in `buffer` or a new one."""

    peer: int | None
    buffer: Bytes | None
    tag: int


class AwaitSignal(NamedTuple):
    """Completes with the `Signal` of the next push that carries this number."""

    number: int


@dataclass(frozen=True)
class CollectiveWork:
    """One rank's part in a collective. All ranks give it the same `number`, and post in its order."""

    group: GroupInfo
    number: int
    call: Call

    @property
    def numbers(self) -> range:
        """The collectives that it stands for."""
        return range(self.number, self.number + len(self.calls))

    @property
    def calls(self) -> tuple[Call, ...]:
        """The call of each."""
        return (self.call,)


@dataclass(frozen=True)
class SymmetricWork(CollectiveWork):
    """From `source` to `target`. They do not overlap, unless a reduction is in place."""

    source: Bytes
    target: Bytes


@dataclass(frozen=True)
class DispatchWork(CollectiveWork):
    """Sends each row of `tokens` to its ranks. Completes with the rows received, and their origins."""

    tokens: Bytes
    destinations: Destinations


@dataclass(frozen=True)
class CombineWork(CollectiveWork):
    """Gives a row of `partials` for each of `origins`. Completes with a sum for each token sent."""

    destinations: Destinations
    origins: tuple[Origin, ...]
    partials: Bytes


@dataclass(frozen=True)
class LayerWork(DispatchWork):
    """A dispatch, the xPU's experts, and then the next collective: a combine. Completes as that does."""

    combine: Call
    routing: Routing
    experts: Array
    overlap: bool

    @property
    def calls(self) -> tuple[Call, ...]:
        return self.call, self.combine


MemoryWork = Load | Store | Atomic
PointWork = MemoryWork | Push | Pull | Fence | Send | Receive | AwaitSignal
Work = PointWork | CollectiveWork


class Message(NamedTuple):
    """A received message. `data` is a view of the bytes of the buffer that it filled."""

    source: int
    tag: int
    data: Bytes


class Signal(NamedTuple):
    """A push has landed: who sent it, and the address and size of its first tensor."""

    source: int
    address: int
    size: int
