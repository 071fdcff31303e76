"""The order of one xPU's one-sided operations. It is kept at the source, so planes may reorder at will."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from upn512.protocol import RunError
from upn512.protocol.transport import Opcode

from ...interface.request import Piece
from ...interface.work import Access
from ...runtime.loop import Handle
from ..transport import Unreachable
from .calls import Calls

T = TypeVar("T")

MOST_IN_FLIGHT = 512
"""Operations of one semantic to one target."""


class _Ordered(NamedTuple):
    handle: Handle[Any]
    pieces: tuple[Piece, ...]
    write: bool
    start: Callable[[], Handle[Any]]
    low: int
    high: int
    """The addresses between which all pieces lie."""

    def conflicts(self, other: "_Ordered") -> bool:
        return (self.write or other.write) and any(a.overlaps(b) for a in self.pieces for b in other.pieces)


class _Queue:
    """Starts accesses in order, each once no conflicting one is in flight."""

    def __init__(self) -> None:
        self._waiting: deque[_Ordered] = deque()
        self._flying: dict[Handle[Any], _Ordered] = {}

    def add(self, access: _Ordered) -> None:
        self._waiting.append(access)
        if len(self._waiting) == 1:
            self._start_some()

    def _start_some(self) -> None:
        while self._waiting and len(self._flying) < MOST_IN_FLIGHT:
            head = self._waiting[0]
            low, high = head.low, head.high
            if any(
                head.conflicts(each) for each in self._flying.values() if each.low < high and low < each.high
            ):
                return
            access = self._waiting.popleft()
            started = access.start()
            self._flying[started] = access
            started.then(self._ended)

    def _ended(self, started: Handle[Any]) -> None:
        self._flying.pop(started).handle.follow(started)
        if isinstance(started.error, Unreachable):
            while self._waiting:
                waiting = self._waiting.popleft().handle
                waiting.fail(Unreachable(waiting.what, started.error.cause))
        self._start_some()


class Ordering:
    """Overlapping accesses keep their order unless both read. A fence orders everything."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._queues: dict[tuple[int, str], _Queue] = {}
        self._unfenced: dict[Handle[Any], None] = {}
        self._failed_writes: list[Exception] = []
        self._unconfirmed: set[int] = set()
        self._fence: Handle[None] | None = None
        self._held: list[Callable[[Handle[None]], None]] = []
        """What waits for the latest fence."""

    def issue(
        self, semantic: str, access: Access, start: Callable[[], Handle[T]], *, write: bool
    ) -> Handle[T]:
        """Start an access when its turn comes."""
        peer, request, _, what = access
        handle = Handle[T](self._calls.loop, what)
        queue = self._queues.get((peer, semantic)) or self._queues.setdefault((peer, semantic), _Queue())
        unfenced, failed_writes = self._unfenced, self._failed_writes
        unfenced[handle] = None
        if not request.explicit:
            self._unconfirmed.add(peer)

        def ended(_: Handle[T]) -> None:
            del unfenced[handle]
            if write and handle.error is not None and not failed_writes:
                failed_writes.append(handle.error)

        def past_fence(fence: Handle[None] | None) -> None:
            if fence is not None and fence.error is not None:
                handle.fail(RunError(f"{what}: not started, since the fence before it failed: {fence.error}"))
            else:
                spans = [(address, address + size) for address, size, _ in request.pieces]
                queue.add(
                    _Ordered(
                        handle, request.pieces, write, start, min(spans)[0], max(end for _, end in spans)
                    )
                )

        handle.then(ended)
        if self._fence is None:
            past_fence(None)
        else:
            self._held.append(past_fence)
        return handle

    def fence(self) -> Handle[None]:
        """Ends after all earlier accesses, and holds later ones until then."""
        task = self._drain(self._fence, list(self._unfenced), self._failed_writes, sorted(self._unconfirmed))
        self._unfenced, self._failed_writes, self._unconfirmed = {}, [], set()
        fence = self._calls.loop.spawn(task, f"xPU {self._calls.number} waits at a fence")
        self._fence, self._held = fence, []
        fence.then(partial(self._fence_ended, self._held))
        return fence

    def _fence_ended(self, held: list[Callable[[Handle[None]], None]], fence: Handle[None]) -> None:
        if self._fence is fence:
            self._fence = None
        for go_on in held:
            go_on(fence)

    async def _drain(
        self,
        before: Handle[None] | None,
        earlier: list[Handle[Any]],
        failures: list[Exception],
        peers: list[int],
    ) -> None:
        calls = self._calls
        for handle in earlier if before is None else (before, *earlier):
            with suppress(RunError):
                await handle
        await calls.loop.sleep(0)  # An access that has just ended notes its failure first.
        what = f"an implicitly confirmed push from xPU {calls.number} to xPU {{}}"
        for reply in [calls.call(peer, Opcode.FENCE, b"", 0, what.format(peer)) for peer in peers]:
            await reply
        if before is not None:
            await before
        if failures:
            raise failures[0]
