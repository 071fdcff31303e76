"""The one interface of an xPU, whether it is Python or a driver of hardware."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from ..runtime.loop import Handle
from ..runtime.memory import Memory
from .messages import ToXpu
from .work import Work


@dataclass
class Counters:
    """What an xPU has counted since power-on. They serve measurements; nothing acts on them."""

    e2e_retries: int = 0
    """Frames with data that were sent again."""
    probes: int = 0
    duplicates: int = 0
    """Segments that arrived again, and were dropped."""
    strays: int = 0
    """Frames that the xPU had no use for."""
    doorbells: int = 0
    """Writes to an RTL xPU's doorbell."""
    slot_waits: int = 0
    """How often a link ran dry while chunks waited for a slot."""
    token_bytes: int = 0
    """Bytes of tokens and partial sums given to the links."""
    parts_expected: int = 0
    parts_done: int = 0
    """The chunks and segments that collectives have waited for, and those that have come."""
    delivered: int = 0
    """The cycle in which a part of a collective's result last came."""
    recoveries: list[int] = field(default_factory=list)
    """The cycles in which work that an outage had caught got through."""


class Endpoint(Protocol):
    """An xPU. It is made with a function that sends its messages to the manager."""

    @property
    def number(self) -> int:
        """Its number in the topology."""

    @property
    def memory(self) -> Memory:
        """Its address space."""

    @property
    def counters(self) -> Counters:
        """Its counters."""

    def post(self, work: Work) -> Handle[Any]:
        """Start work. The handle is its completion."""

    def deliver(self, message: ToXpu) -> None:
        """Take a message from the manager."""
