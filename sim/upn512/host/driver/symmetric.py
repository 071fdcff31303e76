"""The collectives that the hardware runs from one descriptor."""

from collections.abc import Iterator

from upn512.protocol.shim import TO_GROUP, Kind
from upn512.protocol.xpu.rings import Event, Flag, Work

from ..collectives.call import Collective
from ..collectives.sizes import Pieces
from ..xpu.collectives.operation import Phase, Symmetric
from .deals import Deal, Fields, call_fields
from .offload import Offloaded
from .outbox import port_set
from .rings import TRANSFERS, Completion


class Reduction(Offloaded, Symmetric):
    """The hardware may read an operand again after the call has ended (H2), so it gets a copy of them."""

    def start(self) -> None:
        call = self.call
        self._scatters = call.kind is Collective.REDUCE_SCATTER
        self._size = self.sizing.chunk(call.nbytes * call.growth) // call.growth
        self._chunks = self.cut(call.elements, self.ranks if self._scatters else 1, self._size)
        ticket, landing = self.rings.ticket(self.slots.take), self.rings.ticket(lambda _: None)
        root = TO_GROUP if call.kind is Collective.ALL_REDUCE else self.group.ports[call.root]
        self._fields = call_fields(self.signature(Kind.PUSH)._replace(destination=root))
        self._fields |= {"work": Work.REDUCE, "size": self._size, "source": ticket.map(self.source.copy())}
        self._fields["target"] = landing.map(self.target)
        self.handle.then(lambda _: self.slots.when_quiet(landing.release))
        self.owed += 1
        self.slots.add(Deal(self.number, len(self._chunks), ticket, self._describe, lambda _: self.settle()))

    def _describe(self, first: int, count: int) -> Iterator[Fields]:
        chunks, fields = self._chunks, self._fields
        if isinstance(chunks, Pieces):
            piece, block = divmod(first, chunks.blocks)
            yield fields | {
                "chunk": first,
                "count": count,
                "length": self.call.nbytes // chunks.blocks,
                "offset": piece * self._size,
                "block": block,
                "blocks": chunks.blocks,
                "peer": self.group.ports[0] if self._scatters else fields["peer"],
            }
            return
        # Uneven blocks follow no stride.
        for chunk in range(first, first + count):
            span = chunks.span(chunk)
            yield fields | {
                "chunk": chunk,
                "count": 1,
                "source": fields["source"] + span.start,
                "target": fields["target"] + self.widened(chunks.within_block(chunk)).start,
                "length": span.stop - span.start,
                "peer": self.group.ports[chunks.block_of(chunk)],
            }


class Gather(Offloaded, Symmetric):
    """All-gather, broadcast and barrier: agree in a slot, multicast the own block, and land the others'."""

    def start(self) -> None:
        call, rooted = self.call, self.call.kind is Collective.BROADCAST
        gives = not rooted or self.rank == call.root
        expected = call.nbytes * ((not gives) if rooted else self.ranks - 1)
        if gives:
            self.target[0 if rooted else self.rank * call.nbytes :][: call.nbytes] = self.source
        self._ticket = ticket = self.rings.ticket(self._take_completion)
        others = [self.group.members[peer] for peer in self.peers] if gives and call.nbytes else []
        self._fields = call_fields(self.agreement()) | self.note_fields(Phase.RESULT)
        self._fields |= {
            "work": Work.GATHER,
            "chunk": call.arithmetic,
            "count": 1,
            "source": ticket.map(self.source.copy()) if others else 0,
            "length": call.nbytes,
            "size": self.sizing.direct_segment(call.nbytes, 1 if rooted else self.ranks - 1),
            "peers": port_set(self.node, others),
            "expected": expected,
            "blocks": 1 if rooted else self.ranks,
        }
        if expected:
            self._fields["target"] = self.landing(self.target, ticket)
        self.owed += 1 + bool(expected)
        self._deal = Deal(self.number, 1, ticket, self._describe, self._agreed)
        self.slots.add(self._deal)

    def _describe(self, _first: int, _count: int) -> Iterator[Fields]:
        """After a new binding only the agreement goes again."""
        again = {"flags": Flag.NO_LANDING * self._deal.fetched}
        yield self._fields | again | ({"peers": 0} if self._deal.finished else {})

    def _agreed(self, reported: bool) -> None:
        if self._fields["peers"]:
            self._ticket.hold()
            if not reported:
                self.rings.post(TRANSFERS, **(self._fields | self.send_fields(self._ticket, Flag.TO_GROUP)))
        self.settle()

    def _take_completion(self, completion: Completion) -> None:
        if completion.event == Event.SENT:
            self._ticket.release()
        elif completion.event == Event.LANDED and not completion.status:
            self.settle()
        elif completion.event == Event.REDUCED:
            self.slots.take(completion)
        else:
            self.fail_on(completion)
