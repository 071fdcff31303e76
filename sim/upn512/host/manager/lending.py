"""How the elastic groups share the slots that the others leave."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from .ledger import Binding, Ledger


class Lending:
    """An idle group keeps its slots until a busy one needs them, so an undisturbed group never waits."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.demands: dict[Binding, int] = {}
        """What each busy group has asked for. The first is the one that has waited longest for a slot."""

    @property
    def starved(self) -> list[Binding]:
        """The busy groups that hold no slot, because there are more of them than slots."""
        return [group for group in self.demands if not group.held]

    def demand(self, group: Binding, slots: int) -> None:
        """Note what a group has a use for. 0 makes it idle."""
        if slots:
            self.demands[group] = slots
        else:
            self.demands.pop(group, None)

    def shares(self, *, new: Binding | None = None, rotate: bool = False) -> dict[Binding, int]:
        """What each elastic group should hold on each of its ports.

        A `new` group claims an equal part of what is idle. With `rotate`, the starved go first.
        """
        elastic = [group for group in self._ledger.groups if group.info.elastic]
        if rotate:
            self.demands = dict(sorted(self.demands.items(), key=lambda item: item[0].held > 0))
        busy = list(self.demands) if rotate else sorted(self.demands, key=lambda group: not group.held)
        idle = sorted((group for group in elastic if group not in self.demands), key=lambda g: not g.held)
        shares = dict.fromkeys(elastic, 0)
        used = defaultdict(int, self._ledger.fixed_slots())

        def grant(groups: Sequence[Binding], wanted: Callable[[Binding], int]) -> None:
            """One slot to each group in turn, while it wants one and all its ports have one."""
            while groups:
                served = []
                for group in groups:
                    fullest = max(map(used.__getitem__, group.ports))
                    if shares[group] < wanted(group) and fullest < group.tenant.slots:
                        shares[group] += 1
                        served.append(group)
                        for port in group.ports:
                            used[port] += 1
                groups = served

        # With one slot each, small collectives need not ask.
        grant(busy + idle, lambda _: 1)
        grant(busy, self.demands.__getitem__)
        grant(busy, lambda group: group.held)
        grant(idle, lambda group: group.tenant.slots if group is new else group.held)
        return shares
