"""A rank's side of the slot rules H1 to H4: which chunk goes to which slot, and when."""

import heapq
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from upn512.protocol.shim import SHIM_FIELDS, Computation, Kind

from ..fabric import REQUESTS, RESPONSES
from .jobs import Advance, Pulls, Pushes

if TYPE_CHECKING:
    from ..manager import Binding
    from ..network import Network

_GENERATIONS = 1 << SHIM_FIELDS["generation"].bits
_Key = tuple[int, int, int]
"""A slot's plane, owner and number."""


class Lane:
    """What one rank knows of one slot."""

    __slots__ = ("generation", "kept", "key", "pulled", "sent", "sent_at", "turns")

    def __init__(self, key: _Key, generation: int) -> None:
        self.key = key
        self.generation = generation
        self.turns: list[tuple[Pushes, Sequence[int], int]] = []
        """For each collective in order: its chunks for this slot, and how many of them are done."""
        self.sent: Computation | None = None
        """The PUSH or REQUEST that awaits its reply."""
        self.sent_at = 0
        self.kept: tuple[Pushes, int] | None = None
        self.pulled = 0


class _Answers:
    """The source of a responder's frames. An answer leaves on the plane of its PULL."""

    def __init__(self, planes: int) -> None:
        self.queues: list[deque[bytes]] = [deque() for _ in range(planes)]

    def next_frame(self, plane: int) -> bytes | None:
        return self.queues[plane].popleft() if self.queues[plane] else None


