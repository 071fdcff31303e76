"""Keeps operations in flight on the cluster, with the groups that they need, and times them."""

from functools import partial

from upn512.engine import Cluster
from upn512.host.api import Group
from upn512.host.runtime.loop import Handle
from upn512.protocol import InputError, RunError

from .matching import Operation, check_agreement
from .operations import Outputs, collective, message
from .report import Account

Ended = tuple[Operation, Outputs | str]
"""An operation with its outputs, or with its error."""


class Runner:
    """Groups with the same members share one of the fabric's, which is made when it is first used."""

    def __init__(self, cluster: Cluster, algo: str) -> None:
        self._cluster = cluster
        self._algo = algo
        self._groups: dict[tuple[int, ...], Group] = {}
        """By members, the least recently used first."""
        self.in_flight: dict[Operation, Handle[Outputs]] = {}
        self._ended: list[Ended] = []
        self._any_ended: Handle[None] | None = None
        self.account = Account()

    @property
    def now(self) -> int:
        return self._cluster.now

    def run(self, starting: list[Operation]) -> list[Ended]:
        """Start these, and run the fabric until any operation has ended. Returns all that have."""
        for operation in starting:
            try:
                self._start(operation)
            except InputError as error:
                self._ended.append((operation, str(error)))
        if not self._ended:
            self._any_ended = Handle(self._cluster.loop, "the job's operations")
            try:
                self._any_ended.wait()
            except RunError as hang:
                for handle in list(self.in_flight.values()):
                    handle.fail(hang)
                self._any_ended.wait()
        ended, self._ended = self._ended, []
        return ended

    def _start(self, operation: Operation) -> None:
        check_agreement(operation)
        post = operation[0].post
        if post.kind.collective:
            program = collective(self._group(post.members), operation, self._algo)
        else:
            program = message(self._cluster.xpus, operation)
        self.in_flight[operation] = handle = self._cluster.spawn(program)
        handle.then(partial(self._end, operation))

    def _end(self, operation: Operation, handle: Handle[Outputs]) -> None:
        del self.in_flight[operation]
        if handle.error is None:
            self.account.add(operation, handle.started, handle.started + handle.cycles)
        self._ended.append((operation, str(handle.error) if handle.error else handle.wait()))
        if self._any_ended is not None:
            self._any_ended.finish(None)

    def _group(self, members: tuple[int, ...]) -> Group:
        """If the members' group tables are full, idle groups make room."""
        while members not in self._groups:
            try:
                self._groups[members] = self._cluster.group(members)
            except InputError:
                busy = {each[0].post.members for each in self.in_flight if each[0].post.kind.collective}
                idle = [each for each in self._groups if each not in busy and set(each) & set(members)]
                if not idle:
                    raise
                self._groups.pop(idle[0]).free()
        self._groups[members] = group = self._groups.pop(members)
        return group
