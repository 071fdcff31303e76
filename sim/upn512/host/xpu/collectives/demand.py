"""How many slots an elastic group asks the manager for."""

from ...collectives.call import Algo, Call, Collective
from ...interface.messages import Demand
from ...interface.work import CollectiveWork, CombineWork, LayerWork
from .membership import Membership

_REBINDING_MESSAGES = 4
"""What a new binding costs, in management messages: the pause, and the chunks that go again."""
_IDLE_REBINDINGS = 4
"""A group counts as idle after this many times that cost, so a series of collectives keeps its slots."""
_SHARED_ROUND_TRIPS = 3
"""How much longer a slot is held when its frames wait behind other work's at every step."""


class Demands:
    """Rank 0 speaks for the group. It asks for more than it holds only if that repays a new binding."""

    def __init__(self, member: Membership) -> None:
        self._member = member
        self._node = member.node
        self._cost = _REBINDING_MESSAGES * (self._node.timing.management + self._node.timing.link_round_trip)
        self._open: list[CollectiveWork] = []
        self._ended = 0
        self._asked = 0

    def begin(self, work: CollectiveWork) -> None:
        """A collective that uses slots has been called."""
        self._open.append(work)
        self._node.loop.call_last(self.review)

    def review(self) -> None:
        """Ask for what the largest open collective has a use for now."""
        if self._open:
            held, (size, useful) = self._member.slots.held, max(map(self._use, self._open))
            cycles = size / self._node.config.beat_bytes / len(self._node.planes)
            repays = not held or cycles * (useful / held - 1) > self._cost
            self._ask(max(self._asked, useful if repays else min(held, useful)))

    def end(self, work: CollectiveWork) -> None:
        """Such a collective has ended."""
        self._open = [each for each in self._open if each is not work]
        self._ended += 1
        if not self._open:
            ended = self._ended
            self._node.loop.call_later(_IDLE_REBINDINGS * self._cost, lambda: self._rest(ended))

    def _rest(self, ended: int) -> None:
        if not self._open and ended == self._ended:
            self._ask(0)

    def _use(self, work: CollectiveWork) -> tuple[int, int]:
        """The bytes that the work sends through slots, and the slots that it has a use for."""
        sizing, call = self._member.sizing, slot_call(work)
        assert call is not None
        if isinstance(work, LayerWork | CombineWork):
            # A pull holds its slot until the slowest of its ranks has answered.
            return sum(map(len, work.destinations)) * call.nbytes, self._node.config.slots
        if not call.kind.reduces:
            return 0, 1
        if call.algo is Algo.PULL:
            return call.nbytes, sizing.pull_slots
        return call.nbytes, sizing.slots * slot_factor(call) * (
            _SHARED_ROUND_TRIPS if self._node.shared else 1
        )

    def _ask(self, slots: int) -> None:
        if slots != self._asked:
            self._asked = slots
            self._node.tell(Demand(self._member.group.space, slots))


def slot_factor(call: Call) -> int:
    """A wider result halves the chunks. If operands set the pace, twice as many must be in flight."""
    return call.growth if call.kind is Collective.REDUCE_SCATTER else 1


def slot_call(work: CollectiveWork) -> Call | None:
    """The work's call that uses slots, if it has one."""
    call = work.combine if isinstance(work, LayerWork) else work.call
    return call if call.uses_slots else None
