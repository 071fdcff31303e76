"""The initiator's side of loads, stores, pushes and pulls."""

import numpy as np

from upn512.protocol.transport import Opcode

from ..loop import Handle
from ..memory import Bytes
from .calls import Calls, landing_key
from .wire import Request


async def load(calls: Calls, port: int, request: Request, priority: int, what: str) -> bytes:
    """The bytes come back in the reply."""
    return await calls.call(port, Opcode.LOAD, request.encode(), priority, what)


async def store(calls: Calls, port: int, request: Request, priority: int, what: str) -> None:
    """The bytes go in the request."""
    await calls.call(port, Opcode.STORE, request.encode(), priority, what)


async def push(calls: Calls, port: int, request: Request, wire: Bytes, priority: int, what: str) -> None:
    """The data follows its request at once. A target keeps what overtakes the request aside."""
    operation = next(calls.numbers)
    key = landing_key(calls.xpu.port, operation)
    asked = calls.request(port, Opcode.PUSH, operation, request.encode(), priority, what)
    sent = calls.xpu.transport.send(port, key, wire, priority=priority, what=what)
    ended: Handle[list[None]] | Handle[bytes]
    ended = both = calls.loop.gather([asked, sent], what)
    calls.liveness.work(both, key)
    if request.explicit:
        ended = calls.expect_reply(port, operation, what)
        calls.liveness.watch_after(both, ended, port, key)
    try:
        await ended
    finally:
        if ended.error is not None:
            sent.cancel()


async def pull(calls: Calls, port: int, request: Request, priority: int, what: str) -> list[Bytes]:
    """The data is the answer; only a refusal is replied."""
    operation = next(calls.numbers)
    wire = np.empty(request.wire_size, np.uint8)
    landed = calls.xpu.transport.receive(landing_key(calls.xpu.port, operation, pulled=True), wire, what=what)
    refusal = calls.expect_reply(port, operation, what)
    landed.fail_with(refusal)
    landed.then(lambda _: refusal.finish(b""))
    asked = calls.request(port, Opcode.PULL, operation, request.encode(), priority, what)
    calls.liveness.watch_after(asked, landed, port, landing_key(calls.xpu.port, operation))
    await landed
    return request.unpack(wire)
