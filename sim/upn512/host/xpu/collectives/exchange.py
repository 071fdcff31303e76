"""All-to-all and all-gather by unicast, with blocks of any lengths."""

import struct
from hashlib import blake2b
from itertools import chain, zip_longest

import numpy as np

from ...collectives.uneven import block_spans
from ...runtime.memory import Bytes
from .operation import Phase, Symmetric

_BALANCE = struct.Struct(">Q")
_BALANCES = 1 << 8 * _BALANCE.size


class UnevenExchange(Symmetric):
    """A segment's index is its offset in its block. Every block has a first segment, if only an empty one.

    A rank knows only its own counts. So its first segments start with its *balance*: a hash of each block
    that it sends, less that of each block that it expects. The balances sum to zero if all counts match.
    Every rank adds them up, so all see a mismatch between any two, without a further hop.
    """

    def start(self) -> None:
        call, rank = self.call, self.rank
        assert call.counts is not None
        self._places = [
            self.target[span] for span in block_spans(call.out_counts or call.counts, call.itemsize)
        ]
        if call.out_counts is None:
            blocks = [self.source] * self.ranks
        else:
            blocks = [self.source[span] for span in block_spans(call.counts, call.itemsize)]
        self._places[rank][:] = blocks[rank]
        self._lacking = len(self.target) - len(blocks[rank])
        self._unheard = self.ranks - 1
        self._balance = sum(
            _hash(rank, peer, len(blocks[peer])) - _hash(peer, rank, len(self._places[peer]))
            for peer in self.peers
        )
        self.owed += self.ranks > 1

        own, largest = _BALANCE.pack(self._balance % _BALANCES), self.sizing.largest_segment - _BALANCE.size
        first, later = [], []
        for peer in self.peers:
            block = blocks[peer]
            size = min(self.sizing.direct_segment(len(block), self.ranks - 1), largest)
            segments = [
                (peer, start, block[start : start + size]) for start in range(0, len(block) or 1, size)
            ]
            eager = max(1, self.sizing.eager_segments(size)) if call.algo.in_switch else len(segments)
            first.append(segments[:eager])
            later.append(segments[eager:])

        def send(each: list[list[tuple[int, int, Bytes]]]) -> None:
            for peer, start, data in filter(None, chain.from_iterable(zip_longest(*each))):
                followed = start + len(data) < len(blocks[peer])
                self.send([peer], Phase.RESULT, start, own * (not start) + bytes(data), followed=followed)

        if call.algo.in_switch:
            self.agree(lambda: send(later))
        send(first)

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        if not index:
            self._balance += _BALANCE.unpack_from(data)[0]
            self._unheard -= 1
            data = data[_BALANCE.size :]
        place = self._places[rank][index : index + len(data)]
        place[:] = np.frombuffer(data, np.uint8)[: len(place)]
        self._lacking -= len(data)
        self.member.progress()
        if self._unheard:
            return
        if self._balance % _BALANCES:
            self.member.report_mismatch(self.number)
        elif not self._lacking:
            self.settle()


def _hash(sender: int, receiver: int, size: int) -> int:
    return int.from_bytes(
        blake2b(struct.pack(">HHI", sender, receiver, size), digest_size=_BALANCE.size).digest()
    )
