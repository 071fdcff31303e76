"""Dispatch on an RTL xPU: a descriptor for each token sent, and the hardware's counter for those received."""

import numpy as np

from upn512.protocol import RunError
from upn512.protocol.xpu.rings import Event, Flag, Work

from ..moe.tokens import MAX_TOKENS, Origin
from ..xpu.collectives.dispatch import Dispatch
from ..xpu.collectives.operation import Phase
from .offload import Offloaded
from .outbox import port_set
from .rings import TRANSFERS, Completion

MOST_RECEIVED_BYTES = 1 << 30
"""The room for one dispatch's tokens. It is claimed in advance, but costs only what is used."""


class PlacedDispatch(Offloaded, Dispatch):
    """Tokens go only once every rank's count has come, which shows that each has its landing in place."""

    def start(self) -> None:
        nbytes = self.call.nbytes
        self._room = np.empty(min(MOST_RECEIVED_BYTES, self.ranks * MAX_TOKENS * nbytes), np.uint8)
        self._origins: dict[int, Origin] = {}
        ticket = self.rings.ticket(self._placed)
        self._start = self.landing(self._room, ticket, lasting=True)
        self._fields = self.note_fields(Phase.OPERAND) | {"length": nbytes, "size": self._piece_size}
        place = {"target": self._start, "expected": len(self._room), "block": self._piece_bits}
        self.rings.post(TRANSFERS, work=Work.PLACE, cookie=ticket.cookie, **self._fields, **place)
        ticket.release()
        self._expected = self.send_counts()[self.rank]
        self.owed += self.ranks + self._expected
        self._send_if_counted()

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        if phase != Phase.COUNT:
            self.abort(RunError(f"{self.handle.what}: its tokens take over {MOST_RECEIVED_BYTES:,} bytes"))
            return
        self.owed += index - self._uncounted.pop(rank)
        self._send_if_counted()
        self.settle()

    def _send_if_counted(self) -> None:
        if self._uncounted:
            return
        ticket, members = self.rings.ticket(lambda ended: sent(ended)), self.group.members
        source = ticket.map(np.array(self._rows).reshape(-1))

        def sent(completion: Completion) -> None:
            self.fail_on(completion)
            if completion.event == Event.SENT:
                ticket.release()

        for token, ranks in enumerate(self.destinations):
            fields = self._fields | {
                "source": source + token * self.call.nbytes,
                "offset": token << self._piece_bits,
            }
            if self.call.algo.in_switch:
                ways = [
                    (Flag.LISTED, {"peers": port_set(self.node, [members[rank] for rank in ranks])})
                ] * bool(ranks)
            else:
                ways = [(Flag(0), {"peer": self.group.ports[rank]}) for rank in ranks]
            for flags, way in ways:
                ticket.hold()
                self.rings.post(TRANSFERS, **fields, **way, **self.send_fields(ticket, flags | Flag.COUNTED))
                self.node.counters.token_bytes += self.call.nbytes
        ticket.release()
        self.settle(delivered=False)

    def _placed(self, completion: Completion) -> None:
        self.fail_on(completion)
        if not completion.status and not self.handle.done:
            nbytes = self.call.nbytes
            place = (completion.key - self._start) // nbytes if nbytes else len(self._origins)
            rank = self.group.rank_on[completion.peer]
            self._origins[place] = rank, completion.offset
            self.owe_if_uncounted(rank)
            self.settle()

    def conclude(self) -> None:
        count, nbytes = len(self._origins), self.call.nbytes
        rows = self._room[: count * nbytes].reshape(count, nbytes).copy()
        self.value = rows, tuple(self._origins[place] for place in range(count))
