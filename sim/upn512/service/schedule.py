"""Decides when simulated time may pass, so that it does not depend on how the processes race.

A rank's messages are its program, and its computing takes no simulated time. They are read up to the
first wait for an operation that has not ended. Only when every rank has been read that far do the
operations with all their parts start, and the fabric runs until one of them ends.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .matching import Matcher, Part, in_words, partners
from .messages import Leave, Post, Result, Wait
from .runner import Runner


class _Awaited(NamedTuple):
    blocks: bool
    deadline: float


@dataclass(eq=False)
class _Rank:
    number: int
    unread: deque[tuple[Post | Wait | Leave, bytes]] = field(default_factory=deque)
    open: dict[int, Part] = field(default_factory=dict)
    awaited: dict[Part, _Awaited] = field(default_factory=dict)
    ended: dict[int, int] = field(default_factory=dict)
    """By ticket, the cycles in which those operations ended that the rank has yet to wait for."""
    cycle: int = 0
    """The end of the latest operation that it has waited for."""
    excused: bool = False
    """It is read past its open waits, up to the next, since the job could not go on otherwise."""
    away: bool = False
    """It has said nothing since the fabric's patience ran out."""

    @property
    def held(self) -> bool:
        return bool(self.awaited) and not self.excused

    @property
    def may_go_on(self) -> bool:
        """Whether its program is not really stopped by its waits: it took a future, or has other threads."""
        return self.held and (bool(self.unread) or not any(wait.blocks for wait in self.awaited.values()))


class Scheduler:
    """It has no clock or socket of its own: `reply` takes a rank, its result and its output."""

    def __init__(
        self, runner: Runner, ranks: int, patience: float, reply: Callable[[int, Result, bytes], None]
    ) -> None:
        self._runner = runner
        self._patience = patience
        self._reply = reply
        self._ranks = [_Rank(number, cycle=runner.now) for number in range(ranks)]
        self._matcher = Matcher()
        self._left: set[int] = set()
        self.lost: dict[int, str] = {}
        """What became of each rank that went without leaving."""
        self._stalled_since: float | None = None
        self.raced = 0
        """How often going on without a rank has changed the simulated time."""

    def take(self, rank: int, message: Post | Wait | Leave, payload: bytes = b"") -> None:
        """A rank's next message."""
        self._ranks[rank].unread.append((message, payload))
        self._ranks[rank].away = False

    def lose(self, rank: int, cause: str) -> None:
        """A rank has gone without leaving. What it has posted stands."""
        self.lost[rank] = cause
        self._ranks[rank].awaited.clear()

    def turn(self, seconds: float) -> float | None:
        """Take one step, at this real time. Returns the time until the next, or None to await a message."""
        self._read(seconds)
        if hopeless := self._matcher.hopeless(self._left, self.lost):
            for parts, error in hopeless:
                self._fail(parts, error)
            return 0
        gone = self._left | self.lost.keys()
        computing = [rank for rank in self._ranks if not rank.held and rank.number not in gone]
        step = self._step_without(computing) if computing else self._step()
        if step is None:
            self._stalled_since = None
            return self._time_out(seconds)
        if not all(rank.away for rank in computing):
            # They may post something that belongs in this cycle, or be waiting elsewhere for those held here.
            if self._stalled_since is None:
                self._stalled_since = seconds
            if (left := self._stalled_since + self._patience - seconds) > 0:
                return left
            for rank in computing:
                rank.away = True
        self._stalled_since = None
        step()
        return 0

    def _read(self, seconds: float) -> None:
        for rank in self._ranks:
            while rank.unread and not rank.held:
                message, payload = rank.unread.popleft()
                if isinstance(message, Post):
                    rank.open[message.ticket] = part = Part(rank.number, message, payload, rank.cycle)
                    self._matcher.add(part)
                elif isinstance(message, Leave):
                    self._left.add(rank.number)
                    rank.awaited.clear()
                elif rank.number not in self.lost:
                    rank.excused = False
                    rank.cycle = max(rank.cycle, rank.ended.pop(message.ticket, 0))
                    if awaited := rank.open.get(message.ticket):
                        rank.awaited[awaited] = _Awaited(message.blocks, seconds + awaited.post.timeout)

    def _step(self) -> Callable[[], None] | None:
        """What to do when every rank waits or has gone."""
        if len(self.lost) == len(self._ranks):
            return None
        if self._runner.in_flight or self._matcher.ready():
            return self._run
        excusable = [rank for rank in self._ranks if rank.may_go_on]
        return (lambda: self._excuse(excusable)) if excusable else None

    def _step_without(self, computing: list[_Rank]) -> Callable[[], None] | None:
        """What would release a waiting rank, even if those that compute never posted again."""
        operations = [*self._runner.in_flight, *self._matcher.ready()]
        if any(part in self._ranks[part.rank].awaited for operation in operations for part in operation):
            return self._run
        absent = {rank.number for rank in computing if not rank.open}
        excusable = [
            rank
            for rank in self._ranks
            if rank.may_go_on
            and any(
                isinstance(message, Leave)
                or (isinstance(message, Post) and absent.isdisjoint(partners(rank.number, message)))
                for message, _ in rank.unread
            )
        ]
        return (lambda: self._excuse(excusable, raced=True)) if excusable else None

    def _excuse(self, ranks: list[_Rank], *, raced: bool = False) -> None:
        self.raced += raced
        for rank in ranks:
            rank.excused, rank.cycle = True, self._runner.now

    def _run(self) -> None:
        ready = self._matcher.ready()
        self._matcher.remove(part for operation in ready for part in operation)
        self.raced += sum(max(part.cycle for part in operation) < self._runner.now for operation in ready)
        for operation, outcome in self._runner.run(ready):
            source = None if operation[0].post.kind.collective else operation[0].rank
            for index, part in enumerate(operation):
                if isinstance(outcome, str):
                    self._end(part, Result(part.post.ticket, outcome))
                else:
                    self._end(part, Result(part.post.ticket, source=source), outcome[index])

    def _time_out(self, seconds: float) -> float | None:
        """Fail one operation whose other ranks are overdue, or else give the time until one may be."""
        deadlines = [
            (wait.deadline, parts, missing)
            for parts, missing in self._matcher.unmatched()
            for part in parts
            if (wait := self._ranks[part.rank].awaited.get(part))
        ]
        if not deadlines:
            return None
        deadline, parts, missing = min(deadlines, key=lambda each: each[0])
        if deadline > seconds:
            return deadline - seconds
        post = parts[0].post
        causes = [f"{post} timed out after {post.timeout:g} s without {in_words(missing)}"]
        for number in sorted(missing):
            causes += [f"rank {number} waits for {part.post}" for part in self._ranks[number].awaited]
        self._fail(parts, "; ".join(causes))
        return 0

    def _fail(self, parts: Iterable[Part], error: str) -> None:
        self._matcher.remove(parts, error)
        for part in parts:
            self._end(part, Result(part.post.ticket, error))

    def _end(self, part: Part, result: Result, output: bytes = b"") -> None:
        rank = self._ranks[part.rank]
        del rank.open[part.post.ticket]
        if rank.awaited.pop(part, None):
            rank.cycle = self._runner.now
        else:
            rank.ended[part.post.ticket] = self._runner.now
        self._reply(part.rank, result, output)
