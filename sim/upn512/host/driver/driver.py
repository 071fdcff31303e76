"""The driver as a whole: it starts the hardware, serves its interrupt, and looks at it now and then."""

from collections import deque
from collections.abc import Callable
from functools import partial

from upn512.protocol.routes import unicast_bytes
from upn512.protocol.transport import Opcode, Segment, Status
from upn512.protocol.xpu.config import XpuConfig
from upn512.protocol.xpu.rings import Event, Work

from ..interface import messages
from ..interface.accelerator import Accelerator
from ..interface.messages import GroupInfo, ToManager, ToXpu
from ..interface.setup import Setup
from ..interface.work import Signal
from ..runtime.loop import Loop
from ..runtime.memory import as_bytes
from ..xpu.base import XpuBase
from ..xpu.loopback import FRAMES, Loopback
from ..xpu.node import Node
from ..xpu.paths import Paths
from ..xpu.semantics import Semantics
from .accesses import LoadStoreUnit
from .links import DriverLinks
from .member import DriverMember
from .memory import AddressSpace, RegionTable
from .outbox import DriverOutbox, port_set
from .registers import Registers
from .rings import TRANSFERS, Completion, Rings
from .transfers import DriverTransfers

_COUNTERS = {"retries": "e2e_retries", "probes": "probes", "duplicates": "duplicates", "strays": "strays"}
_WATCHED = ("progress", "moved", "heard", "busy", "oldest", "oldest_peer", *_COUNTERS)
_QUEUED_FRAMES = 8


