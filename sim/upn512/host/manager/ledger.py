"""Who holds what: tenants, group numbers and slots. Nothing here touches a switch."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

from upn512.protocol import InputError
from upn512.protocol.shim import SHIM_FIELDS

from ..collectives.sizes import slots_needed
from ..interface.messages import GroupInfo
from ..interface.setup import Setup
from ..runtime.checks import items_of, whole_number

GROUP_NUMBERS = 1 << SHIM_FIELDS["group"].bits


@dataclass(eq=False)
class Tenant:
    """A virtual network: xPUs that reach only each other."""

    ports: tuple[int, ...]
    """The numbers of its xPUs."""
    slots: int
    """The most slots that its groups may hold on one port."""
    groups: int
    """The most groups that it may have."""


@dataclass(eq=False)
class Binding:
    """A group as the switches know it."""

    info: GroupInfo
    tenant: Tenant
    slots: dict[int, tuple[int, ...]]
    """By port, and the same on every plane. All ports have as many."""
    epoch: int = 0
    generation: int = 0
    """The first generation of every binding."""
    freed: bool = False
    leaves: tuple[int, ...] = ()
    """Its members' leaves, if there are several. Their trunks hold the group too."""

    @property
    def number(self) -> int:
        return self.info.number

    @property
    def ports(self) -> tuple[int, ...]:
        return self.info.ports

    @property
    def held(self) -> int:
        """The slots that it has on each port."""
        return len(self.slots[self.ports[0]])


