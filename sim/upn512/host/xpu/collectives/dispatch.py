"""Dispatch: a token goes to the ranks that it lists, and each places it by a counter of its own."""

from collections.abc import Callable

import numpy as np

from ...collectives.sizes import Pieces
from ...interface.work import DispatchWork
from ...moe.tokens import Origin
from ...runtime.memory import Bytes
from .membership import Membership
from .operation import Operation, Phase


class Dispatch(Operation):
    """Each rank first tells every other how many tokens to expect, so all know when they have all."""

    def __init__(self, member: Membership, work: DispatchWork) -> None:
        super().__init__(member, work.number, work.call)
        call = work.call
        self._rows = work.tokens
        self.destinations = work.destinations
        self._piece_size = self.sizing.even_segment(call.nbytes)
        self._pieces = Pieces(call.nbytes, 1, 1, self._piece_size)
        self._piece_bits = (len(self._pieces) - 1).bit_length()
        """A segment's index is its token's number, and below that its piece's in this many bits."""
        self._released = 0
        self._places: dict[Origin, int] = {}
        self._received: list[Bytes] = []
        self._unplaced: list[int] = []
        self._uncounted = dict.fromkeys(self.peers, 0)
        self.allowed = len(self._rows)
        """The tokens that go at the start. The rest wait for `release`."""
        self.on_token: Callable[[Origin, Bytes], None] | None = None

    def start(self) -> None:
        self.send_counts()
        self.owed += self.ranks - 1 + len(self._rows)
        if not (self.member.lockstep and self._uncounted):
            self.release(self.allowed)

    def send_counts(self) -> list[int]:
        """Tell every other rank how many tokens to expect. Returns that number for each rank."""
        counts = np.bincount([rank for ranks in self.destinations for rank in ranks], minlength=self.ranks)
        for peer in self.peers:
            self.send([peer], Phase.COUNT, int(counts[peer]))
        return list(map(int, counts))

    def release(self, count: int) -> None:
        """Send the first `count` tokens. One that stays on this rank crosses no link."""
        while self._released < min(count, len(self._rows)) and not self.handle.done:
            token, row = self._released, self._rows[self._released]
            self._released += 1
            remote = [rank for rank in self.destinations[token] if rank != self.rank]
            for piece in range(len(self._pieces)):
                index, data = token << self._piece_bits | piece, row[self._pieces.span(piece)]
                if self.rank in self.destinations[token]:
                    self._place(self.rank, index, data)
                if remote and self.call.algo.in_switch:
                    self.multicast(Phase.OPERAND, index, data, remote)
                    self.node.counters.token_bytes += len(data)
                else:
                    self.send(remote, Phase.OPERAND, index, data)
                    self.node.counters.token_bytes += len(data) * len(remote)
            self.settle(delivered=False)

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        if phase == Phase.COUNT:
            self.owed += index * len(self._pieces) - self._uncounted.pop(rank)
            if self.member.lockstep and not self._uncounted:
                self.release(self.allowed)
        else:
            self._place(rank, index, data)
            self.owe_if_uncounted(rank)
        self.settle()

    def owe_if_uncounted(self, rank: int) -> None:
        """A token can overtake its rank's count: on another plane, as a multicast, or if that was lost."""
        if rank in self._uncounted:
            self._uncounted[rank] += 1
            self.owed += 1

    def _place(self, rank: int, index: int, data: bytes | Bytes) -> None:
        token, piece = divmod(index, 1 << self._piece_bits)
        place = self._places.setdefault((rank, token), len(self._places))
        if place == len(self._received):
            self._received.append(np.empty(self.call.nbytes, np.uint8))
            self._unplaced.append(len(self._pieces))
        self._received[place][self._pieces.span(piece)] = np.frombuffer(data, np.uint8)
        self._unplaced[place] -= 1
        if not self._unplaced[place] and self.on_token is not None:
            self.on_token((rank, token), self._received[place])

    def conclude(self) -> None:
        rows = np.array(self._received, np.uint8).reshape(len(self._received), self.call.nbytes)
        self.value = rows, tuple(self._places)
