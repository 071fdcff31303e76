"""One rank's line to its xPU: it checks calls against the group, numbers them, and posts them."""

from collections.abc import Callable
from typing import Any, Protocol

from upn512.protocol import InputError

from ..collectives.call import Call
from ..collectives.hierarchy import Leaves
from ..interface.endpoint import Endpoint
from ..interface.setup import Setup
from ..interface.work import CollectiveWork
from ..manager import Binding
from ..runtime.loop import Handle
from ..runtime.memory import Bytes

Prepared = Callable[[], Handle[Any]]
"""A call whose arguments have been checked. Nothing has changed until it is called."""


class Staged(Protocol):
    """What runs a group's `hierarchical` calls."""

    leaves: Leaves

    def prepare(self, call: Call) -> None: ...

    def start(self, caller: "Caller", call: Call, source: Bytes, target: Bytes) -> Handle[None]: ...


class Caller:
    """`failed` collects the numbers of the collectives that have failed on any rank of the group."""

    def __init__(
        self,
        endpoint: Endpoint,
        setup: Setup,
        binding: Binding,
        failed: set[int],
        staged: Staged | None = None,
    ) -> None:
        self.staged = staged
        self.endpoint = endpoint
        self.group = group = binding.info
        self.rank = group.rank_of[endpoint.number]
        self.sizing = setup.sizing(len(group.members), group.slots)
        self.called = 0
        """The number of the next collective."""
        self._binding = binding
        self._failed = failed

    @property
    def freed(self) -> bool:
        """Whether the group is gone."""
        return self._binding.freed

    def check(self, call: Call) -> None:
        """Refuse a call that this group or these switches cannot serve."""
        if self.freed:
            raise InputError(f"group {self.group.number} has been freed")
        if call.uses_slots and not self.group.slots:
            raise InputError(
                f"group {self.group.number} has no slots, which {call.kind} by {call.algo} needs"
            )
        if call.algo.in_switch and (lacking := call.lacking(self.sizing.config)):
            raise InputError(f"this switch was generated without {lacking}")

    def post(self, work: CollectiveWork) -> Handle[Any]:
        """Start work that bears the number `called`."""
        self.called = work.numbers.stop
        handle = self.endpoint.post(work)
        handle.then(lambda _: self._failed.update(work.numbers if handle.error else ()))
        return handle
