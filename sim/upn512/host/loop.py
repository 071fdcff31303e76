"""A deterministic event loop whose clock is the fabric's cycle count."""

import heapq
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterable
from itertools import count, islice
from typing import Any, Generic, TypeVar, cast

from upn512.protocol import InputError, RunError

T = TypeVar("T")
What = str | Callable[[], str]
"""What a handle waits for, in words. A function is called only if the words are needed."""

_NAMED_IN_A_HANG = 8


class Handle(Generic[T]):
    """An operation that ends later, with a value or an error. Only its first ending counts."""

    __slots__ = ("_callbacks", "_loop", "_value", "_what", "error", "finished", "started")

    def __init__(self, loop: "Loop", what: What) -> None:
        self._loop = loop
        self._what = what
        self._callbacks: list[Callable[[Handle[T]], object]] = []
        self._value: T | None = None
        self.error: Exception | None = None
        self.started = loop.now
        self.finished: int | None = None
        loop.pending[self] = None

    def __repr__(self) -> str:
        state = "pending" if not self.done else "failed" if self.error else "done"
        return f"<Handle, {state}: {self.what}>"

    @property
    def what(self) -> str:
        """The operation in words."""
        return self._what if isinstance(self._what, str) else self._what()

    @property
    def done(self) -> bool:
        """Whether the operation has ended, either way."""
        return self.finished is not None

    @property
    def cycles(self) -> int:
        """Cycles from the operation's start to its end, or to now."""
        return (self._loop.now if self.finished is None else self.finished) - self.started

    def wait(self) -> T:
        """Run the fabric until the operation ends. Returns its value, or raises its error."""
        self._loop.wait(self)
        return self._outcome()

    def then(self, callback: "Callable[[Handle[T]], object]") -> None:
        """Call back, from the loop, once the operation has ended."""
        if self.done:
            self._loop.call_soon(callback, self)
        else:
            self._callbacks.append(callback)

    def finish(self, value: T) -> None:
        """End with a value."""
        if not self.done:
            self._value = value
            self._end()

    def fail(self, error: Exception) -> None:
        """End with an error."""
        if not self.done:
            self.error = error
            self._loop.progress()
            self._end()

    def follow(self, ended: "Handle[T]") -> None:
        """End as `ended` did."""
        if ended.error is None:
            self.finish(ended._outcome())
        else:
            self.fail(ended.error)

    def fail_with(self, other: "Handle[Any]") -> None:
        """Fail if `other` does."""
        other.then(lambda ended: self.fail(ended.error) if ended.error else None)

    def __await__(self) -> Generator["Handle[T]", None, T]:
        if not self.done:
            yield self
        return self._outcome()

    def _outcome(self) -> T:
        if self.error is not None:
            raise self.error
        return cast(T, self._value)

    def _end(self) -> None:
        self.finished = self._loop.now
        del self._loop.pending[self]
        for callback in self._callbacks:
            self._loop.call_soon(callback, self)
        self._callbacks.clear()


class Timer:
    """A call that is due at a later cycle."""

    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        """Do not call."""
        self.callback = None


