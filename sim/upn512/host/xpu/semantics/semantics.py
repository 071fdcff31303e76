"""Hands each piece of work that is no collective to the part that does it."""

from collections.abc import Callable, Coroutine
from typing import Any

from upn512.protocol.commands import MOST_WORDS

from ...interface import work as posted
from ...runtime.loop import Handle
from ...runtime.memory import Memory
from ..node import Node
from ..transport import Transfers
from . import initiator
from .accesses import Executor, Packer, Perform, access
from .calls import Calls
from .messages import Messages
from .ordering import Ordering
from .target import Target


class Semantics:
    """One xPU as the initiator of its own operations, and as the target of others'.

    With `perform`, hardware packs and executes the commands.
    """

    def __init__(
        self, node: Node, transport: Transfers, memory: Memory, perform: Perform | None = None
    ) -> None:
        self.calls = Calls(node, transport)
        self._ordering = Ordering(self.calls)
        self.target = Target(self.calls, memory)
        self._messages = Messages(self.calls)
        self._most_words = MOST_WORDS
        if perform is None:
            packer = Packer(self.calls)
            Executor(self.calls, memory)
            perform, self._most_words = packer.perform, packer.most_words
        self._perform = perform

    def post(self, work: posted.PointWork) -> Handle[Any]:
        """Start work. The handle is its completion."""
        calls = self.calls
        match work:
            case posted.Load() | posted.Store() | posted.Atomic():
                task = lambda: access(work, self._perform, self._most_words)  # noqa: E731
                return self._issue("memory", work.access, task, write=not isinstance(work, posted.Load))
            case posted.Push(target, wire):
                return self._issue("tensor", target, lambda: initiator.push(calls, target, wire), write=True)
            case posted.Pull(source):
                return self._issue("tensor", source, lambda: initiator.pull(calls, source))
            case posted.Fence():
                return self._ordering.fence()
            case posted.Send(peer, data, tag, priority):
                return self._messages.send(peer, data, tag, priority)
            case posted.Receive(sender, buffer, tag):
                return self._messages.receive(sender, buffer, tag)
            case posted.AwaitSignal(number):
                return self.target.signal(number)

    def _issue(
        self,
        semantic: str,
        access: posted.Access,
        task: Callable[[], Coroutine[Any, Any, Any]],
        *,
        write: bool = False,
    ) -> Handle[Any]:
        def start() -> Handle[Any]:
            return self.calls.loop.spawn(task(), access.what)

        return self._ordering.issue(semantic, access, start, write=write)
