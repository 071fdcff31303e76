"""A rank's side of the slot rules H1 to H4: which chunk goes to which slot, and when."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from upn512.protocol.shim import SHIM_FIELDS, Computation, Kind

from ...interface.hardware import REQUESTS, RESPONSES
from ...interface.messages import Bind, GroupInfo
from ..node import Node
from ..scheduler import Scheduler
from .jobs import Advance, Pulls, Pushes
from .membership import Membership

_GENERATIONS = 1 << SHIM_FIELDS["generation"].bits
_Key = tuple[int, int, int]
"""A slot's plane, its owner's rank, and its row among the owner's slots."""


class SlotState:
    """What one rank knows of one slot."""

    __slots__ = ("generation", "kept", "key", "pulled", "sent", "sent_at", "turns")

    def __init__(self, key: _Key, generation: int) -> None:
        self.key = key
        self.generation = generation
        self.turns: deque[tuple[Pushes, Sequence[int], int]] = deque()
        """For each collective in order: its chunks for this slot, and how many of them are done."""
        self.sent: Computation | None = None
        """The PUSH or REQUEST that awaits its reply."""
        self.sent_at = 0
        self.kept: tuple[Pushes, int] | None = None
        self.pulled = 0


class _Source(NamedTuple):
    """The scheduler's source for a rank's frames at one priority. It runs dry when the priority changes."""

    take: Callable[[int, int], bytes | None]
    priority: int

    def next_frame(self, plane: int) -> bytes | None:
        return self.take(plane, self.priority)


