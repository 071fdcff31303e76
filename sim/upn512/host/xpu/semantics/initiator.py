"""The initiator's side of loads, stores, pushes and pulls."""

import numpy as np

from upn512.protocol.transport import Opcode

from ...interface.work import Access
from ...runtime.loop import Handle
from ...runtime.memory import Bytes
from .calls import Calls, landing_key


async def load(calls: Calls, access: Access) -> bytes:
    """The bytes come back in the reply."""
    peer, request, priority, what = access
    return await calls.call(peer, Opcode.LOAD, request.encode(), priority, what)


async def store(calls: Calls, access: Access) -> None:
    """The bytes go in the request."""
    peer, request, priority, what = access
    await calls.call(peer, Opcode.STORE, request.encode(), priority, what)


async def push(calls: Calls, access: Access, wire: Bytes) -> None:
    """The data follows its request at once. A target keeps what overtakes the request aside."""
    peer, request, priority, what = access
    operation = next(calls.operations)
    key = landing_key(calls.number, operation)
    asked = calls.request(peer, Opcode.PUSH, operation, request.encode(), priority, what)
    sent = calls.transport.send(peer, key, wire, priority=priority, what=what)
    ended: Handle[list[None]] | Handle[bytes]
    ended = both = calls.loop.gather([asked, sent], what)
    calls.liveness.work(both, key)
    if request.explicit:
        ended = calls.expect_reply(peer, operation, what)
        calls.liveness.watch_after(both, ended, peer, key)
    try:
        await ended
    finally:
        if ended.error is not None:
            sent.cancel()


async def pull(calls: Calls, access: Access) -> Bytes:
    """The data is the answer; only a refusal is replied."""
    peer, request, priority, what = access
    operation = next(calls.operations)
    wire = np.empty(request.wire_size, np.uint8)
    landed = calls.transport.receive(landing_key(calls.number, operation, pulled=True), wire, what=what)
    refusal = calls.expect_reply(peer, operation, what)
    landed.fail_with(refusal)
    landed.then(lambda _: refusal.finish(b""))
    asked = calls.request(peer, Opcode.PULL, operation, request.encode(), priority, what)
    calls.liveness.watch_after(asked, landed, peer, landing_key(calls.number, operation))
    await landed
    return wire
