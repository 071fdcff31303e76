"""Who holds what: tenants, group numbers and slots. Nothing here touches a switch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count

from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.shim import SHIM_FIELDS

from ..checks import whole_number
from ..transport import KEY_BITS

DEFAULT_SLOTS = 4
GROUP_NUMBERS = 1 << SHIM_FIELDS["group"].bits


@dataclass(eq=False)
class Tenant:
    """A virtual network: ports that reach only each other."""

    ports: tuple[int, ...]
    slots: int
    """The most slots that its groups may hold on one port."""
    groups: int
    """The most groups that it may have."""


@dataclass(eq=False)
class Binding:
    """A group as the switches know it."""

    number: int
    members: tuple[int, ...]
    slots: dict[int, tuple[int, ...]]
    """Each member's slots, the same on every plane."""
    tenant: Tenant
    space: int
    """Never the same for two groups, unlike `number`."""
    epochs: dict[int, int] = field(default_factory=dict)
    generation: int = 0
    """The first generation of the latest binding."""
    freed: bool = False
    on_rebind: list[Callable[[int], object]] = field(default_factory=list)

    def key(self, number: int) -> int:
        """A transport key that lives as long as the group does."""
        return self.space << KEY_BITS | number % (1 << KEY_BITS)


class Ledger:
    """A request that does not fit raises `InputError` and changes nothing."""

    def __init__(self, config: SwitchConfig) -> None:
        self._config = config
        self.common = Tenant(tuple(range(config.ports)), config.slots, GROUP_NUMBERS)
        """The ports that were given to no tenant."""
        self.tenant_of = [self.common] * config.ports
        self.groups: list[Binding] = []
        self._spaces = count(1)
        self._next_number = 0

    def checked_ports(self, ports: Iterable[int]) -> tuple[int, ...]:
        """At least one port, each existing and named once."""
        if not isinstance(ports, Iterable):
            raise InputError(f"expected a list of ports, not {ports!r}")
        checked = tuple(whole_number("a port", port, 0, self._config.ports - 1) for port in ports)
        if not checked or len(set(checked)) != len(checked):
            raise InputError(f"name at least one port, and each only once, not {list(checked)}")
        return checked

    def add_tenant(self, ports: Iterable[int], slots: int | None, groups: int | None) -> Tenant:
        """Take ports that are in no tenant and no group."""
        config = self._config
        tenant = Tenant(
            self.checked_ports(ports),
            config.slots if slots is None else whole_number("a slot quota", slots, 0, config.slots),
            GROUP_NUMBERS if groups is None else whole_number("a group quota", groups, 0, GROUP_NUMBERS),
        )
        for port in tenant.ports:
            if self.tenant_of[port] is not self.common:
                raise InputError(f"port {port} already belongs to a tenant")
            if held := [group.number for group in self.groups if port in group.slots]:
                raise InputError(f"port {port} is in group {held[0]}; free that first")
        self._assign(tenant.ports, tenant)
        return tenant

    def remove_tenant(self, tenant: Tenant) -> None:
        """Give back the ports of a tenant that has no group."""
        if tenant is self.common or tenant not in self.tenant_of:
            raise InputError("that tenant does not exist")
        if held := [group.number for group in self.groups if group.tenant is tenant]:
            raise InputError(f"the tenant still has group {held[0]}; free that first")
        self._assign(tenant.ports, self.common)

    def add_group(self, ports: Iterable[int], slots: int | None, number: int | None) -> Binding:
        """Find a table entry and slots on every member."""
        members = self.checked_ports(ports)
        tenant = self.tenant_of[members[0]]
        if outside := [port for port in members if self.tenant_of[port] is not tenant]:
            raise InputError(f"ports {members[0]} and {outside[0]} belong to different tenants")
        if sum(group.tenant is tenant for group in self.groups) >= tenant.groups:
            raise InputError(f"the tenant's quota of {tenant.groups} groups is used up")
        overlapping = [group for group in self.groups if not group.slots.keys().isdisjoint(members)]
        taken = self._free_slots(members, tenant, slots, overlapping)
        binding = Binding(self._free_number(number, overlapping), members, taken, tenant, next(self._spaces))
        self.groups.append(binding)
        return binding

    def _assign(self, ports: Iterable[int], tenant: Tenant) -> None:
        for port in ports:
            self.tenant_of[port] = tenant
        self.common.ports = tuple(port for port, owner in enumerate(self.tenant_of) if owner is self.common)

    def _free_slots(
        self, members: tuple[int, ...], tenant: Tenant, wanted: int | None, overlapping: list[Binding]
    ) -> dict[int, tuple[int, ...]]:
        free = {}
        for port in members:
            held = {slot for group in overlapping for slot in group.slots.get(port, ())}
            unbound = [slot for slot in range(self._config.slots) if slot not in held]
            free[port] = tuple(unbound[: tenant.slots - len(held)])
        fullest = min(members, key=lambda port: len(free[port]))
        left = len(free[fullest])
        if wanted is None:
            wanted = max(1, min(DEFAULT_SLOTS, left))
        if whole_number("slots", wanted, 0, self._config.slots) > left:
            quota = (
                f" within its tenant's quota of {tenant.slots}" if tenant.slots < self._config.slots else ""
            )
            raise InputError(f"port {fullest} has {left} free slots{quota}, and the group needs {wanted}")
        return {port: slots[:wanted] for port, slots in free.items()}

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
        raise InputError(f"none of the {entries} group table entries is free on all the members")
