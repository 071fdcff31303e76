"""A job: xPUs of its own, with their tenant, groups, share of the trunks and paths."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from numbers import Integral

from upn512.protocol import InputError

from ..manager import Manager
from ..runtime.checks import items_of, truth, whole_number
from .group import Group


class Job:
    """A job that cannot be had raises `InputError`, and leaves nothing behind. See `Cluster.job`."""

    def __init__(
        self,
        manager: Manager,
        new_group: Callable[[Iterable[int]], Group],
        xpus: int | Iterable[int],
        groups: Iterable[Iterable[int]] | None,
        slots: int | None,
        share: int | None,
        plan: bool,
    ) -> None:
        chosen = manager.place(int(xpus)) if isinstance(xpus, Integral | int) else items_of("the xPUs", xpus)
        self._manager = manager
        with ExitStack() as undo:
            self.tenant = manager.create_tenant(chosen, slots=slots)
            undo.callback(manager.remove_tenant, self.tenant)
            self.xpus = self.tenant.ports
            """By rank."""
            self.priority = 0 if share is None else manager.reserve_class(share)
            """The one whose traffic class has the job's share."""
            if self.priority:
                undo.callback(manager.release_class, self.priority)
            self.groups: list[Group] = []
            for ranks in [range(len(self.xpus))] if groups is None else items_of("groups", groups):
                self.groups.append(group := new_group(map(self._xpu, items_of("a group's ranks", ranks))))
                undo.callback(_free, group)
            rings = [zip(each.ports, each.ports[1:] + each.ports[:1], strict=True) for each in self.groups]
            flows = [flow for ring in rings for flow in ring if flow[0] != flow[1]] * truth("plan", plan)
            self.flows = list(manager.plan_paths(flows))
            """The steps of its groups' rings that cross the spines."""
            undo.callback(manager.forget_paths, self.flows)
            self._undo: ExitStack | None = undo.pop_all()

    def __repr__(self) -> str:
        return f"<Job on xPUs {list(self.xpus)}>"

    def remove(self) -> None:
        """Give everything back, also groups that were made on its xPUs later. Open collectives fail."""
        if self._undo is None:
            raise InputError("the job has been removed")
        undo, self._undo = self._undo, None
        for group in self.groups:
            _free(group)
        self._manager.free_groups(self.tenant)
        undo.close()

    def _xpu(self, rank: int) -> int:
        return self.xpus[whole_number("a rank", rank, 0, len(self.xpus) - 1)]


def _free(group: Group) -> None:
    if not group.binding.freed:
        group.free()
