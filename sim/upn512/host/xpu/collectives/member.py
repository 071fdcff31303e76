"""One rank of a group: its open collectives, and the manager's word."""

from collections import Counter, deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from upn512.protocol import RunError
from upn512.protocol.shim import decode_bitmap

from ...collectives.call import Algo, Call, Collective, name_ranks
from ...interface import messages
from ...interface.work import CollectiveWork, CombineWork, DispatchWork, LayerWork, SymmetricWork
from ...moe.tokens import Destinations
from ...runtime.loop import Handle
from ..node import STOPPED
from .combine import Combine, new_combine
from .copying import Copying
from .demand import Demands, slot_call
from .direct import DirectReduction
from .dispatch import Dispatch
from .exchange import UnevenExchange
from .layer import Layer
from .membership import Membership
from .multicast import Multicast
from .operation import Operation, Symmetric
from .pull import PullReduction
from .push import PushReduction
from .ring import Ring

_PAUSES_KEPT = 32
_FREED = "group {} was freed during a collective"
_REDUCTIONS = {Algo.SWITCH: PushReduction, Algo.PULL: PullReduction, Algo.DIRECT: DirectReduction}


class Member:
    """A rank cannot tell a fault from a wait for its turn, so after a silence it asks the manager."""

    _dispatch: type[Dispatch] = Dispatch

    def __init__(self, membership: Membership) -> None:
        self.group = group = membership.group
        self._node = node = membership.node
        self._membership = membership
        self._demands = Demands(self._membership) if group.elastic and not self._membership.rank else None
        self._timeout = node.setup.group_timeout(group)
        self._operations: dict[int, Operation] = {}
        self._priorities: Counter[int] = Counter()
        """Of the open collectives that use slots."""
        self._called = 0
        self._missed: dict[int, str] = {}
        """The collectives that failed before this rank called them."""
        self._missing: tuple[int, frozenset[int]] = -1, frozenset()
        self._pauses: dict[int, int] = {}
        self._idle_since: int | None = None
        self._asked = 0
        self._watching = False
        self._turns: deque[Callable[[], object]] = deque([lambda: None])
        """In lockstep: what is under way, which at first is joining, and the work behind it."""
        self._queued: dict[int, Call] = {}
        """The collectives of that work. They count as open, so that they fail with the one ahead."""
        self._left = False
        membership.transport.landings.open(group.space)

    # Work

    def post(self, work: CollectiveWork) -> Handle[Any]:
        """Start this rank's part in a collective, or in lockstep queue it."""
        if not self._membership.lockstep:
            return self._post(work)
        handle: Handle[Any] = Handle(self._node.loop, lambda: f"{work.call} on rank {self._membership.rank}")

        def begin() -> None:
            for number in work.numbers:
                del self._queued[number]
            if self._left:
                handle.fail(RunError(_FREED.format(self.group.number)))
            else:
                started = self._post(work)
                self._node.loop.pending.pop(started, None)
                started.then(handle.follow)

        handle.then(lambda _: self._next_turn())
        self._queued.update(zip(work.numbers, work.calls, strict=True))
        self._turns.append(begin)
        if len(self._turns) == 1:
            begin()
        return handle

    def _next_turn(self) -> None:
        self._turns.popleft()
        if self._turns:
            self._turns[0]()

    def _post(self, work: CollectiveWork) -> Handle[Any]:
        self._called = work.numbers.stop
        if self._idle_since is not None and not self._operations:
            self._pauses[work.numbers.start] = self._node.loop.now - self._idle_since
            if len(self._pauses) > _PAUSES_KEPT:
                del self._pauses[next(iter(self._pauses))]
        handle = self._start(work)
        self._missed = {number: error for number, error in self._missed.items() if number >= self._called}
        if self._demands is not None and slot_call(work) is not None:
            demands = self._demands
            demands.begin(work)
            handle.then(lambda _: demands.end(work))
        self._watch()
        return handle

    def _start(self, work: CollectiveWork) -> Handle[Any]:
        membership = self._membership
        if isinstance(work, SymmetricWork):
            return self._launch(self._algorithm(work.call)(membership, work))
        if isinstance(work, LayerWork):
            return self._start_layer(work)
        if isinstance(work, DispatchWork):
            return self._launch(self._dispatch(membership, work))
        assert isinstance(work, CombineWork)
        combine = self._combine(work.number, work.call, work.destinations)
        self._launch(combine)
        combine.supply_all(work.origins, work.partials)
        return combine.handle

    def _algorithm(self, call: Call) -> type[Symmetric]:
        return _algorithm(call)

    def _combine(self, number: int, call: Call, destinations: Destinations) -> Combine:
        return new_combine(self._membership, number, call, destinations)

    def _start_layer(self, work: LayerWork) -> Handle[Any]:
        layer = Layer(self._membership, work)
        what = self._launch(layer.summing).what
        self._launch(layer.sending)
        return self._node.loop.spawn(layer.outputs(), what)

    def _launch(self, operation: Operation) -> Handle[Any]:
        if operation.number in self._missed:
            operation.abort(RunError(self._missed[operation.number]))
        else:
            self._operations[operation.number] = operation
            self._count_priority(operation.call, 1)
            operation.handle.then(lambda _: self._close(operation))
            operation.launch()
        return operation.handle

    def _close(self, operation: Operation) -> None:
        del self._operations[operation.number]
        self._idle_since = self._node.loop.now
        self._count_priority(operation.call, -1)

    def _count_priority(self, call: Call, step: int) -> None:
        if call.uses_slots:
            self._priorities[call.priority] += step
            self._membership.slots.set_priority(max(+self._priorities, default=0))

    def _open(self) -> dict[int, Call]:
        begun = {number: each.call for number, each in self._operations.items() if not each.handle.done}
        return begun | self._queued

    # The manager's word

    def status(self) -> messages.GroupStatus:
        """This rank's answer to a survey."""
        seen = self._membership
        return messages.GroupStatus(
            self._open(),
            self._called,
            seen.progressed,
            self._missing,
            dict(seen.undelivered),
            dict(self._pauses),
        )

    def join(self) -> None:
        """The manager has named the group."""
        self._next_turn()

    def quiesce(self, message: messages.Quiesce) -> None:
        """Stop using the slots, fail what the manager names, and say which chunks are lacking."""
        self._membership.slots.quiesce(outage=message.outage)
        self._fail(message.errors)
        self._node.tell(messages.Lacking(message.space, message.binding, self._membership.slots.lacking()))

    def bind(self, message: messages.Bind) -> None:
        """Go on under a new binding."""
        self._membership.slots.bind(message)
        self._watch()

    def leave(self) -> None:
        """Fail whatever is open, since the group has been freed."""
        self._membership.slots.quiesce()
        self._left = True
        self._fail(dict.fromkeys(self._open(), _FREED.format(self.group.number)))
        self._membership.transport.leave(self.group)

    def _fail(self, errors: Mapping[int, str]) -> None:
        """Give up collectives, whether this rank has finished them, is in them, or has yet to call them."""
        self._missed |= {number: error for number, error in errors.items() if number >= self._called}
        for number, error in errors.items():
            self._membership.slots.drop(number)
            self._membership.transport.forget(self.group.key(number), late=True)
            self._membership.progress()
            if number in self._operations:
                self._operations[number].abort(RunError(error))

    # Silence

    def _note_missing(self, bitmap: bytes) -> None:
        ranks = self.group.rank_on
        self._missing = (
            self._node.loop.now,
            frozenset(ranks[port] for port in decode_bitmap(bitmap) if port in ranks),
        )

    def _watch(self) -> None:
        if not self._watching and (self._operations or self._membership.slots.busy):
            self._watching = True
            self._node.loop.call_later(self._node.timing.retry // 2, self._look)

    def _look(self) -> None:
        now, progressed = self._node.loop.now, self._membership.progressed
        self._watching = False
        self._watch()
        if not self._operations:
            return
        if self._demands is not None:
            self._demands.review()
        if now - progressed < 2 * self._timeout:
            # The manager's verdict will name a cause, which the loop's own deadline cannot.
            self._node.loop.progress()
        if 2 * (now - max(progressed, self._asked)) >= self._timeout:
            self._asked = now
            question = partial(messages.GroupSilent, space=self.group.space)
            self._node.ask(question, partial(self._take_verdict, progressed), self._timeout)

    def _take_verdict(self, progressed: int, cause: str | None) -> None:
        """The manager fails collectives by `Quiesce`. A cause here means that it did not answer."""
        if cause is None or self._membership.progressed != progressed:
            return
        silence, name = (
            self._node.loop.now - progressed,
            name_ranks([self._membership.rank], self.group.members),
        )
        errors = {
            number: f"{call} made no progress for {silence} cycles: {name} {STOPPED}"
            for number, call in self._open().items()
        }
        if errors:
            self._give_up(errors)

    def _give_up(self, errors: Mapping[int, str]) -> None:
        self._membership.slots.quiesce()
        self._fail(errors)
        self._node.tell(messages.GaveUp(self.group.space, errors))


def _algorithm(call: Call) -> type[Symmetric]:
    if call.algo is Algo.RING and call.kind is not Collective.ALL_TO_ALL:
        return Ring
    if call.kind.reduces:
        return _REDUCTIONS[call.algo]
    if call.algo.in_switch and call.kind is not Collective.ALL_TO_ALL:
        return Multicast
    return Copying if call.counts is None else UnevenExchange
