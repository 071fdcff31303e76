"""Whoever waits long for another xPU asks whether that one is still at work on the operation."""

import struct
from collections import Counter, defaultdict
from functools import partial
from typing import Any, NamedTuple

from upn512.protocol import RunError
from upn512.protocol.transport import Opcode, Segment

from ..fabric import REQUESTS, RESPONSES
from ..loop import Handle
from ..transport import Transfer, Unreachable
from ..xpu import Xpu

_KEY = struct.Struct(">Q")


class _Wait(NamedTuple):
    port: int
    key: int
    since: int


class Liveness:
    """So a wait lasts as long as the other side's work, and ends soon after that side stops or gives up.

    An operation goes by its landing key. Work that succeeds has been acknowledged, so its waiter has
    ended before it can hear that the work is gone.
    """

    def __init__(self, xpu: Xpu) -> None:
        self._xpu = xpu
        self._loop = xpu.network.loop
        self._work: Counter[int] = Counter()
        self._waits: dict[Handle[Any], _Wait] = {}
        self._watching = False
        xpu.transport.services |= {Opcode.QUERY: self._queried, Opcode.GONE: self._gone}

    def begin_work(self, key: int) -> None:
        """Tell those who ask that an operation is alive here, until `end_work`."""
        self._work[key] += 1

    def end_work(self, key: int) -> None:
        """Undo one `begin_work`."""
        self._work[key] -= 1
        if not self._work[key]:
            del self._work[key]

    def work(self, handle: Handle[Any], key: int) -> None:
        """An operation is alive here until `handle` ends."""
        self.begin_work(key)
        handle.then(lambda _: self.end_work(key))

    def watch(self, handle: Handle[Any], port: int, key: int) -> None:
        """Fail `handle` if xPU `port` cannot be reached, or no longer works on the operation."""
        if not handle.done:
            self._waits[handle] = _Wait(port, key, self._loop.now)
            handle.then(self._waits.pop)
            self._look_later()

    def watch_after(self, sent: Handle[Any], handle: Handle[Any], port: int, key: int) -> None:
        """Fail `handle` with `sent`; once that has gone through, `watch` it."""
        sent.then(lambda _: handle.fail(sent.error) if sent.error else self.watch(handle, port, key))

    def _look_later(self) -> None:
        if self._waits and not self._watching:
            self._watching = True
            self._loop.call_later(self._xpu.network.timing.timeout // 4, self._look)

    def _look(self) -> None:
        now, overdue = self._loop.now, defaultdict(list)
        for handle, wait in self._waits.items():
            if now - wait.since >= self._xpu.network.timing.timeout // 4:
                overdue[wait.port].append(handle)
        for port, handles in overdue.items():
            most = self._xpu.transport.segment_bytes // _KEY.size
            for batch in (handles[start : start + most] for start in range(0, len(handles), most)):
                keys = [self._waits[handle].key for handle in batch]
                self._send(port, Opcode.QUERY, REQUESTS, keys, 0).then(partial(self._asked, batch))
        self._watching = False
        self._look_later()

    def _send(self, port: int, opcode: Opcode, vc: int, keys: list[int], priority: int) -> Transfer:
        payload = b"".join(map(_KEY.pack, keys))
        return self._xpu.transport.send(
            port, 0, payload, opcode=opcode, vc=vc, priority=priority, urgent=True
        )

    @staticmethod
    def _asked(handles: list[Handle[Any]], query: Handle[None]) -> None:
        if isinstance(query.error, Unreachable):
            for handle in handles:
                handle.fail(Unreachable(handle.what, query.error.cause))

    def _queried(self, source: int, segment: Segment, priority: int) -> None:
        if gone := [key for key in _keys(segment) if key not in self._work]:
            self._send(source, Opcode.GONE, RESPONSES, gone, priority)

    def _gone(self, source: int, segment: Segment, _priority: int) -> None:
        gone = set(_keys(segment))
        for handle, wait in self._waits.items():
            if wait.port == source and wait.key in gone:
                handle.fail(RunError(f"{handle.what}: xPU {source} has given it up after a fault"))


def _keys(segment: Segment) -> list[int]:
    whole = len(segment.payload) - len(segment.payload) % _KEY.size
    return [key for (key,) in _KEY.iter_unpack(segment.payload[:whole])]
