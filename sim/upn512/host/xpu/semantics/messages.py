"""Send and receive. Data moves only after the receiver has matched an offer with a buffer."""

from collections import defaultdict, deque
from itertools import count
from typing import NamedTuple

import numpy as np

from upn512.protocol import RunError
from upn512.protocol.transport import Opcode, Segment, Status

from ...interface.request import OFFER
from ...interface.work import Message
from ...runtime.loop import Handle
from ...runtime.memory import Bytes
from ..transport import Unreachable
from .calls import Calls


class _Outgoing(NamedTuple):
    offer: bytes
    key: int
    priority: int
    cleared: Handle[bytes]


class _Offered(NamedTuple):
    order: int
    source: int
    operation: int
    size: int
    priority: int


class _Posted(NamedTuple):
    order: int
    buffer: Bytes | None
    handle: Handle[Message]


class Messages:
    """One OFFER is in flight to each receiver, with all that waited for it, so offers keep their order."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._transport = calls.transport
        self._order = count()
        self._unoffered: dict[int, deque[_Outgoing]] = {}
        self._offered: dict[int, dict[int, deque[_Offered]]] = defaultdict(dict)
        """By tag and source, the offers that no receive has matched."""
        self._posted: dict[tuple[int, int | None], deque[_Posted]] = {}
        self._transport.services[Opcode.OFFER] = self._take_offers

    def send(self, peer: int, data: Bytes, tag: int, priority: int) -> Handle[None]:
        """Ends when all of `data` is in the receiver's buffer."""
        calls, operation = self._calls, next(self._calls.operations)
        what = f"xPU {self._calls.number} sends {len(data)} bytes with tag {tag} to xPU {peer}"
        cleared = calls.expect_reply(peer, operation, what)
        waiting = peer in self._unoffered
        key = self._calls.key(self._calls.number, operation)
        outgoing = _Outgoing(OFFER.pack(operation, tag, len(data)), key, priority, cleared)
        self._unoffered.setdefault(peer, deque()).append(outgoing)
        if not waiting:
            self._offer(peer)

        async def send() -> None:
            landing = int.from_bytes(await cleared, "big")
            # Acknowledgements do not show that the receiver still wanted the data; its second reply does.
            landed = calls.expect_reply(peer, operation, what)
            transfer = self._transport.send(peer, landing, data, priority=priority, what=what)
            calls.liveness.watch_after(transfer, landed, peer, key)
            await landed

        sent = calls.loop.spawn(send(), lambda: what if cleared.done else f"{what}, which has not taken them")
        calls.liveness.work(sent, key)
        return sent

    def receive(self, source: int | None, buffer: Bytes | None, tag: int) -> Handle[Message]:
        """Post a buffer, or with None take a message of any size."""
        sender = "any xPU" if source is None else f"xPU {source}"
        what = f"xPU {self._calls.number} waits for a message with tag {tag} from {sender}"
        posted = _Posted(next(self._order), buffer, Handle(self._calls.loop, what))
        offers = self._offered[tag]
        matching = [queue[0] for peer, queue in offers.items() if source in (None, peer)]
        if matching:
            offered = min(matching)
            offers[offered.source].popleft()
            if not offers[offered.source]:
                del offers[offered.source]
            self._accept(offered, posted, tag)
        else:
            self._posted.setdefault((tag, source), deque()).append(posted)
        return posted.handle

    def _offer(self, peer: int) -> None:
        queue = self._unoffered[peer]
        if not queue:
            del self._unoffered[peer]
            return
        batch = [queue.popleft() for _ in range(min(len(queue), self._transport.segment_bytes // OFFER.size))]
        payload = b"".join(outgoing.offer for outgoing in batch)

        def offered(sent: Handle[None]) -> None:
            if isinstance(sent.error, Unreachable):
                for outgoing in (*batch, *queue):
                    outgoing.cleared.fail(Unreachable(outgoing.cleared.what, sent.error.cause))
                queue.clear()
            for outgoing in batch:
                self._calls.liveness.watch(outgoing.cleared, peer, outgoing.key)
            self._offer(peer)

        self._calls.request(peer, Opcode.OFFER, 0, payload, batch[0].priority, batch[0].cleared.what).then(
            offered
        )

    def _take_offers(self, source: int, segment: Segment, priority: int) -> None:
        whole = len(segment.payload) - len(segment.payload) % OFFER.size
        for operation, tag, size in OFFER.iter_unpack(segment.payload[:whole]):
            offered = _Offered(next(self._order), source, operation, size, priority)
            self._calls.liveness.begin_work(self._calls.key(source, operation))
            keys = [key for key in ((tag, source), (tag, None)) if key in self._posted]
            if keys:
                key = min(keys, key=lambda each: self._posted[each][0].order)
                posted = self._posted[key].popleft()
                if not self._posted[key]:
                    del self._posted[key]
                self._accept(offered, posted, tag)
            else:
                self._offered[tag].setdefault(source, deque()).append(offered)

    def _accept(self, offered: _Offered, posted: _Posted, tag: int) -> None:
        _, source, operation, size, priority = offered
        handle, key = posted.handle, self._calls.key(source, operation)
        buffer = np.empty(size, np.uint8) if posted.buffer is None else posted.buffer
        if size > len(buffer):
            self._calls.liveness.end_work(key)
            self._calls.reply(source, operation, Status.TOO_SMALL, priority)
            handle.fail(RunError(f"{handle.what}: {size} bytes do not fit in a buffer of {len(buffer)}"))
            return
        self._calls.reserve(source).then(
            lambda own: self._land(offered, handle, buffer[:size], tag, own.wait())
        )

    def _land(self, offered: _Offered, handle: Handle[Message], buffer: Bytes, tag: int, own: int) -> None:
        """The reply names the key to send to, since hardware finds a landing by a number of its own."""
        _, source, operation, _, priority = offered
        key, landing = (
            self._calls.key(source, operation),
            self._calls.key(self._calls.number, own, pulled=True),
        )
        landed = self._transport.receive(landing, buffer, what=handle.what, source=source)
        self._calls.liveness.end_work(key)
        self._calls.reply(source, operation, Status.OK, priority, landing.to_bytes(8, "big"))

        def ended(_: Handle[None]) -> None:
            self._calls.release(source, own)
            self._calls.reply(source, operation, Status.GIVEN_UP if landed.error else Status.OK, priority)
            if landed.error is None:
                handle.finish(Message(source, tag, buffer))
            else:
                handle.fail(landed.error)

        landed.then(ended)
        self._calls.liveness.watch(landed, source, key)