class Slots:
    """All ranks deal a collective's chunks to the group's slots in the same order, starting from the same
    slot whatever the length or type. So ranks that disagree meet there, and the slot freezes.

    Pushing collectives follow each other slot by slot. One that pulls has all slots to itself, since
    only an owner knows how far its pulls took each generation.
    """

    def __init__(self, network: "Network", binding: "Binding", port: int) -> None:
        self._network = network
        self._binding = binding
        self._port = port
        self._scheduler = network.xpus[port].scheduler
        self._rows = len(binding.slots[port])
        self._jobs: dict[int, Pushes] = {}
        self._waiting: deque[tuple[Pushes, Pulls | None]] = deque()
        self._pulls: Pulls | None = None
        self._advances: list[tuple[int, Advance]] | None = None
        self._requests: deque[Computation] = deque()
        """Pulls that a new binding interrupted."""
        self._caught: set[tuple[int, int]] = set()
        """The collectives and chunks that were under way when a link failed."""
        self._answers = _Answers(network.fabric.planes)
        self._bindings = 0
        self.unanswered: dict[Lane, None] = {}
        """Oldest first."""
        self.waits = 0
        """How often a link ran dry while chunks waited for a slot."""
        self._reset(())

    @property
    def busy(self) -> bool:
        return bool(self._unpushed or self.unanswered)

    def lacking(self) -> dict[int, set[int]]:
        """By collective, the chunks whose result or notice has not come."""
        return {number: job.lacking for number, job in self._jobs.items() if job.lacking}

    # Collectives come and go

    def submit(self, job: Pushes, pulls: Pulls | None = None) -> None:
        """Queue a collective behind the earlier ones."""
        self._waiting.append((job, pulls))
        self._admit()

    def advances(self) -> list[Advance]:
        """What this rank's pulls have done to each of its own slots, on every plane."""
        pulled = {lane.key: lane.pulled for lanes in self._own.values() for lane in lanes}
        return [
            Advance(self._bindings, plane, row, pulled.get((plane, self._port, slot), 0))
            for plane in range(self._network.fabric.planes)
            for row, slot in enumerate(self._binding.slots[self._port])
        ]

    def end_pulls(self, advances: list[tuple[int, Advance]]) -> None:
        """End the collective that pulls, given each other owner's port and advances."""
        self._advances = advances
        self._admit()

    def drop(self, number: int) -> None:
        """Forget a failed collective. `restart` must follow."""
        self._jobs.pop(number, None)
        self._waiting = deque(entry for entry in self._waiting if entry[0].number != number)
        if self._pulls is not None and self._pulls.number == number:
            self._pulls = self._advances = None

    def restart(self, planes: Sequence[int], lacking: Mapping[int, Sequence[int]], outage: bool) -> None:
        """Go on under a new binding, with the chunks that any member lacks dealt to the slots of `planes`."""
        for lane in self.unanswered:
            assert lane.sent is not None
            if lane.sent.kind is Kind.REQUEST:
                self._requests.append(lane.sent)
            if outage:
                self._caught.add((lane.sent.collective, lane.sent.chunk))
        number = None if self._pulls is None else self._pulls.number
        self._requests = deque(request for request in self._requests if request.collective == number)
        self._bindings += 1
        self._reset(planes)
        for job in list(self._jobs.values()):
            chunks = [chunk for chunk in lacking.get(job.number, ()) if chunk < job.count]
            job.copies = {chunk: job.copies[chunk] for chunk in chunks if chunk in job.copies}
            if chunks:
                self._deal(job, chunks)
            else:
                del self._jobs[job.number]
        self._admit()

    def _reset(self, planes: Sequence[int]) -> None:
        self._planes = tuple(planes)
        self.epochs = dict(self._binding.epochs)
        self._first_generation = self._binding.generation
        self._lanes: dict[_Key, Lane] = {}
        self._ready: dict[int, list[tuple[int, int, _Key]]] = {plane: [] for plane in planes}
        self._repeats: dict[int, deque[Lane]] = {plane: deque() for plane in planes}
        self._own: dict[int, list[Lane]] = {}
        self._unpushed = 0
        self.unanswered.clear()
        for queue in self._answers.queues:
            queue.clear()

    def _admit(self) -> None:
        if self._advances is not None and not self._unpushed:
            for owner, (binding, plane, row, generations) in self._advances:
                if generations and binding == self._bindings:
                    lane = self._lane((plane, owner, self._binding.slots[owner][row]))
                    lane.generation = (lane.generation + generations) % _GENERATIONS
            for lanes in self._own.values():
                for lane in lanes:
                    lane.pulled = 0
            self._pulls = self._advances = None
        while self._waiting and self._pulls is None and not (self._waiting[0][1] and self._unpushed):
            job, self._pulls = self._waiting.popleft()
            self._jobs[job.number] = job
            self._deal(job, range(job.count))
        self.wake()

    def _deal(self, job: Pushes, chunks: Sequence[int]) -> None:
        members, planes = self._binding.members, self._planes
        lanes = len(planes) * len(members) * self._rows
        self._unpushed += len(chunks)
        for position in range(min(lanes, len(chunks))):
            rest, plane = divmod(position, len(planes))
            row, rank = divmod(rest, len(members))
            lane = self._lane((planes[plane], members[rank], self._binding.slots[members[rank]][row]))
            lane.turns.append((job, chunks[position::lanes], 0))
            if len(lane.turns) == 1:
                self._offer(lane)

    def _lane(self, key: _Key) -> Lane:
        return self._lanes.get(key) or self._lanes.setdefault(key, Lane(key, self._first_generation))

    def _offer(self, lane: Lane) -> None:
        job, chunks, done = lane.turns[0]
        heapq.heappush(self._ready[lane.key[0]], (job.number, chunks[done], lane.key))

    # Frames out

    def wake(self, plane: int | None = None) -> None:
        """Have the scheduler ask for frames."""
        self._scheduler.wake(self, REQUESTS, plane)

    def repeat(self, lanes: Iterable[Lane]) -> None:
        """Send the frames of unanswered lanes again."""
        for lane in lanes:
            if lane not in self._repeats[lane.key[0]]:
                self._repeats[lane.key[0]].append(lane)
        self.wake()

    def answer(self, plane: int, pull: Computation, operand: bytes) -> None:
        """Answer with the PULL's own slot, epoch, generation and signature (H3)."""
        frame = pull._replace(
            kind=Kind.ANSWER, target=pull.source, source=self._port, multicast=False, payload=operand
        )
        self._answers.queues[plane].append(self._encode(frame._replace(carrier=b"")))
        self._scheduler.wake(self._answers, RESPONSES, plane)

    def next_frame(self, plane: int) -> bytes | None:
        """A repeat, else the first chunk whose slot is free, else a request."""
        if plane not in self._ready:
            return None
        while self._repeats[plane]:
            if (sent := self._repeats[plane].popleft().sent) is not None:
                return self._encode(sent)
        if self._ready[plane]:
            number, chunk, key = heapq.heappop(self._ready[plane])
            job = self._jobs[number]
            if chunk in job.copies:
                self._network.stats.e2e_retries += 1
            else:
                job.copies[chunk] = job.contribution(chunk)
            return self._launch(self._lanes[key], job.copies[chunk])
        if self._pulls is not None:
            return self._request(plane, self._pulls)
        if self._unpushed > len(self.unanswered):
            self.waits += not self._network.fabric.backlog(plane, self._port, REQUESTS)
        return None

    def _request(self, plane: int, pulls: Pulls) -> bytes | None:
        if plane not in self._own:
            slots = self._binding.slots[self._port]
            self._own[plane] = [self._lane((plane, self._port, slot)) for slot in slots]
        lane = next((lane for lane in self._own[plane] if lane.sent is None and not lane.turns), None)
        if lane is None:
            self.waits += 1
            return None
        self._network.stats.e2e_retries += bool(self._requests)
        request = self._requests.popleft() if self._requests else pulls.next_request()
        return None if request is None else self._launch(lane, request)

    def _launch(self, lane: Lane, frame: Computation) -> bytes:
        plane, owner, slot = lane.key
        lane.sent = frame._replace(
            target=owner, slot=slot, epoch=self.epochs[plane], generation=lane.generation
        )
        lane.sent_at = self._network.loop.now
        self.unanswered[lane] = None
        return self._encode(lane.sent)

    def _encode(self, frame: Computation) -> bytes:
        return frame.encode(self._network.config.beat_bytes)

    # Frames in

    def awaiting(self, plane: int, reply: Computation) -> Lane | None:
        """The lane that a reply of the present epoch speaks of, unless it has moved on."""
        lane = self._lanes.get((plane, reply.source, reply.slot))
        return lane if lane and lane.sent is not None and lane.generation == reply.generation else None

    def pull(self, plane: int, pull: Computation) -> None:
        """Take a PULL. One for any other collective is a late repeat."""
        if self._pulls is not None and self._pulls.number == pull.collective:
            self._pulls.asked(plane, pull)

    def finish(self, lane: Lane, result: bytes) -> None:
        """Take a lane's RESULT or NOTICE, which frees it for the next generation (H1)."""
        sent, lane.sent = lane.sent, None
        assert sent is not None
        del self.unanswered[lane]
        lane.generation = (lane.generation + 1) % _GENERATIONS
        if (sent.collective, sent.chunk) in self._caught:
            self._caught.remove((sent.collective, sent.chunk))
            self._network.recovered()
        if sent.kind is Kind.PUSH:
            self._finish_push(lane, result)
        elif self._pulls is not None:
            lane.pulled += 1
            self._pulls.pulled(sent.chunk, result)
        self.wake(lane.key[0])

    def _finish_push(self, lane: Lane, result: bytes) -> None:
        if lane.kept is not None:
            # All members pushed to this generation, so they all had the result of the one before.
            earlier, chunk = lane.kept
            del earlier.copies[chunk]
            if not earlier.copies and not earlier.lacking:
                del self._jobs[earlier.number]
        job, chunks, done = lane.turns[0]
        lane.kept = job, chunks[done]
        lane.turns[:1] = [(job, chunks, done + 1)] if done + 1 < len(chunks) else []
        if lane.turns:
            self._offer(lane)
        self._unpushed -= 1
        if chunks[done] in job.lacking:
            job.lacking.remove(chunks[done])
            job.reduced(chunks[done], result)
        if not self._unpushed:
            self._admit()
