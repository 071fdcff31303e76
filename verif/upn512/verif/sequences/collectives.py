"""Hosts that follow H1 and H3: each frame that they send answers one that they received."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from upn512.protocol.shim import TO_GROUP, Computation, Kind
from upn512.verif.agents.ports import Transmit

from .frames import Frames
from .slots import GENERATIONS


class SlotRun:
    """Takes one bound slot through `rounds` generations, all pushed or all pulled."""

    def __init__(
        self, frames: Frames, owner: int, members: Sequence[int], rounds: int, *, pull: bool, **binding: Any
    ) -> None:
        """`binding` gives the slot, group, epoch and first generation, and may fix fields of the
        signature.
        """
        self.frames, self.owner, self.members, self.pull = frames, owner, members, pull
        self.slot, self._first = binding["slot"], binding.pop("generation")
        destinations = [TO_GROUP, TO_GROUP, *members]
        self._rounds = [
            frames.signature(**{"destination": frames.random.choice(destinations)} | binding)
            for _ in range(rounds)
        ]
        self._finished: Counter[int] = Counter()

    @property
    def done(self) -> bool:
        return all(self._finished[rank] == len(self._rounds) for rank in self._starters)

    @property
    def _starters(self) -> Sequence[int]:
        return [self.owner] if self.pull else self.members

    def start(self) -> list[Transmit]:
        """The frames of the first generation."""
        return [item for rank in self._starters for item in self._next(rank)]

    def react(self, rank: int, reply: Computation) -> Iterable[Transmit]:
        """What a rank sends on a reply from this slot."""
        if reply.kind == Kind.PULL:
            return [self._frame(Kind.ANSWER, rank, (reply.generation - self._first) % GENERATIONS)]
        self._finished[rank] += 1
        return self._next(rank)

    def _next(self, rank: int) -> list[Transmit]:
        if (index := self._finished[rank]) == len(self._rounds):
            return []
        if not self.pull:
            return [self._frame(Kind.PUSH, rank, index)]
        listed = self.frames.port_list(self.frames.subset(self.members, 0))
        return [
            self._frame(
                Kind.REQUEST, rank, index, ports=listed, whole_group=self.frames.random.random() < 0.3
            )
        ]

    def _frame(self, kind: Kind, rank: int, index: int, **fields: Any) -> Transmit:
        fields |= self._rounds[index] | {"generation": (self._first + index) % GENERATIONS}
        return Transmit(
            rank, self.frames.computation(kind, rank, self.owner, **fields), int(kind == Kind.ANSWER)
        )


def reactor(runs: Sequence[SlotRun], send: Callable[[Transmit], None]) -> Callable[[int, bytes], None]:
    """A function that takes a port and a reply that it received, and sends what follows."""
    by_slot = {(run.owner, run.slot): run for run in runs}

    def react(port: int, frame: bytes) -> None:
        reply = Computation.decode(frame)
        for item in by_slot[reply.source, reply.slot].react(port, reply):
            send(item)

    return react
