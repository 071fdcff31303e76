"""One rank of a group on an RTL xPU: which collectives the hardware runs, and what software watches."""

from typing import Any

import numpy as np

from upn512.numerics.formats import Array
from upn512.protocol.shim import Kind
from upn512.protocol.xpu.registers import MEMBER_ENTRY, Table

from ..collectives.call import Algo, Call, Collective
from ..interface import messages
from ..interface.messages import GroupInfo
from ..interface.work import LayerWork
from ..moe.tokens import Destinations
from ..runtime.loop import Handle
from ..xpu.collectives import Member
from ..xpu.collectives.combine import Combine
from ..xpu.collectives.layer import Experts
from ..xpu.collectives.operation import Symmetric
from ..xpu.node import Node
from ..xpu.paths import Paths
from .dispatch import PlacedDispatch
from .offload import Context
from .outbox import cause_of
from .pulls import PulledCombine, PulledReduction
from .registers import Registers
from .rings import Completion, Rings
from .slots import DriverSlots
from .symmetric import Gather, Reduction
from .transfers import DriverTransfers

_SILENT_RETRIES = 3
"""Times `slot_retry` without any reply, after which the rank asks for a new binding."""
_MOST_DOUBLINGS = 4


class DriverMember(Member):
    """The algorithms by unicast are software here too, over the hardware's transport."""

    _dispatch = PlacedDispatch

    def __init__(
        self,
        node: Node,
        paths: Paths,
        registers: Registers,
        rings: Rings,
        transport: DriverTransfers,
        group: GroupInfo,
    ) -> None:
        self.slots = DriverSlots(node, registers, rings, group)
        self._context = Context(node, transport, group, self.slots, rings)
        super().__init__(self._context)
        self._paths = paths
        self._registers = registers
        self._heard = self._fruitless_bindings = 0
        self.slots.failed = self._hardware_failed

    def _algorithm(self, call: Call) -> type[Symmetric]:
        if call.kind.reduces and call.algo.in_switch:
            return Reduction if call.algo is Algo.SWITCH else PulledReduction
        if call.algo.in_switch and call.kind is not Collective.ALL_TO_ALL and call.counts is None:
            return Gather
        return super()._algorithm(call)

    def _combine(self, number: int, call: Call, destinations: Destinations) -> Combine:
        if call.algo.in_switch:
            return PulledCombine(self._context, number, call, destinations)
        return super()._combine(number, call, destinations)

    def _start_layer(self, work: LayerWork) -> Handle[Any]:
        summing = self._combine(work.number + 1, work.combine, work.destinations)
        sending, experts = PlacedDispatch(self._context, work), Experts(work, self._context.rank)

        async def layer() -> Array:
            tokens, origins = await sending.handle
            partials = np.array([experts.partial(token) for token in tokens], np.uint8)
            summing.supply_all(origins, partials.reshape(len(tokens), work.combine.nbytes))
            sums: Array = await summing.handle
            return sums

        what = self._launch(summing).what
        self._launch(sending)
        return self._node.loop.spawn(layer(), what)

    def join(self) -> None:
        group, config = self.group, self._registers.config
        for index in sorted({*range(len(group.ports)), *group.ports}):
            entry = {"port": group.ports[index % len(group.ports)], "rank": group.rank_on.get(index, 0)}
            self._registers.write_table(
                Table.WRITE_MEMBER, config.member_index(group.number, index), MEMBER_ENTRY, **entry
            )
        super().join()

    def quiesce(self, message: messages.Quiesce) -> None:
        self.slots.quiesce(outage=message.outage)
        self.slots.when_quiet(lambda: Member.quiesce(self, message))

    def bind(self, message: messages.Bind) -> None:
        self._fruitless_bindings = self._fruitless_bindings + 1 if self.slots.lacking() else 0
        self._heard = self._node.loop.now
        super().bind(message)

    def leave(self) -> None:
        super().leave()
        self.slots.when_quiet(self.slots.drop_all)

    def take(self, mail: Completion) -> None:
        """Take a MISSING or an ERROR."""
        collective, epoch = mail.key % (1 << 32), mail.key >> 32 & 0xFFFF
        if epoch == self.slots.epochs.get(mail.plane) and mail.opcode == Kind.ERROR:
            self._context.report_mismatch(collective)
        elif mail.opcode == Kind.MISSING:
            self._note_missing(mail.mail)

    def review(self, *, moved: bool, heard: bool) -> None:
        """Take what the hardware has seen of the group since the last look."""
        now, node = self._node.loop.now, self._node
        if moved:
            self._context.progress()
            self._fruitless_bindings = 0
            self.slots.note_result()
        if heard or not self.slots.dealing or not all(map(self._paths.is_up, self.slots.epochs)):
            self._heard = now
        doublings = min(max(0, self._fruitless_bindings - 1), _MOST_DOUBLINGS)
        if now - self._heard >= _SILENT_RETRIES * node.setup.hardware_slot_retry << doublings:
            self._heard = now
            node.tell(messages.SlotsSilent(self.group.space, self.slots.binding))

    def _hardware_failed(self, number: int, status: int) -> None:
        if number in (calls := self._open()):
            self._give_up({number: f"{calls[number]} failed: {cause_of(status, self._node.number)}"})
