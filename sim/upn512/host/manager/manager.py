"""Links, tenants, groups and class weights, kept right on every switch through faults."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count, product
from typing import TYPE_CHECKING

from upn512.protocol import InputError, RunError
from upn512.protocol.link import fabric_settings
from upn512.protocol.registers import COUNTERS, port_registers
from upn512.protocol.shim import SHIM_FIELDS

from ..checks import whole_number
from .bus import ports_of
from .health import Examiner, Finding, HealthReport
from .ledger import Binding, Ledger, Tenant
from .plane import Plane

if TYPE_CHECKING:
    from ..network import Network

_EPOCHS = 1 << SHIM_FIELDS["epoch"].bits
_LINK_LOOKS_IN_A_HEARTBEAT = 4
_BRING_UP_STEP = 64


class Manager:
    """Calls take the cycles of their register accesses. A switch that is down catches up on its return."""

    def __init__(self, network: "Network", *, cut_through: bool = False) -> None:
        self._network = network
        self._fabric = network.fabric
        self._config = config = network.config
        self._ports = range(config.ports)
        self._ledger = Ledger(config)
        self._planes = [Plane(self._fabric, number) for number in range(self._fabric.planes)]
        self._examiners = [Examiner(plane) for plane in self._planes]
        self._epochs = count(1)
        self._weights: dict[int, tuple[int, ...]] = {}
        self._replays: dict[tuple[int, int], int] = {}
        registers = port_registers(config)
        self._flush_cause = registers["irq_cause"].pack(link_flush=1)
        self._link_settings = fabric_settings(config, self._fabric.link_delay)
        # One frame is stored while another is sent. More would only stand before urgent ones.
        self._link_settings["queue_bytes_max"] = config.max_frame_bytes
        # The checks come first, so that no frame gets in before them.
        self._port_settings = {
            "compute_enable": 1,
            "check_source": 1,
            "cut_through": int(cut_through),
            "irq_enable": self._flush_cause,
            **self._link_settings,
            "stall_timeout": min(network.timing.stall, (1 << registers["stall_timeout"].bits) - 1),
        }

    def start(self) -> None:
        """Set up every switch and both ends of every link, and wait until the links are ready."""
        network = self._network
        for plane in self._planes:
            self._set_up(plane)
        deadline = self._fabric.now + network.timing.retry
        while not all(map(all, network.up)) and self._fabric.now < deadline:
            self._fabric.run(self._fabric.now + _BRING_UP_STEP)
            self._each_plane(self._look_at_links)
        self._watch(0)

    # Tenants and groups

    def create_tenant(
        self, ports: Iterable[int], *, slots: int | None = None, groups: int | None = None
    ) -> Tenant:
        """Cut `ports` off from all others, with at most `slots` slots on each and `groups` groups."""
        tenant = self._ledger.add_tenant(ports, slots, groups)
        for changed in (self._ledger.common, tenant):
            self._each_plane(partial(Plane.load_reach, tenant=changed))
        return tenant

    def remove_tenant(self, tenant: Tenant) -> None:
        """Join a tenant's ports to those that have no tenant."""
        self._ledger.remove_tenant(tenant)
        self._each_plane(partial(Plane.load_reach, tenant=self._ledger.common))

    def create_group(
        self, members: Iterable[int], slots: int | None = None, number: int | None = None
    ) -> Binding:
        """Make a group with `slots` slots on each member: by default 4, or as many as are free."""
        group = self._ledger.add_group(members, slots, number)
        for port in group.members:
            self._network.xpus[port].transport.landings.open(group.space)
        self.rebind(group)
        return group

    def rebind(self, group: Binding, planes: Iterable[int] | None = None, generation: int = 0) -> None:
        """Bind a group's slots afresh, with a new epoch on each plane."""
        self._check_alive(group)
        group.generation = generation
        chosen = self._planes if planes is None else [self._planes[number] for number in planes]
        for plane in chosen:
            group.epochs[plane.number] = next(self._epochs) % _EPOCHS
        self._each_plane(partial(Plane.bind, group=group), chosen)
        for plane in chosen:
            for listener in list(group.on_rebind):
                listener(plane.number)

    def free_group(self, group: Binding) -> None:
        """Give back a group's table entries and slots."""
        self._check_alive(group)
        group.freed = True
        self._ledger.groups.remove(group)
        for port in group.members:
            self._network.xpus[port].transport.leave(group)
            self._network.xpus[port].on_computation.pop(group.number, None)
        self._each_plane(partial(Plane.unbind, group=group))

    def set_class_weights(self, weights: Sequence[int], ports: Iterable[int] | None = None) -> None:
        """Share the links to `ports`, or to all, among the traffic classes in this ratio."""
        classes = self._config.traffic_classes
        most = (1 << port_registers(self._config)["class_weight0"].bits) - 1
        if len(weights) != classes:
            raise InputError(f"there are {classes} traffic classes, not {len(weights)}")
        checked = tuple(whole_number("a class weight", weight, 1, most) for weight in weights)
        self._weights |= dict.fromkeys(
            self._ledger.checked_ports(self._ports if ports is None else ports), checked
        )
        self._each_plane(self._load_weights)

    # Links and diagnosis

    def disable_link(self, port: int, plane: int = 0) -> None:
        """Take a link out of service. Its traffic moves to the other planes."""
        self._set_service(port, plane, False)

    def enable_link(self, port: int, plane: int = 0) -> None:
        """Put a link back into service. Hosts use it once it is ready."""
        self._set_service(port, plane, True)

    def read(self, name: str, port: int, plane: int = 0) -> int:
        """One of a port's readable registers, such as a counter."""
        register = port_registers(self._config).get(name)
        if register is None or not register.access.readable:
            raise InputError(f"a port has no readable register {name!r}")
        (port,) = self._ledger.checked_ports([port])
        return self._plane(plane).read(name, port)

    def counters(self, port: int, plane: int = 0) -> dict[str, int]:
        """All of a port's counters."""
        return {name: self.read(name, port, plane) for name in COUNTERS}

    def link_replays(self) -> int:
        """Replays begun at both ends of all links. A reset loses those of a switch since the last call."""
        self._each_plane(self._read_replays)
        ends = product(range(len(self._planes)), self._ports)
        at_xpus = sum(self._fabric.link_counters(*end)["llr_tx_replay"] for end in ends)
        return at_xpus + sum(self._replays.values())

    def health(self, threshold: float = 0.001) -> HealthReport:
        """What went wrong since the last report. A degrading link damages `threshold` of its frames."""
        self.check()
        findings: list[Finding] = []

        def examine(examiner: Examiner, port: int, plane: Plane) -> None:
            findings.extend(examiner.examine_port(port, threshold, self._network.up[plane.number][port]))

        for plane, examiner in zip(self._planes, self._examiners, strict=True):
            findings.extend(examiner.examine_switch())
            for port in self._ports:
                self._each_plane(partial(examine, examiner, port), [plane])
                self._network.loop.poll()
        return HealthReport(tuple(findings))

    def explain(self, port: int, asker: int | None = None) -> str:
        """Why xPU `port` may not have answered xPU `asker`, as far as is known."""
        network, ends = self._network, (port,) if asker is None else (port, asker)
        if asker is not None and not network.xpus[asker].alive:
            return f"xPU {asker} has stopped"
        if len({self._ledger.tenant_of[end] for end in ends}) > 1:
            return f"xPU {port} belongs to another tenant"
        if network.planes_for(ends):
            return f"xPU {port} has not answered for {network.timing.timeout} cycles"
        causes = []
        for plane in self._planes:
            end = next(end for end in ends if not network.up[plane.number][end])
            state = "out of service" if end in plane.out_of_service else "down"
            link = f"the link of xPU {end} to plane {plane.number} is {state}"
            causes.append(link if plane.working else f"plane {plane.number} is down")
        return " and ".join(causes)

    def check(self) -> None:
        """Look at every switch and link now, and set up again a switch that was reset."""
        for plane in self._planes:
            try:
                if not plane.working or plane.was_reset():
                    self._lose(plane)
                    self._set_up(plane)
                    plane.resets += 1
                self._look_at_links(plane)
            except RunError:
                self._lose(plane)

    def serve_interrupts(self) -> None:
        """Look at the links that have flushed."""
        for plane in self._planes:
            if plane.working and self._fabric.irq(plane.number):
                self._each_plane(self._serve_interrupt, [plane])

    def _read_replays(self, plane: Plane) -> None:
        replays = sum(plane.read("llr_tx_replay", port) for port in self._ports)
        life = plane.number, plane.resets
        self._replays[life] = max(replays, self._replays.get(life, 0))

    def _serve_interrupt(self, plane: Plane) -> None:
        ports = ports_of(plane.read("irq_ports"))
        plane.set_ports(ports, {"irq_cause": self._flush_cause})
        self._examiners[plane.number].flushed.update(ports)
        self._look_at_links(plane, ports)

    def _watch(self, looks: int) -> None:
        if looks % _LINK_LOOKS_IN_A_HEARTBEAT:
            self._each_plane(self._look_at_links)
        elif looks:
            self.check()
        pause = self._network.timing.heartbeat // _LINK_LOOKS_IN_A_HEARTBEAT
        self._network.loop.call_later(pause, partial(self._watch, looks + 1))

    def _look_at_links(self, plane: Plane, suspects: Sequence[int] = ()) -> None:
        """An xPU's end costs no cycles to look at. The switch's end is read only if there is a doubt."""
        up = self._network.up[plane.number]
        states = {
            port: port not in plane.out_of_service
            and bool(self._fabric.link_status(plane.number, port)["ready"])
            and ((up[port] and port not in suspects) or bool(plane.read("ready", port)))
            for port in self._ports
        }
        # A switch that was reset is ready as a plain Ethernet switch.
        if any(now_up and not up[port] for port, now_up in states.items()) and plane.was_reset():
            self._lose(plane)
        else:
            self._network.set_links(plane.number, states)

    def _set_up(self, plane: Plane) -> None:
        plane.claim()
        # An xPU that went on from its old state would lose its first frames in finding out.
        self._configure_xpus(plane, {"mode_remote": 0, "credit_enable": 0})
        for tenant in dict.fromkeys(self._ledger.tenant_of):
            plane.load_reach(tenant)
        self._load_weights(plane)
        plane.set_fresh_ports(self._ports, self._port_settings)
        if plane.out_of_service:
            plane.set_ports(plane.out_of_service, {"port_enable": 0})
        self._configure_xpus(plane, self._link_settings)
        plane.working = True
        for group in list(self._ledger.groups):
            if not group.freed:
                self.rebind(group, [plane.number], group.generation)
        if not plane.working:
            raise RunError(f"the switch of plane {plane.number} stopped answering")

    def _configure_xpus(self, plane: Plane, settings: dict[str, int]) -> None:
        for port in self._ports:
            self._fabric.configure_link(plane.number, port, settings)

    def _load_weights(self, plane: Plane) -> None:
        for weights in dict.fromkeys(self._weights.values()):
            ports = [port for port, wanted in self._weights.items() if wanted == weights]
            plane.set_ports(ports, {f"class_weight{number}": weight for number, weight in enumerate(weights)})

    def _set_service(self, port: int, number: int, in_service: bool) -> None:
        (port,) = self._ledger.checked_ports([port])
        plane = self._plane(number)
        if in_service:
            plane.out_of_service.discard(port)
        else:
            plane.out_of_service.add(port)
            self._network.set_links(plane.number, {port: False}, planned=True)
        self._each_plane(
            partial(Plane.set_ports, ports=[port], values={"port_enable": int(in_service)}), [plane]
        )

    def _each_plane(self, action: Callable[[Plane], object], planes: Iterable[Plane] | None = None) -> None:
        self._network.loop.check_open()
        for plane in self._planes if planes is None else planes:
            try:
                if plane.working:
                    action(plane)
            except RunError:
                self._lose(plane)

    def _lose(self, plane: Plane) -> None:
        plane.working = False
        self._network.set_links(plane.number, dict.fromkeys(self._ports, False))

    def _plane(self, number: int) -> Plane:
        return self._planes[whole_number("a plane", number, 0, len(self._planes) - 1)]

    @staticmethod
    def _check_alive(group: Binding) -> None:
        if group.freed:
            raise InputError(f"group {group.number} has been freed")