class Driver(XpuBase[DriverMember]):
    """An `Endpoint`. Posting work writes descriptors and a doorbell; completions end its handles."""

    def __init__(
        self,
        number: int,
        setup: Setup,
        loop: Loop,
        accelerator: Accelerator,
        tell: Callable[[ToManager], object],
    ) -> None:
        self.registers = registers = Registers(
            accelerator, XpuConfig(setup.config, setup.topology.planes), loop
        )
        self._links, space = DriverLinks(registers), AddressSpace(accelerator)
        node, memory = Node(number, setup, loop, self._links, tell), RegionTable(number, space, registers)
        self.rings = rings = Rings(node, accelerator, registers, space)
        self._outbox = DriverOutbox(node, registers, rings)
        self._transport = transport = DriverTransfers(node, self._outbox, rings)
        semantics = Semantics(node, transport, memory, LoadStoreUnit(node, accelerator, self._outbox).perform)
        super().__init__(node, memory, Paths(node), transport, semantics)
        self._messages: deque[ToXpu] = deque()
        self._loopbacks: dict[int, Loopback] = {}
        self._stopping: dict[int, DriverMember] = {}
        """The member that has each context."""
        self._seen = dict.fromkeys(_WATCHED, 0)
        self._irq_seen = -1
        rings.listeners = dict.fromkeys((Event.MAIL, Event.FENCE), self._take_mail) | {
            Event.SIGNAL: self._take_signal,
            Event.SLOT_MAIL: self._take_slot_mail,
            Event.STOPPED: lambda stopped: self._stopping[stopped.offset].slots.stopped(stopped),
        }
        accelerator.on_interrupt = self._interrupt
        self.paths.on_change.append(lambda *_: self._set_reach())
        self._configure()
        self._watch()

    def _configure(self) -> None:
        setup, timing = self.node.setup, self.node.timing
        frames = timing.round_trip // timing.frame + _QUEUED_FRAMES
        settings = {
            "port": self.node.port,
            "overdue": timing.retry,
            "slot_retry": setup.hardware_slot_retry,
            "access_timeout": timing.timeout,
            "window": frames,
        }
        for name, value in settings.items():
            self.registers.set(name, min(value, (1 << self.registers.map[name].bits) - 1))

    @property
    def backlog(self) -> bool:
        return self._outbox.busy

    def deliver(self, message: ToXpu) -> None:
        """The messages that follow a stop wait until the hardware has stopped."""
        self._messages.append(message)
        if len(self._messages) == 1:
            self._take_message()

    def _take_message(self) -> None:
        message = self._messages[0]
        stops = (
            self.members[message.space] if isinstance(message, messages.Quiesce | messages.Leave) else None
        )
        super().deliver(message)
        if isinstance(message, messages.Join):
            self._stopping[message.group.number % self.rings.config.groups] = self.members[
                message.group.space
            ]

        def go_on() -> None:
            self._messages.popleft()
            if self._messages:
                self._take_message()

        stops.slots.when_quiet(go_on) if stops else go_on()

    def _new_member(self, group: GroupInfo) -> DriverMember:
        return DriverMember(self.node, self.paths, self.registers, self.rings, self._transport, group)

    # Links

    def _set_reach(self) -> None:
        node = self.node
        planes = [self.paths.to((xpu,)) for xpu in range(node.setup.topology.xpus)]
        for plane in node.planes:
            xpus = [xpu for xpu, best in enumerate(planes) if plane in best] + [self.number] * (
                plane in self._loopbacks
            )
            self.registers.set(f"link{plane}_reach", port_set(node, xpus))

    def _check_link(self, plane: int) -> None:
        def ended() -> None:
            del self._loopbacks[plane]
            self._set_reach()
            ticket.release()

        if plane in self._loopbacks:
            return
        self._loopbacks[plane] = loopback = Loopback(self.node, self.paths, plane, ended)
        self._set_reach()
        ticket, size = self.rings.ticket(lambda _: None), unicast_bytes(self.node.config)
        fields = {"source": ticket.map(as_bytes(bytes(FRAMES * size))), "length": FRAMES * size, "size": size}
        way = {"peer": self.node.port, "slot": plane, "key": loopback.began}
        self.rings.post(
            TRANSFERS, work=Work.SEND, opcode=Opcode.LOOPBACK, cookie=ticket.cookie, **fields, **way
        )

    # The interrupt

    def _interrupt(self) -> None:
        """With no new completion, a link may have changed."""
        now = self.node.loop.now
        if self.rings.collect():
            self._irq_seen = now
        elif now - self._irq_seen > self.node.timing.link_round_trip and not self._links.looking:
            self._links.look()

    def _take_mail(self, mail: Completion) -> None:
        source = self.node.setup.topology.xpu_on.get(mail.peer)
        if source is None or (mail.status and mail.event == Event.MAIL):
            self.counters.strays += 1
        elif mail.opcode == Opcode.LOOPBACK and mail.plane in self._loopbacks:
            self._loopbacks[mail.plane].returned(Segment(mail.opcode, key=mail.key))
        elif mail.opcode == Opcode.QUERY:
            self.registers.read(["busy"], partial(self._take_query, source, mail))
        else:
            if mail.status:
                self.semantics.target.refused(source, Status(mail.status))
            self.node.progress()
            self._transport.take(source, mail)

    def _take_query(self, source: int, query: Completion, seen: dict[str, int]) -> None:
        """Busy hardware may be at work on an operation that software knows nothing of (T12)."""
        if not seen["busy"]:
            self._transport.take(source, query)

    def _take_signal(self, landed: Completion) -> None:
        if not landed.status and landed.peer in self.node.setup.topology.xpu_on:
            source = self.node.setup.topology.xpu_on[landed.peer]
            self.semantics.target.signalled(landed.offset, Signal(source, landed.key, landed.length))

    def _take_slot_mail(self, mail: Completion) -> None:
        if (member := self.by_group_number.get(mail.key >> 48)) is not None:
            member.take(mail)

    # Now and then

    def _watch(self) -> None:
        self._links.look()
        self.look()
        self.node.loop.call_later(self.node.timing.heartbeat, self._watch)

    def look(self) -> None:
        """Read the hardware's counters and its signs of progress."""
        self.registers.read(_WATCHED, self._review)

    def _review(self, seen: dict[str, int]) -> None:
        before, self._seen = self._seen, seen
        for register, counter in _COUNTERS.items():
            rise = (seen[register] - before[register]) % (1 << 32)
            setattr(self.counters, counter, getattr(self.counters, counter) + rise)
        if seen["progress"] != before["progress"]:
            self.node.progress()
        for name in ("moved", "heard"):
            if seen[name]:
                self.registers.write(name, seen[name])
        for member in self.by_group_number.values():
            bit = 1 << member.group.number % self.rings.config.groups
            member.review(moved=bool(seen["moved"] & bit), heard=bool(seen["heard"] & bit))
        self._outbox.review(seen["busy"], seen["oldest"], seen["oldest_peer"])
