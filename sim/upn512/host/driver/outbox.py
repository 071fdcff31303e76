"""The driver's side of sending: descriptors for transfers, and the manager's verdict on a silence (T9)."""

from collections import deque
from collections.abc import Iterable
from functools import partial

from upn512.protocol import RunError
from upn512.protocol.shim import MAX_LISTED
from upn512.protocol.transport import Status
from upn512.protocol.xpu.rings import Event, Flag, Work

from ..interface.messages import GroupInfo, PeerSilent
from ..xpu.node import Node
from ..xpu.transport import FlowKey, Transfer, Unreachable
from .registers import Registers
from .rings import TRANSFERS, Completion, Rings

_CAUSES: dict[int, str] = {
    Status.MEMORY_ERROR: "the memory of xPU {xpu} reported an error",
    Status.BAD_DESCRIPTOR: "xPU {xpu} refused a descriptor",
    Status.GIVEN_UP: "xPU {xpu} has given it up after a fault",
}


def cause_of(status: int, xpu: int) -> str:
    """The status of one of this xPU's completions, in words."""
    return _CAUSES[status].format(xpu=xpu)


def port_set(node: Node, xpus: Iterable[int]) -> int:
    """Some xPUs as a descriptor's set of ports."""
    return sum(1 << port for port in set(node.setup.topology.ports_of(xpus)))


class DriverOutbox:
    """A `Sender`. The hardware cuts, numbers, probes and repairs."""

    def __init__(self, node: Node, registers: Registers, rings: Rings) -> None:
        self._node = node
        self._registers = registers
        self._rings = rings
        self._open: dict[Transfer, FlowKey] = {}
        self.busy = False
        self._oldest, self._since, self._asked = -1, 0, 0
        self._abandoned: deque[int] = deque()
        """The peers to give up. They take turns in the register, which holds the first."""
        self._held = 0
        self.causes: dict[int, str] = {}
        """Why each of those was given up."""

    @property
    def idle(self) -> bool:
        return not (self._open or self.busy or self._abandoned)

    def queue(self, key: FlowKey, transfer: Transfer) -> None:
        route, first, node = transfer.route, transfer.first, self._node
        ticket = self._rings.ticket(lambda completion: self._ended(transfer, completion))
        transfer.sent, self._open[transfer] = len(transfer.data), key
        flags = Flag.RESPONSE * key.vc | (
            0 if route.group is None else Flag.TO_GROUP | Flag.LISTED * route.listed
        )
        widest = route._replace(xpus=route.xpus[:1] * MAX_LISTED) if route.listed else route
        self._rings.post(
            TRANSFERS,
            work=Work.SEND,
            cookie=ticket.cookie,
            flags=flags,
            priority=key.priority,
            opcode=first.opcode,
            key=first.key,
            offset=first.offset,
            source=ticket.map(transfer.data),
            length=len(transfer.data),
            size=widest.segment_bytes(node.config),
            peer=node.setup.topology.ports[route.xpus[0]],
            group=route.group or 0,
            peers=port_set(node, route.xpus),
        )

    def leave(self, group: GroupInfo) -> None:
        for transfer, key in self._open.items():
            if key.group is group:
                transfer.fail(RunError(f"{transfer.what}: the group was freed"))

    def _ended(self, transfer: Transfer, completion: Completion) -> None:
        causes = [self.causes[xpu] for xpu in transfer.route.xpus if xpu in self.causes]
        if completion.status == Status.GIVEN_UP and causes:
            transfer.fail(Unreachable(transfer.what, causes[0]))
        elif completion.status:
            transfer.fail(RunError(f"{transfer.what}: {cause_of(completion.status, self._node.number)}"))
        transfer.finish(None)
        if completion.event == Event.SENT or completion.status == Status.BAD_DESCRIPTOR:
            del self._open[transfer]
            self._rings.tickets[completion.cookie].release()

    def review(self, busy: int, oldest: int, port: int) -> None:
        """Take a fresh look at the registers of those names."""
        node, now = self._node, self._node.loop.now
        self.busy = bool(busy)
        # What follows a peer that was given up has waited as long, so the silence goes on.
        if not busy or (oldest != self._oldest and not self._abandoned):
            self._since = now
        self._oldest = oldest
        if self._abandoned:
            self._go_on_abandoning()
        xpu = node.setup.topology.xpu_on.get(port)
        is_due = now - max(self._since, self._asked) >= node.timing.suspicion
        if is_due and xpu is not None and xpu not in self._abandoned:
            self._asked = now
            question = partial(PeerSilent, peer=xpu, silence=now - self._since)
            node.ask(question, partial(self._take_verdict, xpu, oldest), node.timing.timeout)

    def _take_verdict(self, xpu: int, oldest: int, cause: str | None) -> None:
        if cause is None or not self.busy or self._oldest != oldest or xpu in self._abandoned:
            return
        self.causes[xpu] = cause
        for transfer in self._open:
            if xpu in transfer.route.xpus:
                transfer.fail(Unreachable(transfer.what, cause))
        self._abandoned.append(xpu)
        self._asked = 0
        self._abandon_first()

    def _go_on_abandoning(self) -> None:
        """A peer keeps its turns until its own transfers have ended, and the outbox has been swept.

        Transfers end in order, so one peer's may have to wait until another has been given up too.
        """
        self._held += 1
        if self._held > 1:
            xpu = self._abandoned.popleft()
            if any(transfer.route.xpus == (xpu,) for transfer in self._open):
                self._abandoned.append(xpu)
            else:
                del self.causes[xpu]
            self._abandon_first()

    def _abandon_first(self) -> None:
        self._held, ports = 0, self._node.setup.topology.ports_of(self._abandoned)
        self._registers.command("abandon", port=ports[0] if ports else 0, enable=bool(ports))
