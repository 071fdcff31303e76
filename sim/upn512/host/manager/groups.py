"""The groups that exist: their making and freeing, and the moving of slots between them."""

from collections.abc import Callable, Iterable
from functools import partial

from upn512.protocol import InputError

from ..interface import messages
from .domain import Domain
from .ledger import Binding
from .lending import Lending
from .links import Links
from .plane import Plane
from .supervisor import Supervisor
from .survey import Surveys
from .switch import Switch

_TURN_MESSAGES = 32
"""How long a group keeps a slot that others wait for, in management messages. A new binding takes three."""


class Groups:
    """`check_switches` looks for a switch that was reset."""

    def __init__(
        self, domain: Domain, links: Links, surveys: Surveys, check_switches: Callable[[], object]
    ) -> None:
        self._domain = domain
        self._ledger = domain.ledger
        self._new_supervisor = partial(Supervisor, domain, links, surveys)
        self._check_switches = check_switches
        self._lending = Lending(domain.ledger)
        self._supervisors: dict[int, Supervisor] = {}
        """By the spaces of their groups."""
        self._rotating = False
        links.on_change.append(self._links_changed)
        links.trunks.on_change.append(self._routes_changed)
        links.trunks.on_spine.append(self._restore_spine)

    def create(self, xpus: Iterable[int], slots: int | None, number: int | None) -> Binding:
        """Make a group, and wait until its members and those that lend to it can go on."""
        group = self._ledger.add_group(xpus, slots, number)
        lent = self._share_out(new=group)
        supervisor = self._supervisors[group.info.space] = self._new_supervisor(group)
        supervisor.start()
        self._wait(3 if lent else 1)
        return group

    def rebind(self, group: Binding, generation: int) -> None:
        """Bind a group's slots afresh, from this generation."""
        supervisor = self._supervisor(group)
        group.generation = generation
        supervisor.rebind()
        self._wait(3)

    def free(self, group: Binding) -> None:
        """Give back a group's table entries and slots."""
        del self._supervisors[self._supervisor(group).binding.info.space]
        group.freed = True
        self._ledger.groups.remove(group)
        self._lending.demand(group, 0)
        self._domain.send(group.info.members, messages.Leave(group.info.space))
        self._domain.each_plane(partial(Plane.unbind, group=group))
        self._share_out()
        self._wait(1)

    def restore(self, plane: Plane) -> None:
        """Enter every group in a switch that was reset."""
        for supervisor in self._supervisors.values():
            supervisor.restore(plane)

    def take(self, xpu: int, message: messages.AboutGroup) -> None:
        """Take a member's message. One about a group that was freed has crossed the `Leave`."""
        supervisor = self._supervisors.get(message.space)
        if supervisor is None:
            return
        if isinstance(message, messages.Demand):
            self._lending.demand(supervisor.binding, message.slots)
            self._domain.loop.call_last(self._share_out)
        else:
            supervisor.take(xpu, message, self._check_switches)

    def _links_changed(self, worse: bool) -> None:
        for supervisor in self._supervisors.values():
            supervisor.links_changed(worse)

    def _routes_changed(self, plane: Plane, worse: bool) -> None:
        for supervisor in self._supervisors.values():
            supervisor.routes_changed(plane, worse)

    def _restore_spine(self, _plane: Plane, spine: Switch) -> None:
        for group in self._ledger.groups:
            if group.leaves:
                spine.bind(group, {}, group.leaves)

    def _share_out(self, new: Binding | None = None, *, rotate: bool = False) -> bool:
        """Give each group its share of the slots. Returns whether any but the `new` one has changed."""
        shares = self._lending.shares(new=new, rotate=rotate)
        if new is not None and not new.info.elastic:
            shares[new] = new.info.slots
        changed = [group for group, share in shares.items() if share != group.held]
        given_up = []
        for group in sorted(changed, key=lambda each: shares[each] > each.held):
            given_up.append(self._ledger.resize(group, shares[group]))
        for slots in given_up:
            if any(slots.values()):
                self._domain.each_plane(partial(Plane.free_slots, slots=slots))
        for group in changed:
            if group is not new:
                self._supervisors[group.info.space].rebind()
        if self._lending.starved and not self._rotating:
            timing, self._rotating = self._domain.timing, True
            self._domain.loop.call_later(2 * timing.retry + _TURN_MESSAGES * timing.management, self._rotate)
        return any(group is not new for group in changed)

    def _rotate(self) -> None:
        self._rotating = False
        if self._lending.starved:
            self._share_out(rotate=True)

    def _wait(self, count: int) -> None:
        for _ in range(count):
            self._domain.loop.pass_time(self._domain.timing.management)

    def _supervisor(self, group: Binding) -> Supervisor:
        if group.freed:
            raise InputError(f"group {group.number} has been freed")
        return self._supervisors[group.info.space]
