"""The initiator's side of pushes and pulls."""

from collections.abc import Iterator

import numpy as np

from upn512.protocol.transport import BASE_BITS, Opcode

from ...interface.work import Access
from ...runtime.loop import Handle
from ...runtime.memory import Bytes
from ..transport import Transfer
from .calls import Calls


async def push(calls: Calls, access: Access, wire: Bytes) -> None:
    """The data follows its request at once. A target keeps aside, or refuses, what overtakes it."""
    peer, request, priority, what = access
    operation = await calls.reserve(peer)
    key = calls.key(calls.number, operation)
    asked = calls.request(peer, Opcode.PUSH, operation, request.encode(), priority, what)
    if peer in calls.hardware and all(piece.compressed is None for piece in request.pieces):
        sent = list(_write(calls, access, operation, wire))
    else:
        sent = [calls.transport.send(peer, key, wire, priority=priority, what=what)]
    ended: Handle[list[None]] | Handle[bytes]
    ended = both = calls.loop.gather([asked, *sent], what)
    calls.liveness.work(both, key)
    if request.explicit:
        ended = calls.expect_reply(peer, operation, what)
        calls.liveness.watch_after(both, ended, peer, key)
    try:
        await ended
    finally:
        calls.release(peer, operation)
        for transfer in sent if ended.error is not None else ():
            transfer.cancel()


def _write(calls: Calls, access: Access, operation: int, wire: Bytes) -> Iterator[Transfer]:
    """Hardware keeps no list of a batch's ranges, so each goes by itself and says where it lands."""
    peer, request, priority, what = access
    start = 0
    for address, size, _ in [piece for piece in request.pieces if piece.size] or request.pieces[:1]:
        key = (operation << BASE_BITS | (address - start) % (1 << BASE_BITS)) % (1 << 63)
        data = wire[start : start + size]
        yield calls.transport.send(peer, key, data, start, opcode=Opcode.WRITE, priority=priority, what=what)
        start += size


async def pull(calls: Calls, access: Access) -> Bytes:
    """The data is the answer; only a refusal is replied."""
    peer, request, priority, what = access
    operation = await calls.reserve(peer)
    wire = np.empty(request.wire_size, np.uint8)
    key = calls.key(calls.number, operation, pulled=True)
    landed = calls.transport.receive(key, wire, what=what, source=peer)
    refusal = calls.expect_reply(peer, operation, what)
    landed.fail_with(refusal)
    landed.then(lambda _: refusal.finish(b""))
    landed.then(lambda _: calls.release(peer, operation))
    asked = calls.request(peer, Opcode.PULL, operation, request.encode(), priority, what)
    calls.liveness.watch_after(asked, landed, peer, calls.key(calls.number, operation))
    await landed
    return wire
