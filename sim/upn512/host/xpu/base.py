"""What a Python xPU and the driver of an RTL one have in common: who gets the work and the messages."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from ..interface import messages
from ..interface.messages import GroupInfo, ToXpu
from ..interface.work import AwaitSignal, CollectiveWork, Receive, Work
from ..runtime.loop import Handle
from ..runtime.memory import Memory
from .collectives import Member
from .node import Node
from .paths import Paths
from .semantics import Semantics
from .transport import Transfers

M = TypeVar("M", bound=Member)


class XpuBase(ABC, Generic[M]):
    """An `Endpoint`."""

    def __init__(
        self, node: Node, memory: Memory, paths: Paths, transport: Transfers, semantics: Semantics
    ) -> None:
        self.number = node.number
        self.memory = memory
        self.node = node
        self.counters = node.counters
        self.paths = paths
        self.transport = transport
        self.semantics = semantics
        self.members: dict[int, M] = {}
        """This xPU's ranks, by the spaces of their groups."""
        self.by_group_number: dict[int, M] = {}

    def post(self, work: Work) -> Handle[Any]:
        """Start work. The handle is its completion."""
        if isinstance(work, Receive | AwaitSignal):
            return self.semantics.post(work)
        self.node.running += 1
        handle = (
            self._member(work.group).post(work)
            if isinstance(work, CollectiveWork)
            else self.semantics.post(work)
        )
        handle.then(self._ended)
        return handle

    def _ended(self, _: Handle[Any]) -> None:
        self.node.running -= 1

    def deliver(self, message: ToXpu) -> None:
        """Take a message from the manager."""
        match message:
            case messages.StartLink():
                self.paths.start(message)
            case messages.LinkGrades():
                self.paths.take_grades(message)
            case messages.CheckLink(plane):
                self._check_link(plane)
            case messages.Survey(ticket, space):
                group = self.members[space].status() if space in self.members else None
                self.node.tell(messages.Status(ticket, self.node.progressed, self.backlog, group))
            case messages.Verdict():
                self.node.answer(message)
            case messages.Join(group):
                self.by_group_number[group.number] = member = self._member(group)
                self.transport.landings.joined(group.space)
                member.join()
            case messages.Quiesce():
                self.members[message.space].quiesce(message)
            case messages.Bind():
                self.members[message.space].bind(message)
            case messages.Leave(space):
                member = self.members.pop(space)
                del self.by_group_number[member.group.number]
                member.leave()

    def _member(self, group: GroupInfo) -> M:
        """Work may come before the manager's `Join` does."""
        if group.space not in self.members:
            self.members[group.space] = self._new_member(group)
        return self.members[group.space]

    @property
    @abstractmethod
    def backlog(self) -> bool:
        """Whether frames wait for a link."""

    @abstractmethod
    def _new_member(self, group: GroupInfo) -> M: ...

    @abstractmethod
    def _check_link(self, plane: int) -> None: ...
