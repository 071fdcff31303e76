"""Whoever waits long for another xPU asks whether that one is still at work on the operation."""

import struct
from collections import Counter, defaultdict
from functools import partial
from typing import Any, NamedTuple

from upn512.protocol import RunError
from upn512.protocol.transport import Opcode, Segment

from ...interface.hardware import REQUESTS, RESPONSES
from ...runtime.loop import Handle
from ..node import Node
from ..transport import Transfer, Transfers, Unreachable

_KEY = struct.Struct(">Q")


class _Wait(NamedTuple):
    peer: int
    key: int
    since: int


class Liveness:
    """So a wait lasts as long as the other side's work, and ends soon after that side stops or gives up.

    An operation goes by its landing key. Work that succeeds has been acknowledged, so its waiter has
    ended before it can hear that the work is gone.
    """

    def __init__(self, node: Node, transport: Transfers) -> None:
        self._transport = transport
        self._loop = node.loop
        self._pause = node.timing.timeout // 4
        self._asking: Counter[int] = Counter()
        """The queries on their way to each xPU. More would only lengthen the queue that holds them up."""
        self._work: Counter[int] = Counter()
        self._waits: dict[Handle[Any], _Wait] = {}
        self._watching = False
        transport.services |= {Opcode.QUERY: self._queried, Opcode.GONE: self._gone}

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

    def watch(self, handle: Handle[Any], peer: int, key: int) -> None:
        """Fail `handle` if xPU `peer` cannot be reached, or no longer works on the operation."""
        if not handle.done:
            self._waits[handle] = _Wait(peer, key, self._loop.now)
            handle.then(self._waits.pop)
            self._look_later()

    def watch_after(self, sent: Handle[Any], handle: Handle[Any], peer: int, key: int) -> None:
        """Fail `handle` with `sent`; once that has gone through, `watch` it."""
        sent.then(lambda _: handle.fail(sent.error) if sent.error else self.watch(handle, peer, key))

    def _look_later(self) -> None:
        if self._waits and not self._watching:
            self._watching = True
            self._loop.call_later(self._pause, self._look)

    def _look(self) -> None:
        now, overdue = self._loop.now, defaultdict(list)
        for handle, wait in self._waits.items():
            if now - wait.since >= self._pause and not self._asking[wait.peer]:
                overdue[wait.peer].append(handle)
        for peer, handles in overdue.items():
            most = self._transport.segment_bytes // _KEY.size
            for batch in (handles[start : start + most] for start in range(0, len(handles), most)):
                keys = [self._waits[handle].key for handle in batch]
                self._asking[peer] += 1
                self._send(peer, Opcode.QUERY, REQUESTS, keys, 0, now).then(partial(self._asked, peer))
        self._watching = False
        self._look_later()

    def _send(
        self, peer: int, opcode: Opcode, vc: int, keys: list[int], priority: int, asked: int
    ) -> Transfer:
        payload = b"".join(map(_KEY.pack, keys))
        return self._transport.send(
            peer, asked, payload, opcode=opcode, vc=vc, priority=priority, urgent=True
        )

    def _asked(self, peer: int, query: Handle[None]) -> None:
        self._asking[peer] -= 1
        if isinstance(query.error, Unreachable):
            for handle in [handle for handle, wait in self._waits.items() if wait.peer == peer]:
                handle.fail(Unreachable(handle.what, query.error.cause))

    def _queried(self, source: int, segment: Segment, priority: int) -> None:
        if gone := [key for key in _keys(segment) if key not in self._work]:
            self._send(source, Opcode.GONE, RESPONSES, gone, priority, segment.key)

    def _gone(self, source: int, segment: Segment, _priority: int) -> None:
        """It says nothing of a wait that began after the query: a message has two, under one key."""
        gone = set(_keys(segment))
        for handle, wait in self._waits.items():
            if wait.peer == source and wait.key in gone and wait.since < segment.key:
                handle.fail(RunError(f"{handle.what}: xPU {source} has given it up after a fault"))


def _keys(segment: Segment) -> list[int]:
    whole = len(segment.payload) - len(segment.payload) % _KEY.size
    return [key for (key,) in _KEY.iter_unpack(segment.payload[:whole])]