class Ledger:
    """A request that does not fit raises `InputError` and changes nothing."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._config = setup.config
        self._topology = setup.topology
        self.common = Tenant(tuple(range(setup.topology.xpus)), setup.config.slots, GROUP_NUMBERS)
        """The xPUs that were given to no tenant."""
        self.tenant_of = [self.common] * setup.topology.xpus
        self.groups: list[Binding] = []
        self._spaces = count(1)
        self._next_number = 0

    def checked_xpus(self, xpus: Iterable[int]) -> tuple[int, ...]:
        """At least one xPU, each existing and named once."""
        last = self._topology.xpus - 1
        checked = tuple(whole_number("an xPU", xpu, 0, last) for xpu in items_of("the xPUs", xpus))
        if not checked or len(set(checked)) != len(checked):
            raise InputError(f"name at least one xPU, and each only once, not {list(checked)}")
        return checked

    # Tenants

    def add_tenant(self, xpus: Iterable[int], slots: int | None, groups: int | None) -> Tenant:
        """Take xPUs that are in no tenant and no group."""
        config = self._config
        tenant = Tenant(
            self.checked_xpus(xpus),
            config.slots if slots is None else whole_number("a slot quota", slots, 0, config.slots),
            GROUP_NUMBERS if groups is None else whole_number("a group quota", groups, 0, GROUP_NUMBERS),
        )
        for xpu in tenant.ports:
            if self.tenant_of[xpu] is not self.common:
                raise InputError(f"xPU {xpu} already belongs to a tenant")
            if held := [group.number for group in self.groups if xpu in group.info.rank_of]:
                raise InputError(f"xPU {xpu} is in group {held[0]}; free that first")
        self._assign(tenant.ports, tenant)
        return tenant

    def remove_tenant(self, tenant: Tenant) -> None:
        """Give back the xPUs of a tenant that has no group."""
        if not isinstance(tenant, Tenant) or tenant is self.common or tenant not in self.tenant_of:
            raise InputError("that tenant does not exist")
        if held := [group.number for group in self.groups if group.tenant is tenant]:
            raise InputError(f"the tenant still has group {held[0]}; free that first")
        self._assign(tenant.ports, self.common)

    def _assign(self, xpus: Iterable[int], tenant: Tenant) -> None:
        for xpu in xpus:
            self.tenant_of[xpu] = tenant
        self.common.ports = tuple(xpu for xpu, owner in enumerate(self.tenant_of) if owner is self.common)

    # Groups

    def add_group(self, xpus: Iterable[int], slots: int | None, number: int | None) -> Binding:
        """Find a table entry, and room for `slots` of its own on every member. It holds none yet.

        With no `slots` the group is elastic.
        """
        members = self.checked_xpus(xpus)
        tenant = self.tenant_of[members[0]]
        if outside := [xpu for xpu in members if self.tenant_of[xpu] is not tenant]:
            raise InputError(f"xPUs {members[0]} and {outside[0]} belong to different tenants")
        if sum(group.tenant is tenant for group in self.groups) >= tenant.groups:
            raise InputError(f"the tenant's quota of {tenant.groups} groups is used up")
        ports = self._topology.ports_of(members)
        overlapping = [group for group in self.groups if not group.slots.keys().isdisjoint(ports)]
        sized_for = self._checked_slots(ports, tenant, slots, overlapping)
        leaves = {self._topology.leaf_of(xpu) for xpu in members}
        spanned = tuple(sorted(leaves)) if len(leaves) > 1 else ()
        sharing_trunks = [group for group in self.groups if spanned and leaves.intersection(group.leaves)]
        number = self._free_number(number, overlapping + sharing_trunks)
        info = GroupInfo(number, next(self._spaces), members, ports, sized_for, elastic=slots is None)
        self.groups.append(Binding(info, tenant, dict.fromkeys(ports, ()), leaves=spanned))
        return self.groups[-1]

    def fixed_slots(self) -> Counter[int]:
        """By port, the slots of the groups that are not elastic."""
        fixed: Counter[int] = Counter()
        for group in self.groups:
            if not group.info.elastic:
                fixed.update(dict.fromkeys(group.ports, group.info.slots))
        return fixed

    def resize(self, group: Binding, held: int) -> dict[int, tuple[int, ...]]:
        """Let a group hold that many slots on each port, which must be free. Returns those it gave up."""
        given_up = {port: slots[held:] for port, slots in group.slots.items()}
        for port, slots in group.slots.items():
            taken = {slot for each in self.groups for slot in each.slots.get(port, ())}
            free = (slot for slot in range(self._config.slots) if slot not in taken)
            group.slots[port] = (*slots, *free)[:held]
        return given_up

    def _checked_slots(
        self, ports: tuple[int, ...], tenant: Tenant, wanted: int | None, overlapping: list[Binding]
    ) -> int:
        """The slots that the group's chunks are sized for. The elastic groups of a port keep at least one."""
        fixed = self.fixed_slots()
        if wanted is not None:
            wanted = whole_number("slots", wanted, 0, self._config.slots)
            fixed.update({port for group in overlapping if group.info.elastic for port in group.ports})
        fullest = max(ports, key=fixed.__getitem__)
        left = tenant.slots - fixed[fullest]
        if wanted is None:
            wanted = max(1, min(slots_needed(self._setup.config, len(ports), self._setup.link_delay), left))
        if wanted > left:
            quota = f" within its tenant's quota of {tenant.slots}" * (tenant.slots < self._config.slots)
            raise InputError(f"port {fullest} has {left} free slots{quota}, and the group needs {wanted}")
        return wanted

    def _free_number(self, wanted: int | None, overlapping: list[Binding]) -> int:
        entries = self._config.groups
        used = {group.number % entries: group.number for group in overlapping}
        if wanted is not None:
            wanted = whole_number("a group number", wanted, 0, GROUP_NUMBERS - 1)
            if wanted % entries in used:
                raise InputError(f"group {wanted} needs the table entry of group {used[wanted % entries]}")
            return wanted
        # Numbers move on, so that the ingress check already stops a freed group's late frames.
        for number in range(self._next_number, self._next_number + entries):
            if number % entries not in used:
                self._next_number = number + 1
                return number % GROUP_NUMBERS
        where = "the members and their leaves' trunks" if self._topology.spines else "the members"
        raise InputError(f"none of the {entries} group table entries is free on all {where}")
