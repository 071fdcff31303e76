"""One rank's line to its xPU: it checks calls against the group, numbers them, and posts them."""

from collections.abc import Callable
from typing import Any

from upn512.protocol import InputError

from ..collectives.call import Call
from ..interface.endpoint import Endpoint
from ..interface.setup import Setup
from ..interface.work import CollectiveWork
from ..manager import Binding
from ..runtime.loop import Handle

Prepared = Callable[[], Handle[Any]]
"""A call whose arguments have been checked. Nothing has changed until it is called."""


class Caller:
    """`failed` collects the numbers of the collectives that have failed on any rank of the group."""

    def __init__(self, endpoint: Endpoint, setup: Setup, binding: Binding, failed: set[int]) -> None:
        self.endpoint = endpoint
        self.group = group = binding.info
        self.rank = group.rank_of[endpoint.number]
        self.sizing = setup.sizing(len(group.members), group.slots)
        self.called = 0
        """The number of the next collective."""
        self._binding = binding
        self._failed = failed

    def check(self, call: Call) -> None:
        """Refuse a call that this group or these switches cannot serve."""
        if self._binding.freed:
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
