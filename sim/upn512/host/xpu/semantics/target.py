"""The target's side of pushes, pulls and fences."""

from collections import defaultdict, deque

import numpy as np

from upn512.protocol import InputError
from upn512.protocol.transport import BASE_BITS, MAX_TRANSFER_BYTES, Opcode, Segment, Status

from ...interface.hardware import RESPONSES
from ...interface.request import Request
from ...interface.work import Signal
from ...runtime.loop import Handle
from ...runtime.memory import Bytes, Memory
from .calls import Calls


class Target:
    """A request takes effect whole and in one cycle, or not at all."""

    def __init__(self, calls: Calls, memory: Memory) -> None:
        self._memory = memory
        self._calls = calls
        self._transport = calls.transport
        self._unreported: dict[int, Status] = {}
        """For each source, the first refusal of an implicitly confirmed push since its last fence."""
        self._signals: dict[int, deque[Signal]] = defaultdict(deque)
        self._listeners: dict[int, deque[Handle[Signal]]] = defaultdict(deque)
        self._transport.services |= {
            Opcode.WRITE: self._write,
            Opcode.PUSH: self._push,
            Opcode.PULL: self._pull,
            Opcode.FENCE: self._fence,
        }

    def signal(self, number: int) -> Handle[Signal]:
        """The next push that lands, or has landed, with this signal."""
        what = f"xPU {self._calls.number} waits for a push with signal {number}"
        handle = Handle[Signal](self._calls.loop, what)
        self._listeners[number].append(handle)
        self._pass_signals(number)
        return handle

    def signalled(self, number: int, signal: Signal) -> None:
        """A push with this signal has landed."""
        self._signals[number].append(signal)
        self._pass_signals(number)

    def refused(self, source: int, status: Status) -> None:
        """An implicitly confirmed push has failed, which its source's next fence must report."""
        self._unreported.setdefault(source, status)

    def _write(self, source: int, segment: Segment, _priority: int) -> None:
        key = self._calls.key(source, segment.key >> BASE_BITS)
        self._transport.landings.land(key, source, segment.offset, segment.payload)

    def _pull(self, source: int, segment: Segment, priority: int) -> None:
        request, found = self._resolve(segment, write=False)
        if isinstance(found, Status):
            self._calls.reply(source, segment.key, found, priority)
        else:
            key = self._calls.key(source, segment.key, pulled=True)
            sent = self._transport.send(source, key, request.pack(found), priority=priority, vc=RESPONSES)
            self._calls.liveness.work(sent, self._calls.key(source, segment.key))

    def _push(self, source: int, segment: Segment, priority: int) -> None:
        request, found = self._resolve(segment, write=True)
        key, transport = self._calls.key(source, segment.key), self._transport

        def confirm(status: Status) -> None:
            if request.explicit:
                self._calls.reply(source, segment.key, status, priority)
            elif status != Status.OK:
                self.refused(source, status)

        if isinstance(found, Status):
            transport.forget(key, late=True)
            confirm(found)
            return
        staged = np.empty(request.wire_size, np.uint8)
        landed = transport.receive(
            key, staged, what=f"xPU {self._calls.number} takes a push from xPU {source}"
        )
        landed.then(
            lambda _: confirm(Status.GIVEN_UP if landed.error else self._commit(source, request, staged))
        )
        self._calls.liveness.watch(landed, source, key)

    def _fence(self, source: int, segment: Segment, priority: int) -> None:
        self._calls.reply(source, segment.key, self._unreported.pop(source, Status.OK), priority)

    def _resolve(self, segment: Segment, *, write: bool) -> tuple[Request, list[Bytes] | Status]:
        try:
            request = Request.decode(segment.payload)
        except InputError:
            request = Request(())
        return request, self._find(request, write=write)

    def _find(self, request: Request, *, write: bool) -> list[Bytes] | Status:
        if not request.pieces or request.wire_size > MAX_TRANSFER_BYTES:
            return Status.MALFORMED
        views = []
        for piece in request.pieces:
            found = self._memory.find(piece.address, piece.size, write=write)
            if isinstance(found, Status):
                return found
            views.append(found)
        return views

    def _commit(self, source: int, request: Request, wire: Bytes) -> Status:
        # A region may have been deregistered while the data was on its way.
        found = self._find(request, write=True)
        if isinstance(found, Status):
            return found
        for view, part in zip(found, request.unpack(wire), strict=True):
            view[:] = part
        if request.signal is not None:
            self.signalled(request.signal, Signal(source, *request.pieces[0][:2]))
        return Status.OK

    def _pass_signals(self, number: int) -> None:
        signals, listeners = self._signals[number], self._listeners[number]
        while signals and listeners:
            listener = listeners.popleft()
            if not listener.done:
                listener.finish(signals.popleft())
