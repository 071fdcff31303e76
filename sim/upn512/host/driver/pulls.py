"""Reductions by pull on an RTL xPU: the hardware requests its chunks, and answers from a directory."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from upn512.protocol.shim import Computation
from upn512.protocol.xpu.config import bits_for
from upn512.protocol.xpu.rings import Flag, Work

from ..collectives.call import Call
from ..moe.tokens import Destinations, Origin
from ..runtime.memory import Bytes, as_bytes
from ..xpu.collectives.combine import Combine
from ..xpu.collectives.pull import Pulling, PullReduction
from .deals import Deal, Fields, call_fields
from .offload import Context, Offloaded
from .outbox import port_set


class Pulled(Pulling, Offloaded):
    """The directory is in place before this rank agrees, so no PULL comes too early for it."""

    def prepare(self) -> None:
        """Count what is owed: the own pulls, and the other owners' confirmations."""
        self._advances, self._unpulled = [], 1
        self.owed += 1 + (self.ranks - 1) * len(self._confirmation())

    def new_directory(self, rows: int) -> NDArray[np.uint64]:
        """For each row and port, the address of the operand that that owner may pull, or 0."""
        return np.zeros((rows, 1 << bits_for(self.rings.config.peers)), np.uint64)

    def offer(self, operands: Bytes, offsets: NDArray[np.uint64], size: int, shift: int) -> None:
        """Answer from a directory that holds one more than each operand's offset."""
        ticket = self.rings.ticket(self.fail_on)
        directory = np.where(offsets, offsets + np.uint64(ticket.map(operands) - 1), np.uint64(0))
        fields = {
            "work": Work.ANSWER,
            "cookie": ticket.cookie,
            "group": self.group.number,
            "key": self.number,
        }
        source = ticket.map(as_bytes(directory))
        self.slots.preface = fields | {
            "source": source,
            "count": len(directory),
            "size": size,
            "block": shift,
        }

        def ended(_: object) -> None:
            self.rings.post(self.rings.of_group(self.group.number), **fields)
            self.slots.preface = None
            ticket.release()

        self.handle.then(ended)

    def pull(self, rows: Sequence[Fields], results: Bytes, size: int) -> None:
        """Once all have agreed, pull the rows. Each has a `chunk`, `count`, `length` and `target`."""
        ends = list(accumulate(row["count"] for row in rows))

        def describe(first: int, count: int) -> Iterator[Fields]:
            while count:
                place = bisect_right(ends, first)
                row, pieces = rows[place], min(count, ends[place] - first)
                skipped = row["count"] - (ends[place] - first)
                run = {"chunk": row["chunk"] + skipped, "count": pieces, "offset": skipped * size}
                yield fields | row | run | {"target": fields["target"] + row["target"]}
                first, count = first + pieces, count - pieces

        def agreed() -> None:
            if rows:
                # A rank drops a PULL that overtakes the agreement's result, and the repeat comes late (U13).
                self.node.loop.call_later(self.node.timing.round_trip // 2, begin)
            else:
                self._pulled_all()

        def begin() -> None:
            if self.handle.done:
                return
            ticket = self.rings.ticket(self.slots.take)
            fields["target"] = ticket.map(results)
            self.slots.add(
                Deal(self.number, ends[-1], ticket, describe, lambda _: self._pulled_all(), pulls=True)
            )

        fields = call_fields(self.request(0, 0)) | {"work": Work.PULL, "size": size}
        self.agree(agreed)

    def _pulled_all(self) -> None:
        self._unpulled = 0
        self._confirm_if_done()
        self.settle()


class PulledReduction(Pulled, PullReduction):
    """`algo="pull"`. Software passes the owner's results on, once it has them all."""

    def begin_pulls(self, requests: Iterator[Computation], count: int, most_slots: int) -> None:
        self.prepare()
        chunks, size = self._chunks, self.node.config.slot_bytes
        offsets = self.new_directory(len(chunks))
        for chunk in range(len(chunks)):
            offsets[chunk, self.group.ports[chunks.block_of(chunk)]] = chunks.span(chunk).start + 1
        self.offer(self.source.copy(), offsets, size, 0)
        self._own = list(requests)
        self._results = np.empty((count, size), np.uint8)
        rows = [
            {
                "chunk": each.chunk,
                "count": 1,
                "length": each.length,
                "target": place * size,
                "flags": Flag.TO_GROUP,
            }
            for place, each in enumerate(self._own)
        ]
        self.pull(rows, self._results.reshape(-1), size)

    def _pulled_all(self) -> None:
        for request, result in zip(self._own, self._results, strict=True):
            self.use_result(request.chunk, result[: request.length * self.call.growth].tobytes())
        super()._pulled_all()


class PulledCombine(Pulled, Combine):
    """One descriptor for each token. The directory has a row for each token number."""

    def __init__(self, member: Context, number: int, call: Call, destinations: Destinations) -> None:
        super().__init__(member, number, call, destinations)
        self.owed = 0  # Even a token that stayed on this rank is summed by the switch.

    def start(self) -> None:
        self.prepare()

    def _piece_bytes(self) -> int:
        return self.node.config.slot_bytes // self.call.growth

    def supply_all(self, origins: Sequence[Origin], partials: Bytes) -> None:
        if self.handle.done:
            return
        call, size, members = self.call, self._piece_bytes(), self.group.members
        owners, tokens = np.array(origins, np.int64).reshape(-1, 2).T
        offsets = self.new_directory(tokens.max(initial=-1) + 1)
        offsets[tokens, np.array(self.group.ports)[owners]] = np.arange(len(origins)) * call.nbytes + 1
        self.offer(np.array(partials).reshape(-1), offsets, size, self._piece_bits)
        self.node.counters.token_bytes += len(origins) * call.nbytes
        rows = [
            {
                "chunk": token << self._piece_bits,
                "count": len(self._pieces),
                "length": call.nbytes,
                "target": token * call.nbytes * call.growth,
                "peers": port_set(self.node, [members[rank] for rank in ranks]),
            }
            for token, ranks in enumerate(self._destinations)
            if ranks
        ]
        self.pull(rows, self._rows.reshape(-1), size)
