"""What the collectives that the hardware runs have in common."""

from upn512.protocol.transport import Opcode
from upn512.protocol.xpu.rings import Flag, Work

from ..interface.messages import GroupInfo
from ..runtime.memory import Bytes
from ..xpu.collectives.membership import Membership
from ..xpu.collectives.operation import Operation
from ..xpu.node import Node
from .deals import Fields
from .rings import Completion, Rings, Ticket
from .slots import DriverSlots
from .transfers import DriverTransfers


class Context(Membership):
    """A rank's place in a group, with its xPU's rings."""

    slots: DriverSlots
    transport: DriverTransfers

    def __init__(
        self, node: Node, transport: DriverTransfers, group: GroupInfo, slots: DriverSlots, rings: Rings
    ) -> None:
        super().__init__(node, transport, group, slots)
        self.rings = rings


class Offloaded(Operation):
    """An operation whose data only the DMA touches."""

    member: Context

    @property
    def rings(self) -> Rings:
        return self.member.rings

    @property
    def slots(self) -> DriverSlots:
        return self.member.slots

    def note_fields(self, phase: int) -> Fields:
        """What a descriptor says of this call's segments."""
        call = self.call
        return {
            "key": self.group.key(self.number),
            "group": self.group.number,
            "priority": call.priority,
            "total_length": call.extent,
            "tag": call.tag,
            "arithmetic": call.arithmetic,
            "phase": phase,
        }

    @staticmethod
    def send_fields(ticket: Ticket, flags: int) -> Fields:
        """What makes those a SEND."""
        return {
            "work": Work.SEND,
            "opcode": Opcode.DATA,
            "cookie": ticket.cookie,
            "flags": flags | Flag.NOTED,
        }

    def landing(self, buffer: Bytes, ticket: Ticket, *, lasting: bool = False) -> int:
        """The address of the buffer for the group's landing. A `lasting` landing does not end by itself."""
        held = self.rings.ticket(lambda _: None)
        ticket.hold()

        def ended(_: object) -> None:
            ticket.release()
            if lasting or self.handle.error is not None:
                self.member.transport.cancel(held, self.group.key(self.number))
            else:
                held.release()

        self.handle.then(ended)
        return held.map(buffer)

    def fail_on(self, completion: Completion) -> None:
        """Give the collective up if a completion reports an error."""
        if completion.status:
            self.slots.failed(self.number, completion.status)

    def receive(self, rank: int, phase: int, index: int, data: bytes) -> None:
        """The hardware leaves a segment of this call to software only if it does not fit."""
        self.member.report_mismatch(self.number)
