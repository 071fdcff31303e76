"""A deterministic event loop whose clock is the fabric's cycle count."""

import heapq
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterable, Sequence
from functools import partial
from itertools import count, islice
from typing import Any, Generic, TypeVar, cast

from upn512.protocol import InputError, RunError

T = TypeVar("T")
U = TypeVar("U")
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

    @property
    def watched(self) -> bool:
        """Whether a task or a callback waits for the end."""
        return bool(self._callbacks)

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

    def map(self, convert: Callable[[T], U]) -> "Handle[U]":
        """A handle that ends as this one does, with `convert` of its value, and is pending in its place."""
        mapped: Handle[U] = Handle(self._loop, self._what)
        mapped.started = self.started
        self._loop.pending.pop(self, None)

        def ended(_: object = None) -> None:
            mapped.fail(self.error) if self.error else mapped.finish(convert(self._outcome()))

        ended() if self.done else self.then(ended)
        return mapped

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
        self._loop.pending.pop(self, None)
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

    `advance(cycle)` runs the fabric to that cycle at most, and hands on what arrived. A wait raises
    `RunError` when nothing has made progress for `hang_cycles`, and nothing waits for a sleep to end.
    """

    def __init__(self, clock: Callable[[], int], advance: Callable[[int], None], hang_cycles: int) -> None:
        self._clock = clock
        self._advance = advance
        self._hang_cycles = hang_cycles
        self._ready: deque[tuple[Callable[..., object], tuple[object, ...]]] = deque()
        self._last: dict[Callable[[], object], None] = {}
        self._sleeps: set[Handle[None]] = set()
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
        self._progressed = self.now

    def call_soon(self, callback: Callable[..., object], *arguments: object) -> None:
        """Call before any more time passes."""
        self._ready.append((callback, arguments))

    def call_last(self, callback: Callable[[], object]) -> None:
        """Call once, when nothing else is left to do before time passes."""
        self._last[callback] = None

    def call_later(self, cycles: int, callback: Callable[[], object]) -> Timer:
        """Call after `cycles`, and after the frames that have arrived by then."""
        timer = Timer(callback)
        heapq.heappush(self._timers, (self.now + cycles, next(self._order), timer))
        return timer

    def call_in_steps(self, pauses: Sequence[int], callback: Callable[[], object]) -> None:
        """Call after each of `pauses` in turn: a deadline for messages that follow each other.

        The loop stands still during a register access. That holds up each pause as it does each message.
        """
        first, *rest = pauses
        self.call_later(first, partial(self.call_in_steps, rest, callback) if rest else callback)

    def sleep(self, cycles: int) -> Handle[None]:
        """A handle that ends after `cycles`."""
        handle: Handle[None] = Handle(self, f"a pause of {cycles} cycles")
        self._sleeps.add(handle)

        def wake() -> None:
            self._sleeps.remove(handle)
            if handle.watched:
                self.progress()
            handle.finish(None)

        self.call_later(cycles, wake)
        return handle

    def spawn(self, task: Coroutine[Any, Any, T], what: What) -> Handle[T]:
        """Start a coroutine, which may await handles. It runs at once, up to its first wait.

        Whatever it raises fails its own handle, and no other.
        """
        handle: Handle[T] = Handle(self, what)

        def resume(_: object = None) -> None:
            try:
                awaited = task.send(None)
            except StopIteration as stop:
                handle.finish(stop.value)
            except Exception as error:
                handle.fail(error)
            else:
                if isinstance(awaited, Handle):
                    awaited.then(resume)
                else:
                    task.close()
                    handle.fail(InputError(f"{handle.what} awaited something other than a handle"))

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

    def _next_due(self, limit: int) -> int:
        """The cycle at which the loop next has something to do, or `limit` if that is sooner."""
        if self._ready:
            return self.now
        return min(limit, self._timers[0][0]) if self._timers else limit

    def pass_time(self, cycles: int) -> None:
        """Serve whatever falls due within `cycles`. Does nothing inside a task or a callback."""
        if not self._inside:
            until = self.now + cycles
            self._turn(until, None)
            while self.now < until:
                self._turn(until, None)

    def wait(self, handle: Handle[Any]) -> None:
        """Run until `handle` has ended."""
        if not handle.done and self._inside:
            raise InputError("wait() cannot be called from a task or a callback; await the handle")
        if not handle.done:
            self.check_open()
        self.progress()
        while handle.finished is None:
            if self.now >= self._progressed + self._hang_cycles:
                if not any(sleep.watched or sleep is handle for sleep in self._sleeps):
                    raise RunError(self._describe_hang(handle))
                self.progress()
            self._turn(self._progressed + self._hang_cycles, handle)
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
                while self._last:
                    last, self._last = self._last, {}
                    for step in last:
                        step()
                self._advance(self._next_due(limit))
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
        return f"nothing has moved for {self._hang_cycles} cycles, at cycle {self.now}: {awaited.what}.{also}"
