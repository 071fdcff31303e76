"""Hands each piece of work that is no collective to the part that does it."""

from collections.abc import Callable, Coroutine
from typing import Any

from ...interface import work as posted
from ...runtime.loop import Handle
from ...runtime.memory import Memory
from ..node import Node
from ..transport import Transport
from . import initiator
from .calls import Calls
from .messages import Messages
from .ordering import Ordering
from .target import Target


class Semantics:
    """One xPU as the initiator of its own operations, and as the target of others'."""

    def __init__(self, node: Node, transport: Transport, memory: Memory) -> None:
        self._calls = Calls(node, transport)
        self._ordering = Ordering(self._calls)
        self._target = Target(self._calls, memory)
        self._messages = Messages(self._calls)

    def post(self, work: posted.PointWork) -> Handle[Any]:
        """Start work. The handle is its completion."""
        calls = self._calls
        match work:
            case posted.Load(access):
                return self._issue("memory", access, lambda: initiator.load(calls, access))
            case posted.Store(access):
                return self._issue("memory", access, lambda: initiator.store(calls, access), write=True)
            case posted.Push(access, wire):
                return self._issue("tensor", access, lambda: initiator.push(calls, access, wire), write=True)
            case posted.Pull(access):
                return self._issue("tensor", access, lambda: initiator.pull(calls, access))
            case posted.Fence():
                return self._ordering.fence()
            case posted.Send(peer, data, tag, priority):
                return self._messages.send(peer, data, tag, priority)
            case posted.Receive(source, buffer, tag):
                return self._messages.receive(source, buffer, tag)
            case posted.AwaitSignal(number):
                return self._target.signal(number)

    def _issue(
        self,
        semantic: str,
        access: posted.Access,
        task: Callable[[], Coroutine[Any, Any, Any]],
        *,
        write: bool = False,
    ) -> Handle[Any]:
        def start() -> Handle[Any]:
            return self._calls.loop.spawn(task(), access.what)

        return self._ordering.issue(semantic, access, start, write=write)