class Loop:
    """Runs callbacks, timers and tasks in a fixed order, and lets the fabric run in between.

    `advance(cycle)` runs the fabric to `next_due(cycle)` at most and hands on what arrived. A wait
    during which nothing makes progress for `patience` cycles raises `RunError`.
    """

    def __init__(self, clock: Callable[[], int], advance: Callable[[int], None], patience: int) -> None:
        self._clock = clock
        self._advance = advance
        self._patience = patience
        self._ready: deque[tuple[Callable[..., object], tuple[object, ...]]] = deque()
        self._timers: list[tuple[int, int, Timer]] = []
        self._order = count()
        self._progressed = 0
        self._inside = False
        self._closed = False
        self.waited_until = 0
        """The last cycle in which a handle that was waited for ended."""
        self.pending: dict[Handle[Any], None] = {}
        """The handles that have not ended, oldest first."""

    @property
    def now(self) -> int:
        """The current cycle."""
        return self._clock()

    def progress(self) -> None:
        """Note that some operation came nearer to its end."""
        self._progressed = max(self._progressed, self.now)

    def call_soon(self, callback: Callable[..., object], *arguments: object) -> None:
        """Call before any more time passes."""
        self._ready.append((callback, arguments))

    def call_later(self, cycles: int, callback: Callable[[], object]) -> Timer:
        """Call after `cycles`, and after the frames that have arrived by then."""
        timer = Timer(callback)
        heapq.heappush(self._timers, (self.now + cycles, next(self._order), timer))
        return timer

    def sleep(self, cycles: int) -> Handle[None]:
        """A handle that ends after `cycles`."""
        handle: Handle[None] = Handle(self, f"a pause of {cycles} cycles")
        self._progressed = max(self._progressed, self.now + cycles)
        self.call_later(cycles, lambda: handle.finish(None))
        return handle

    def spawn(self, task: Coroutine[Any, Any, T], what: What) -> Handle[T]:
        """Start a coroutine, which may await handles. It runs at once, up to its first wait."""
        handle: Handle[T] = Handle(self, what)

        def resume(_: object = None) -> None:
            try:
                awaited = task.send(None)
            except StopIteration as stop:
                handle.finish(stop.value)
            except (InputError, RunError) as error:
                handle.fail(error)
            else:
                awaited.then(resume)

        resume()
        return handle

    def gather(self, handles: Iterable[Handle[T]], what: What = "several operations") -> Handle[list[T]]:
        """A handle for all the values, which fails as soon as one of `handles` does."""
        parts = list(handles)
        whole: Handle[list[T]] = Handle(self, what)
        left = len(parts)

        def one_ended(part: Handle[T]) -> None:
            nonlocal left
            left -= 1
            if part.error is not None:
                whole.fail(part.error)
            elif not left and not whole.done:
                whole.finish([each._outcome() for each in parts])

        for part in parts:
            part.then(one_ended)
        if not parts:
            whole.finish([])
        return whole

    def next_due(self, limit: int) -> int:
        """The cycle at which the loop next has something to do, or `limit` if that is sooner."""
        if self._ready:
            return self.now
        return min(limit, self._timers[0][0]) if self._timers else limit

    def run(self, cycles: int) -> None:
        """Let `cycles` pass."""
        self.wait(self.sleep(cycles))

    def poll(self) -> None:
        """Serve whatever is due, without letting time pass. Does nothing inside a callback."""
        if not self._inside:
            self._turn(self.now, None)

    def wait(self, handle: Handle[Any]) -> None:
        """Run until `handle` has ended."""
        if not handle.done and self._inside:
            raise InputError("wait() cannot be called from a task or a callback; await the handle")
        if not handle.done:
            self.check_open()
        self.progress()
        while handle.finished is None:
            deadline = self._progressed + self._patience
            if self.now >= deadline:
                raise RunError(self._describe_hang(handle))
            self._turn(deadline, handle)
        self.waited_until = max(self.waited_until, handle.finished)

    def check_open(self) -> None:
        """Raise `InputError` after `close`."""
        if self._closed:
            raise InputError("the cluster has been closed")

    def close(self) -> None:
        """Refuse to wait any more."""
        self._closed = True

    def _turn(self, limit: int, awaited: Handle[Any] | None) -> None:
        self._inside = True
        try:
            self._serve()
            if awaited is None or not awaited.done:
                self._advance(limit)
                self._serve()
                now = self.now
                while self._timers and self._timers[0][0] <= now:
                    callback = heapq.heappop(self._timers)[2].callback
                    if callback is not None:
                        callback()
                        self._serve()
        finally:
            self._inside = False

    def _serve(self) -> None:
        while self._ready:
            callback, arguments = self._ready.popleft()
            callback(*arguments)

    def _describe_hang(self, awaited: Handle[Any]) -> str:
        others = [other.what for other in islice(self.pending, _NAMED_IN_A_HANG) if other is not awaited]
        if len(self.pending) > len(others) + 1:
            others.append(f"{len(self.pending) - len(others) - 1} more")
        also = f" Also waiting: {'; '.join(others)}." if others else ""
        return f"nothing has moved for {self._patience} cycles, at cycle {self.now}: {awaited.what}.{also}"
