"""Combine: each token's owner gets the sum of the partial rows that its ranks hold."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from upn512.numerics import numpy_dtype
from upn512.protocol.shim import Computation

from ...collectives.call import Call
from ...collectives.sizes import Pieces
from ...moe.tokens import Destinations, Origin
from ...runtime.memory import Bytes, as_bytes
from .membership import Membership
from .operation import Operation, Phase
from .pull import Pulling

INTERLEAVED_TOKENS = 3
"""An owner pulls from this many tokens in turn, so that its slots wait for different ranks."""


class Combine(Operation):
    """Partial rows may be supplied before or after it starts. A token with no ranks sums to zero."""

    def __init__(self, member: Membership, number: int, call: Call, destinations: Destinations) -> None:
        sums = np.zeros((len(destinations), call.elements), numpy_dtype(call.result_dtype))
        super().__init__(member, number, call, sums)
        self._destinations = destinations
        self._rows = as_bytes(self.value).reshape(len(destinations), call.nbytes * call.growth)
        self._pieces = Pieces(call.elements, call.dtype.itemsize, 1, self._piece_bytes())
        self._piece_bits = (len(self._pieces) - 1).bit_length()
        """A chunk's index is its token's number, and below that its piece's in this many bits."""
        self._local = {token for token, ranks in enumerate(destinations) if ranks == (self.rank,)}
        self._remote = [
            token for token, ranks in enumerate(destinations) if ranks and token not in self._local
        ]
        self.owed += len(self._local)

    def supply(self, origin: Origin, row: Bytes) -> None:
        """Give this rank's partial row for a token that it received."""
        if self.handle.done:
            return
        if origin[0] == self.rank and origin[1] in self._local:
            self._rows[origin[1]] = self.reduce([row])
            self.settle()
        else:
            self._offer(origin, row)

    def supply_all(self, origins: Sequence[Origin], partials: Bytes) -> None:
        """Give all those rows at once."""
        for origin, row in zip(origins, partials, strict=True):
            self.supply(origin, row)

    def _piece_bytes(self) -> int:
        raise NotImplementedError

    def _offer(self, origin: Origin, row: Bytes) -> None:
        raise NotImplementedError

    def _store(self, index: int, data: bytes | Bytes) -> None:
        token, piece = divmod(index, 1 << self._piece_bits)
        self._rows[token, self.widened(self._pieces.span(piece))] = np.frombuffer(data, np.uint8)


class SwitchCombine(Pulling, Combine):
    """The owner pulls each piece of a token from the token's ranks, itself included, and the slot sums."""

    def __init__(self, member: Membership, number: int, call: Call, destinations: Destinations) -> None:
        super().__init__(member, number, call, destinations)
        self._partials: dict[Origin, Bytes] = {}
        self._deferred: defaultdict[Origin, list[tuple[int, Computation]]] = defaultdict(list)
        self.on_pulling: Callable[[int], None] | None = None
        """Told of each token whose first piece is about to be pulled, and last of the number of tokens."""

    def start(self) -> None:
        self.begin_pulls(self._each_request(), len(self._remote) * len(self._pieces), self.node.config.slots)

    def _piece_bytes(self) -> int:
        return self.node.config.slot_bytes // self.call.growth

    def _each_request(self) -> Iterator[Computation]:
        ports, pieces = self.group.ports, len(self._pieces)
        stride = INTERLEAVED_TOKENS / pieces
        order = [(place, piece) for place in range(len(self._remote)) for piece in range(pieces)]
        for place, piece in sorted(order, key=lambda entry: entry[0] + entry[1] * stride):
            token, span = self._remote[place], self._pieces.span(piece)
            if not piece and self.on_pulling is not None:
                self.on_pulling(token)
            request = self.request(token << self._piece_bits | piece, span.stop - span.start)
            yield request._replace(ports=tuple(ports[rank] for rank in self._destinations[token]))
        if self.on_pulling is not None:
            self.on_pulling(len(self._destinations))

    def _offer(self, origin: Origin, row: Bytes) -> None:
        self._partials[origin] = row
        for plane, pull in self._deferred.pop(origin, ()):
            self.asked(plane, pull)

    def operand(self, plane: int, pull: Computation) -> bytes | None:
        token, piece = divmod(pull.chunk, 1 << self._piece_bits)
        origin = self.group.rank_on[pull.source], token
        if origin not in self._partials:
            self._deferred[origin].append((plane, pull))
            return None
        self.node.counters.token_bytes += pull.length
        return self._partials[origin][self._pieces.span(piece)].tobytes()

    def use_result(self, chunk: int, result: bytes) -> None:
        self._store(chunk, result)


class DirectCombine(Combine):
    """Every partial row goes to its owner by unicast as soon as it exists, and the owner sums exactly."""

    def __init__(self, member: Membership, number: int, call: Call, destinations: Destinations) -> None:
        super().__init__(member, number, call, destinations)
        self._operands: defaultdict[int, list[bytes | Bytes]] = defaultdict(list)
        self.owed += len(self._pieces) * sum(len(destinations[token]) for token in self._remote)

    def start(self) -> None:
        self.call_the_roll()

    def _piece_bytes(self) -> int:
        return self.sizing.even_segment(self.call.nbytes)

    def supply(self, origin: Origin, row: Bytes) -> None:
        # A rank that has all its own sums may still receive tokens whose owners wait for it.
        if origin[0] != self.rank and self.handle.error is None:
            self._offer(origin, row)
        else:
            super().supply(origin, row)

    def _offer(self, origin: Origin, row: Bytes) -> None:
        owner, token = origin
        for piece in range(len(self._pieces)):
            index, data = token << self._piece_bits | piece, row[self._pieces.span(piece)]
            if owner == self.rank:
                self._add(index, data)
            else:
                self.send([owner], Phase.OPERAND, index, data)
                self.node.counters.token_bytes += len(data)

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        self._add(index, data)

    def _add(self, index: int, data: bytes | Bytes) -> None:
        self._operands[index].append(data)
        if len(self._operands[index]) == len(self._destinations[index >> self._piece_bits]):
            self._store(index, self.reduce(self._operands.pop(index)))
        self.settle()


def new_combine(member: Membership, number: int, call: Call, destinations: Destinations) -> Combine:
    """The combine of the call's algorithm."""
    return (SwitchCombine if call.algo.in_switch else DirectCombine)(member, number, call, destinations)
