"""One accelerator in Python: who gets the frames that reach it."""

from collections.abc import Callable

from upn512.protocol import InputError
from upn512.protocol.ethernet import ETHERNET_FIELDS
from upn512.protocol.shim import SHIM_ETHERTYPE, SHIM_FIELDS, Kind
from upn512.protocol.transport import Opcode, Segment

from ..interface.hardware import REQUESTS, Arrival, Links
from ..interface.messages import GroupInfo, ToManager
from ..interface.setup import Setup
from ..runtime.loop import Loop
from ..runtime.memory import Memory
from .base import XpuBase
from .collectives import PythonMember
from .loopback import Loopback
from .node import Node
from .paths import Paths
from .scheduler import Scheduler
from .semantics import Semantics
from .transport import Transport


class Xpu(XpuBase[PythonMember]):
    """Its engine also calls `take` with each frame, and `drained` when a queue runs empty."""

    def __init__(
        self, number: int, setup: Setup, loop: Loop, links: Links, tell: Callable[[ToManager], object]
    ) -> None:
        node, memory = Node(number, setup, loop, links, tell), Memory(number)
        paths = Paths(node)
        self.scheduler = Scheduler(node, paths, links)
        self._transport = transport = Transport(node, paths, self.scheduler)
        super().__init__(node, memory, paths, transport, Semantics(node, transport, memory))
        self._loopbacks: dict[int, Loopback] = {}
        self.drained = self.scheduler.refill
        self.paths.on_change.append(self._links_changed)

    @property
    def backlog(self) -> bool:
        return self.scheduler.backlog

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
            self._transport.take(arrival, segment)
        elif _is_from_an_engine(frame) and SHIM_FIELDS["group"].read(frame) in self.by_group_number:
            self.by_group_number[SHIM_FIELDS["group"].read(frame)].take(arrival)
        else:
            self.counters.strays += 1

    def _new_member(self, group: GroupInfo) -> PythonMember:
        return PythonMember(self.node, self.paths, self.scheduler, self.transport, group)

    def _check_link(self, plane: int) -> None:
        self._loopbacks[plane] = Loopback(self.node, self.paths, plane)
        self.scheduler.wake(self._loopbacks[plane], REQUESTS, plane)

    def _links_changed(self, plane: int, _lost: set[int], returned: set[int]) -> None:
        for member in self.members.values():
            member.links_returned(plane, returned)


def _is_from_an_engine(frame: bytes) -> bool:
    """A switch that was reset forwards contributions as plain frames."""
    is_shim = ETHERNET_FIELDS["ethertype"].read(frame) == SHIM_ETHERTYPE
    return is_shim and SHIM_FIELDS["kind"].read(frame) >= Kind.RESULT
