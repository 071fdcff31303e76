"""One accelerator: who gets the work, the frames and the messages that reach it."""

from collections.abc import Callable
from typing import Any

from upn512.protocol import InputError
from upn512.protocol.ethernet import ETHERNET_FIELDS
from upn512.protocol.shim import SHIM_ETHERTYPE, SHIM_FIELDS, Kind
from upn512.protocol.transport import Opcode, Segment

from ..interface import messages
from ..interface.hardware import Arrival, Links
from ..interface.messages import GroupInfo, ToManager, ToXpu
from ..interface.setup import Setup
from ..interface.work import AwaitSignal, CollectiveWork, Receive, Work
from ..runtime.loop import Handle, Loop
from ..runtime.memory import Memory
from .collectives import Member
from .loopback import Loopback
from .node import Node
from .paths import Paths
from .scheduler import Scheduler
from .semantics import Semantics
from .transport import Transport


class Xpu:
    """An `Endpoint`. Its engine also calls `take` with each frame, and `drained` when a queue runs empty."""

    def __init__(
        self, number: int, setup: Setup, loop: Loop, links: Links, tell: Callable[[ToManager], object]
    ) -> None:
        self.number = number
        self.memory = Memory(number)
        self.node = node = Node(number, setup, loop, links, tell)
        self.counters = node.counters
        self.paths = Paths(node)
        self.scheduler = Scheduler(node, self.paths)
        self.transport = Transport(node, self.paths, self.scheduler)
        self.semantics = Semantics(node, self.transport, self.memory)
        self.members: dict[int, Member] = {}
        """This xPU's ranks, by the spaces of their groups."""
        self._by_group_number: dict[int, Member] = {}
        self._loopbacks: dict[int, Loopback] = {}
        self.drained = self.scheduler.refill
        self.paths.on_change.append(self._links_changed)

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
                self._loopbacks[plane] = Loopback(self.node, self.paths, self.scheduler, plane)
            case messages.Survey(ticket, space):
                group = self.members[space].status() if space in self.members else None
                self.node.tell(messages.Status(ticket, self.node.progressed, self.scheduler.backlog, group))
            case messages.Verdict():
                self.node.answer(message)
            case messages.Join(group):
                self._by_group_number[group.number] = self._member(group)
                self.transport.landings.joined(group.space)
            case messages.Quiesce():
                self.members[message.space].quiesce(message)
            case messages.Bind():
                self.members[message.space].bind(message)
            case messages.Leave(space):
                member = self.members.pop(space)
                del self._by_group_number[member.group.number]
                member.leave()

    def take(self, arrival: Arrival) -> None:
        """Hand on a frame from one of the links."""
        frame = arrival.frame
        try:
            segment = Segment.decode(frame)
        except InputError:
            segment = None
        if segment is not None and segment.opcode == Opcode.LOOPBACK and arrival.plane in self._loopbacks:
            self._loopbacks[arrival.plane].returned(segment)
        elif segment is not None:
            self.transport.take(arrival, segment)
        elif _is_from_an_engine(frame) and SHIM_FIELDS["group"].read(frame) in self._by_group_number:
            self._by_group_number[SHIM_FIELDS["group"].read(frame)].take(arrival)
        else:
            self.counters.strays += 1

    def _member(self, group: GroupInfo) -> Member:
        """Work may come before the manager's `Join` does."""
        if group.space not in self.members:
            self.members[group.space] = Member(self.node, self.paths, self.scheduler, self.transport, group)
        return self.members[group.space]

    def _links_changed(self, plane: int, _lost: set[int], returned: set[int]) -> None:
        for member in self.members.values():
            member.links_returned(plane, returned)


def _is_from_an_engine(frame: bytes) -> bool:
    """A switch that was reset forwards contributions as plain frames."""
    is_shim = ETHERNET_FIELDS["ethertype"].read(frame) == SHIM_ETHERTYPE
    return is_shim and SHIM_FIELDS["kind"].read(frame) >= Kind.RESULT
