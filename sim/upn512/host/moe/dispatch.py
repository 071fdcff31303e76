"""Dispatch: a token goes to the ranks that it lists, and each places it by a counter of its own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError
from upn512.protocol.shim import MAX_LISTED

from ..checks import whole_number
from ..collectives.call import Algo, Call, Collective, named
from ..collectives.member import Member
from ..collectives.operation import Operation, Phase
from ..collectives.sizes import Pieces
from ..memory import Bytes, as_bytes

Origin = tuple[int, int]
"""A token's rank, and its row there."""
Destinations = tuple[tuple[int, ...], ...]

MAX_TOKENS = 1 << 20
MAX_TOKEN_BYTES = 1 << 18


@dataclass(frozen=True, eq=False)
class Dispatched:
    """What one rank has after a dispatch, and needs for the combine."""

    tokens: Array
    """The rows received, in the order of arrival."""
    origins: tuple[Origin, ...]
    destinations: Destinations
    """Where this rank's own tokens went."""
    rank: int


class Dispatch(Operation):
    """Each rank first tells every other how many tokens to expect, so all know when they have all."""

    def __init__(self, member: Member, call: Call, tokens: Array, destinations: Destinations) -> None:
        super().__init__(member, call)
        self._like = tokens
        self._rows = as_bytes(tokens).reshape(len(tokens), call.nbytes)
        self.destinations = destinations
        self._pieces = Pieces(call.nbytes, 1, 1, self.sizing.even_segment(call.nbytes))
        self._released = 0
        self._places: dict[Origin, int] = {}
        self._received: list[Bytes] = []
        self._unplaced: list[int] = []
        self._uncounted = dict.fromkeys(self.peers, 0)
        self.allowed = len(tokens)
        """The tokens that go at the start. The rest wait for `release`."""
        self.on_token: Callable[[Origin, Bytes], None] | None = None

    def start(self) -> None:
        counts = np.bincount([rank for ranks in self.destinations for rank in ranks], minlength=self.ranks)
        for peer in self.peers:
            self.send([peer], Phase.COUNT, int(counts[peer]))
        self.owed += self.ranks - 1 + len(self._rows)
        self.release(self.allowed)

    def release(self, count: int) -> None:
        """Send the first `count` tokens. One that stays on this rank crosses no link."""
        while self._released < min(count, len(self._rows)) and not self.handle.done:
            token, row = self._released, self._rows[self._released]
            self._released += 1
            remote = [rank for rank in self.destinations[token] if rank != self.rank]
            for piece in range(len(self._pieces)):
                index, data = token * len(self._pieces) + piece, row[self._pieces.span(piece)]
                if self.rank in self.destinations[token]:
                    self._place(self.rank, index, data)
                if remote and self.call.algo.in_switch:
                    self.multicast(Phase.OPERAND, index, data, remote)
                    self.member.supervisor.token_bytes += len(data)
                else:
                    self.send(remote, Phase.OPERAND, index, data)
                    self.member.supervisor.token_bytes += len(data) * len(remote)
            self.settle(delivered=False)

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        if phase == Phase.COUNT:
            self.owed += index * len(self._pieces) - self._uncounted.pop(rank)
        else:
            self._place(rank, index, data)
            if rank in self._uncounted:
                # The token has overtaken its rank's count, on another plane or in the multicast queue.
                self._uncounted[rank] += 1
                self.owed += 1
        self.settle()

    def _place(self, rank: int, index: int, data: bytes | Bytes) -> None:
        token, piece = divmod(index, len(self._pieces))
        place = self._places.setdefault((rank, token), len(self._places))
        if place == len(self._received):
            self._received.append(np.empty(self.call.nbytes, np.uint8))
            self._unplaced.append(len(self._pieces))
        self._received[place][self._pieces.span(piece)] = np.frombuffer(data, np.uint8)
        self._unplaced[place] -= 1
        if not self._unplaced[place] and self.on_token is not None:
            self.on_token((rank, token), self._received[place])

    def conclude(self) -> None:
        element = self._like.dtype if self._like.dtype.isnative else self._like.dtype.newbyteorder()
        tokens = np.empty((len(self._received), *self._like.shape[1:]), element)
        for row, received in zip(
            as_bytes(tokens).reshape(len(tokens), self.call.nbytes), self._received, strict=True
        ):
            row[:] = received
        self.value = Dispatched(tokens, tuple(self._places), self.destinations, self.rank)


def moe_algo(name: str) -> Algo:
    """Dispatch and combine go through the switch's replication and slots, or by unicast."""
    algo = named(Algo, name)
    if algo not in (Algo.SWITCH, Algo.DIRECT):
        raise InputError(f"dispatch and combine have the algorithms switch and direct, not {algo}")
    return algo


def check_tokens(name: str, rows: Array) -> int:
    """The bytes in each of a rank's rows, if they are within the limits."""
    if not isinstance(rows, np.ndarray) or rows.ndim < 2 or rows.dtype.hasobject:
        raise InputError(f"{name} must be a NumPy array with a row for each token")
    size = rows.itemsize * int(np.prod(rows.shape[1:]))
    if len(rows) > MAX_TOKENS or size > MAX_TOKEN_BYTES:
        raise InputError(f"a rank has at most {MAX_TOKENS:,} tokens of {MAX_TOKEN_BYTES:,} bytes each")
    return size


def prepare(
    member: Member, tokens: Array, destinations: Sequence[Sequence[int]], algo: str
) -> Callable[[], Dispatch]:
    """Check one rank's arguments. The result makes its operation."""
    # Tokens are opaque, so the call counts their bytes.
    call = Call(Collective.DISPATCH, moe_algo(algo), DType.FP8E4M3, check_tokens("tokens", tokens))
    member.check(call, reduces=False)
    if len(destinations) != len(tokens):
        raise InputError(f"there are {len(tokens)} tokens but {len(destinations)} lists of destinations")
    if not all(isinstance(ranks, Iterable) for ranks in destinations):
        raise InputError("each token's destinations must be a list of ranks")
    last = member.sizing.ranks - 1
    lists = tuple(
        tuple(dict.fromkeys(whole_number("a destination", rank, 0, last) for rank in ranks))
        for ranks in destinations
    )
    if (most := max(map(len, lists), default=0)) > MAX_LISTED:
        raise InputError(f"a token goes to at most {MAX_LISTED} ranks, not {most}")
    return partial(Dispatch, member, call, tokens, lists)
