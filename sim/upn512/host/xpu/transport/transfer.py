"""Bytes on their way from one xPU to one or more others."""

from collections.abc import Callable
from typing import NamedTuple

from upn512.protocol import RunError, SwitchConfig
from upn512.protocol.routes import Route
from upn512.protocol.transport import Opcode, Segment

from ...interface.messages import GroupInfo
from ...runtime.loop import Handle, Loop, What
from ...runtime.memory import Bytes


class Unreachable(RunError):
    """An operation failed because an xPU could not be reached."""

    def __init__(self, what: str, cause: str) -> None:
        super().__init__(what, cause)
        self.cause = cause

    def __str__(self) -> str:
        return ": ".join(self.args)


class FlowKey(NamedTuple):
    """What the transfers of one flow share: a destination xPU or else a group, and their treatment."""

    peer: int | None
    group: GroupInfo | None
    vc: int
    priority: int
    urgent: bool


class Transfer(Handle[None]):
    """It ends when every receiver has acknowledged all its bytes. `queue` puts it in line to be sent."""

    __slots__ = ("_queue", "data", "first", "followed", "queued", "ready", "route", "sent", "unacknowledged")

    def __init__(
        self,
        loop: Loop,
        what: What,
        queue: "Callable[[Transfer], None]",
        route: Route,
        first: Segment,
        data: Bytes,
    ) -> None:
        super().__init__(loop, what)
        self._queue = queue
        self.route = route
        self.first = first
        """The opcode, key and offset of the first segment."""
        self.data = data
        self.ready = 0
        self.sent = 0
        self.unacknowledged = 0
        self.queued = False
        self.followed = False
        """Whether it is a piece of a stream, whose later pieces will ask for its acknowledgement."""

    def segment_bytes(self, config: SwitchConfig) -> int:
        """The most bytes in a segment. Commands and responses were sized for a frame, and are never cut."""
        whole = self.first.opcode in (Opcode.COMMANDS, Opcode.RESPONSES)
        return len(self.data) if whole else self.route.segment_bytes(config)

    def release(self, ready: int) -> None:
        """Let the first `ready` bytes go."""
        self.ready = max(self.ready, min(ready, len(self.data)))
        if not self.done and not self.queued and (self.ready > self.sent or not len(self.data)):
            self._queue(self)

    def cancel(self) -> None:
        """Send no more, and fail. Segments that have left may still arrive."""
        if not self.done:
            self.fail(RunError(f"cancelled: {self.what}"))