class Slots:
    """All ranks deal a collective's chunks to the group's slots in the same order, starting from the same
    slot whatever the length or type. So ranks that disagree meet there, and the slot freezes.

    Pushing collectives follow each other slot by slot. One that pulls has all slots to itself, since
    only an owner knows how far its pulls took each generation.
    """

    def __init__(self, node: Node, scheduler: Scheduler, group: GroupInfo) -> None:
        self._node = node
        self._scheduler = scheduler
        self._group = group
        self._rank = group.rank_of[node.number]
        self._jobs: dict[int, Pushes] = {}
        self._waiting: deque[tuple[Pushes, Pulls | None]] = deque()
        self._pulls: Pulls | None = None
        self._advances: list[tuple[int, Advance]] | None = None
        self._requests: deque[Computation] = deque()
        """Pulls that a new binding interrupted."""
        self._caught: set[tuple[int, int]] = set()
        """The collectives and chunks that were under way when a link failed."""
        self._priority = 0
        self.binding = 0
        """The number of the latest binding."""
        self.held = 0
        """The slots on each member that the latest binding gave."""
        self.unanswered: dict[SlotState, None] = {}
        """Oldest first."""
        self._reset((), {}, 0)

    @property
    def busy(self) -> bool:
        """Whether a chunk has yet to be pushed or answered."""
        return bool(self._unpushed or self.unanswered)

    @property
    def repeating(self) -> bool:
        """Whether a repeat still waits for its link."""
        return any(self._repeats.values())

    # Collectives come and go

    def submit(self, job: Pushes, pulls: Pulls | None = None) -> None:
        """Queue a collective behind the earlier ones."""
        self._waiting.append((job, pulls))
        self._admit()

    def set_priority(self, priority: int) -> None:
        """Compete for the links at this priority. Chunks keep their order, so all go at the highest."""
        if priority != self._priority:
            self._priority = priority
            self.wake()
            self._scheduler.wake(_Source(self._next_answer, priority), RESPONSES, priority=priority)

    def advances(self) -> list[Advance]:
        """What this rank's pulls have done to its own slots."""
        own = (state for states in self._own.values() for state in states if state.pulled)
        return [Advance(self.binding, state.key[0], state.key[2], state.pulled) for state in own]

    def end_pulls(self, advances: list[tuple[int, Advance]]) -> None:
        """End the collective that pulls, given each other owner's rank and advances."""
        self._advances = advances
        self._admit()

    def drop(self, number: int) -> None:
        """Forget a failed collective. The slots must be quiesced."""
        self._jobs.pop(number, None)
        self._waiting = deque(entry for entry in self._waiting if entry[0].number != number)
        if self._pulls is not None and self._pulls.number == number:
            self._pulls = self._advances = None
            self._requests.clear()

    # Bindings

    def quiesce(self, *, outage: bool = False) -> None:
        """Send nothing and take no reply until the next binding."""
        for state in self.unanswered:
            assert state.sent is not None
            if state.sent.kind is Kind.REQUEST:
                self._requests.append(state.sent)
        if outage:
            self.note_outage(self.unanswered)
        self._reset((), {}, 0)

    def note_outage(self, states: Iterable[SlotState]) -> None:
        """Count the replies to these slots' frames as recoveries."""
        self._caught.update((state.sent.collective, state.sent.chunk) for state in states if state.sent)

    def lacking(self) -> dict[int, frozenset[int]]:
        """By collective, the chunks whose result or notice has not come."""
        return {number: frozenset(job.lacking) for number, job in self._jobs.items() if job.lacking}

    def bind(self, message: Bind) -> None:
        """Go on with the chunks that any member lacks, unless the group was left without slots."""
        self.binding, self.held = message.binding, len(message.slots[0])
        if not self.held:
            return
        self._reset(message.slots, message.epochs, message.generation)
        for job in list(self._jobs.values()):
            chunks = [chunk for chunk in message.lacking.get(job.number, ()) if chunk < job.count]
            job.copies = {chunk: job.copies[chunk] for chunk in chunks if chunk in job.copies}
            if chunks:
                self._deal(job, chunks)
            else:
                del self._jobs[job.number]
        self._admit()

    def _reset(self, numbers: Sequence[tuple[int, ...]], epochs: Mapping[int, int], generation: int) -> None:
        self._numbers = numbers
        self.epochs = epochs
        """For each plane in use. There is none while the slots are quiesced."""
        self._first_generation = generation
        self._states: dict[_Key, SlotState] = {}
        self._by_address: dict[tuple[int, int, int], SlotState] = {}
        """By the plane, port and slot number that a reply names."""
        self._ready: dict[int, list[tuple[int, int, _Key]]] = {plane: [] for plane in epochs}
        self._repeats: dict[int, deque[SlotState]] = {plane: deque() for plane in epochs}
        self._answers: dict[int, deque[bytes]] = {plane: deque() for plane in epochs}
        self._own: dict[int, list[SlotState]] = {}
        self._unpushed = 0
        self._newest = -1, -1
        """The last collective and chunk that has been pushed."""
        self.unanswered.clear()

    def _admit(self) -> None:
        if not self.epochs:
            return
        if self._advances is not None and not self._unpushed:
            for owner, (binding, plane, row, generations) in self._advances:
                if binding == self.binding:
                    state = self._state((plane, owner, row))
                    state.generation = (state.generation + generations) % _GENERATIONS
            for states in self._own.values():
                for state in states:
                    state.pulled = 0
            self._pulls = self._advances = None
        while self._waiting and self._pulls is None and not (self._waiting[0][1] and self._unpushed):
            job, self._pulls = self._waiting.popleft()
            self._jobs[job.number] = job
            self._deal(job, range(job.count))
        self.wake()

    def _deal(self, job: Pushes, chunks: Sequence[int]) -> None:
        ranks, planes = len(self._numbers), tuple(self.epochs)
        slots = len(planes) * ranks * self.held
        self._unpushed += len(chunks)
        for position in range(min(slots, len(chunks))):
            rest, plane = divmod(position, len(planes))
            row, rank = divmod(rest, ranks)
            state = self._state((planes[plane], rank, row))
            state.turns.append((job, chunks[position::slots], 0))
            if len(state.turns) == 1:
                self._offer(state)

    def _state(self, key: _Key) -> SlotState:
        if key not in self._states:
            plane, rank, row = key
            self._states[key] = SlotState(key, self._first_generation)
            self._by_address[plane, self._group.ports[rank], self._numbers[rank][row]] = self._states[key]
        return self._states[key]

    def _offer(self, state: SlotState) -> None:
        job, chunks, done = state.turns[0]
        heapq.heappush(self._ready[state.key[0]], (job.number, chunks[done], state.key))

    # Frames out

    def wake(self, plane: int | None = None) -> None:
        """Have the scheduler ask for frames."""
        source = _Source(self._next_frame, self._priority)
        self._scheduler.wake(source, REQUESTS, plane, priority=self._priority)

    def repeat(self, states: Iterable[SlotState]) -> None:
        """Send the frames of unanswered slots again."""
        for state in states:
            if state not in self._repeats[state.key[0]]:
                self._repeats[state.key[0]].append(state)
        self.wake()

    def answer(self, plane: int, pull: Computation, operand: bytes) -> None:
        """Answer on the PULL's own plane, with its slot, epoch, generation and signature (H3)."""
        if self.epochs.get(plane) == pull.epoch:
            frame = pull._replace(kind=Kind.ANSWER, target=pull.source, source=self._node.port)
            self._answers[plane].append(
                self._encode(frame._replace(multicast=False, carrier=b"", payload=operand))
            )
            source = _Source(self._next_answer, self._priority)
            self._scheduler.wake(source, RESPONSES, plane, priority=self._priority)

    def _next_answer(self, plane: int, priority: int) -> bytes | None:
        answers = self._answers.get(plane)
        return answers.popleft() if answers and priority == self._priority else None

    def _next_frame(self, plane: int, priority: int) -> bytes | None:
        """A repeat, else the first chunk whose slot is free, else a request."""
        if plane not in self.epochs or priority != self._priority:
            return None
        while self._repeats[plane]:
            if (sent := self._repeats[plane].popleft().sent) is not None:
                return self._encode(sent)
        if self._ready[plane] and self._may_push(self._ready[plane][0][:2]):
            number, chunk, key = heapq.heappop(self._ready[plane])
            self._newest = max(self._newest, (number, chunk))
            job = self._jobs[number]
            if chunk in job.copies:
                self._node.counters.e2e_retries += 1
            else:
                job.copies[chunk] = job.contribution(chunk)
            return self._launch(self._states[key], job.copies[chunk])
        if self._pulls is not None:
            return self._request(plane, self._pulls)
        if self._unpushed > len(self.unanswered):
            self._node.counters.slot_waits += not self._scheduler.links.backlog(plane, REQUESTS)
        return None

    def _may_push(self, chunk: tuple[int, int]) -> bool:
        """On links of its own a group keeps to the slots that a round trip needs: more only lengthen queues.

        A chunk that later ones have passed always goes, since other ranks may have no room for those.
        """
        window = len(self.epochs) * len(self._numbers) * self._group.slots * self._jobs[chunk[0]].slot_factor
        return self._node.shared or len(self.unanswered) < window or chunk < self._newest

    def _request(self, plane: int, pulls: Pulls) -> bytes | None:
        if plane not in self._own:
            self._own[plane] = [self._state((plane, self._rank, row)) for row in range(self.held)]
        usable = self._own[plane][: pulls.most_slots]
        state = next((state for state in usable if state.sent is None and not state.turns), None)
        if state is None:
            self._node.counters.slot_waits += 1
            return None
        self._node.counters.e2e_retries += bool(self._requests)
        request = self._requests.popleft() if self._requests else pulls.next_request()
        return None if request is None else self._launch(state, request)

    def _launch(self, state: SlotState, frame: Computation) -> bytes:
        plane, rank, row = state.key
        state.sent = frame._replace(
            target=self._group.ports[rank],
            slot=self._numbers[rank][row],
            epoch=self.epochs[plane],
            generation=state.generation,
        )
        state.sent_at = self._node.loop.now
        self.unanswered[state] = None
        return self._encode(state.sent)

    def _encode(self, frame: Computation) -> bytes:
        return frame.encode(self._node.config.beat_bytes)

    # Frames in

    def awaiting(self, plane: int, reply: Computation) -> SlotState | None:
        """The slot that a reply of the present epoch speaks of, unless it has moved on."""
        state = self._by_address.get((plane, reply.source, reply.slot))
        return state if state and state.sent is not None and state.generation == reply.generation else None

    def pull(self, plane: int, pull: Computation) -> None:
        """Take a PULL. One for any other collective is a late repeat."""
        if self._pulls is not None and self._pulls.number == pull.collective:
            self._pulls.asked(plane, pull)

    def finish(self, state: SlotState, result: bytes) -> None:
        """Take a slot's RESULT or NOTICE, which frees it for the next generation (H1)."""
        sent, state.sent = state.sent, None
        assert sent is not None
        del self.unanswered[state]
        state.generation = (state.generation + 1) % _GENERATIONS
        if (sent.collective, sent.chunk) in self._caught:
            self._caught.remove((sent.collective, sent.chunk))
            self._node.recovered()
        if sent.kind is Kind.PUSH:
            self._finish_push(state, result)
        elif self._pulls is not None:
            state.pulled += 1
            self._pulls.pulled(sent.chunk, result)
        self.wake()

    def _finish_push(self, state: SlotState, result: bytes) -> None:
        if state.kept is not None:
            # All members pushed to this generation, so they all had the result of the one before.
            earlier, chunk = state.kept
            del earlier.copies[chunk]
            if not earlier.copies and not earlier.lacking:
                del self._jobs[earlier.number]
        job, chunks, done = state.turns[0]
        state.kept = job, chunks[done]
        if done + 1 < len(chunks):
            state.turns[0] = job, chunks, done + 1
        else:
            state.turns.popleft()
        if state.turns:
            self._offer(state)
        self._unpushed -= 1
        if chunks[done] in job.lacking:
            job.lacking.remove(chunks[done])
            job.reduced(chunks[done], result)
        if not self._unpushed:
            self._admit()


def python_slots(member: Membership) -> Slots:
    """The slots of a rank that answers pulls, or holds its own back, in software."""
    assert isinstance(member.slots, Slots)
    return member.slots
