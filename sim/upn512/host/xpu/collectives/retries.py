"""What a rank does when its slots stay silent."""

from upn512.protocol.shim import Kind

from ...interface.messages import SlotsSilent
from ..paths import Paths
from .membership import Membership
from .slots import Slots, SlotState

_MOST_DOUBLINGS = 4


class Retries:
    """First one frame goes again, as a probe. A slot that has it already replies with MISSING, and then
    nothing else is sent. Otherwise something was lost, and all that is as old goes again. If that brings
    no reply either, the rank asks for a new binding.

    A queue can look like a loss, so each binding that brings no result doubles the pause between steps.
    """

    def __init__(self, member: Membership, slots: Slots, paths: Paths) -> None:
        self._node = member.node
        self._slots = slots
        self._space = member.group.space
        self._paths = paths
        self._pause = member.node.setup.slot_retry(member.group)
        self._fruitless_bindings = 0
        self._heard = 0
        self._probed: SlotState | None = None
        """The slot whose repeat the switch has not answered."""
        self._suspect_until = -1
        """Frames sent up to this cycle may be lost, since a probe found a loss or no answer."""
        self._repeated_all = False

    def bound(self) -> None:
        """The slots have a new binding."""
        self._fruitless_bindings = self._fruitless_bindings + 1 if self._slots.busy else 0
        self._start_over()

    def missing(self, state: SlotState) -> None:
        """A slot has replied that it waits for other ranks."""
        self._heard = self._node.loop.now
        if state is self._probed:
            self._start_over()

    def answered(self, state: SlotState) -> None:
        """A slot has replied with a RESULT or a NOTICE."""
        assert state.sent is not None
        self._heard = self._node.loop.now
        if state is self._probed:
            self._probed = None
            self._node.counters.e2e_retries += state.sent.kind is Kind.PUSH
        self._repeated_all = False
        self._fruitless_bindings = 0

    def links_returned(self, plane: int, own: bool) -> None:
        """Repeat what an outage may have lost: all after this xPU's own, and pulls after another's."""
        lost = [
            state
            for state in self._slots.unanswered
            if state.key[0] == plane and state.sent and (own or state.sent.kind is Kind.REQUEST)
        ]
        self._slots.note_outage(lost)
        self._repeat(lost)
        self._start_over()

    def look(self) -> None:
        """Take the next step, if the slots have said nothing for the pause."""
        now, oldest = self._node.loop.now, next(iter(self._slots.unanswered), None)
        if oldest is None or oldest.sent is None:
            return
        if self._slots.repeating or not self._paths.is_up(oldest.key[0]):
            self._heard = now
        doublings = min(max(0, self._fruitless_bindings - 1), _MOST_DOUBLINGS)
        if now - max(self._heard, oldest.sent_at) < self._pause << doublings:
            return
        self._heard = now
        if self._repeated_all:
            self._node.tell(SlotsSilent(self._space, self._slots.binding))
        elif oldest.sent_at <= self._suspect_until or oldest.sent.kind is Kind.REQUEST:
            self._probed, self._repeated_all = (oldest if oldest.sent.kind is Kind.REQUEST else None), True
            self._repeat(list(self._slots.unanswered))
        else:
            self._node.counters.probes += 1
            self._probed, self._suspect_until = oldest, now
            self._slots.repeat([oldest])

    def _repeat(self, states: list[SlotState]) -> None:
        self._node.counters.e2e_retries += len(states)
        self._slots.repeat(states)

    def _start_over(self) -> None:
        self._heard = self._node.loop.now
        self._probed, self._suspect_until, self._repeated_all = None, -1, False
