"""The manager's calls, and its watch over the switches."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

from upn512.protocol import InputError, RunError
from upn512.protocol.link import fabric_settings
from upn512.protocol.registers import Access, port_registers

from ..interface import messages
from ..interface.hardware import Switches
from ..interface.setup import Setup
from ..runtime.checks import items_of, real_number, whole_number
from ..runtime.loop import Loop
from .diagnosis import TROUBLE, Diagnosis
from .domain import Domain, Send
from .groups import Groups
from .health import Examiner, Finding, HealthReport
from .ledger import Binding, Tenant
from .links import Link, Links
from .placement import place
from .plane import Plane
from .planner import Planner
from .stragglers import Stragglers
from .survey import Answers, Surveys
from .switch import Switch
from .trunks import Trunks

_BRING_UP_STEP = 64
_BRING_UP_MESSAGES = 3
"""`StartLink`, and the reports that the link has started and that it is ready."""
_LEAVES = -1
"""In place of a spine's number: all of a plane's leaves."""


class Manager:
    """Calls take the cycles of their register accesses and messages."""

    def __init__(self, setup: Setup, loop: Loop, switches: Switches, send: Send) -> None:
        self._domain = domain = Domain(setup, loop, switches, send)
        self._loop = loop
        self._ledger = domain.ledger
        self._topology = setup.topology
        self._registers = registers = port_registers(setup.config)
        self._flush_cause = registers["irq_cause"].pack(link_flush=1)
        link_settings = fabric_settings(setup.config, setup.link_delay)
        # One frame is stored while another is sent. More would only stand before urgent ones.
        link_settings["queue_bytes_max"] = setup.config.max_frame_bytes
        # The checks come first, so that no frame gets in before them.
        port_settings = {
            "compute_enable": 1,
            "check_source": 1,
            "cut_through": int(setup.cut_through),
            "irq_enable": self._flush_cause,
            **link_settings,
            "stall_timeout": min(setup.timing.stall, (1 << registers["stall_timeout"].bits) - 1),
        }
        self._trunks = Trunks(domain, port_settings)
        self.links = Links(domain, link_settings, self._trunks)
        self._planner = Planner(domain, self._trunks)
        self._surveys = Surveys(domain)
        self._diagnosis = Diagnosis(domain, self.links)
        self._groups = Groups(domain, self.links, self._surveys, self.check)
        self._stragglers = Stragglers(domain, self._surveys)
        self._examiners = [Examiner(plane) for plane in domain.planes]
        self._weights: dict[int, tuple[int, ...]] = {}
        self._counts: defaultdict[str, dict[tuple[int, int, int], int]] = defaultdict(dict)

    def start(self) -> None:
        """Set up every switch, and wait until the xPUs know that their links are ready."""
        timing, loop = self._domain.timing, self._loop
        for plane in self._domain.planes:
            self._set_up(plane)
        deadline = loop.now + timing.retry + _BRING_UP_MESSAGES * timing.management
        while not self.links.all_up and loop.now < deadline:
            loop.pass_time(max(_BRING_UP_STEP, timing.management // 8))
            self.links.look()
            self._domain.each_plane(self._trunks.look)
        loop.pass_time(timing.management)
        self._watch(0)

    # Tenants and groups

    def create_tenant(
        self, ports: Iterable[int], *, slots: int | None = None, groups: int | None = None
    ) -> Tenant:
        """Cut these xPUs off from all others, with at most `slots` slots on each and `groups` groups."""
        tenant = self._ledger.add_tenant(ports, slots, groups)
        for changed in (self._ledger.common, tenant):
            self._domain.each_plane(partial(self._load_reach, changed))
        return tenant

    def remove_tenant(self, tenant: Tenant) -> None:
        """Join a tenant's xPUs to those that have no tenant."""
        self._ledger.remove_tenant(tenant)
        self._domain.each_plane(partial(self._load_reach, self._ledger.common))

    def create_group(
        self, members: Iterable[int], slots: int | None = None, number: int | None = None
    ) -> Binding:
        """Make a group with `slots` slots of its own on each member, or else with slots by need."""
        self._loop.check_open()
        return self._groups.create(members, slots, number)

    def rebind(self, group: Binding, generation: int = 0) -> None:
        """Bind a group's slots afresh, with a new epoch."""
        self._groups.rebind(group, generation)

    def free_group(self, group: Binding) -> None:
        """Give back a group's table entries and slots. Its open collectives fail."""
        self._loop.check_open()
        self._groups.free(group)

    def free_groups(self, tenant: Tenant) -> None:
        """Free every group of a tenant."""
        for group in [group for group in self._ledger.groups if group.tenant is tenant]:
            self.free_group(group)

    def place(self, count: int) -> list[int]:
        """That many xPUs that are in no tenant and no group, as close together as they can be."""
        grouped = {xpu for group in self._ledger.groups for xpu in group.info.members}
        free = [xpu for xpu in self._ledger.common.ports if xpu not in grouped]
        return place(self._topology, free, whole_number("a job's xPUs", count, 1, self._topology.xpus))

    def reserve_class(self, weight: int) -> int:
        """A traffic class that nobody else has reserved, with this weight on every trunk."""
        most = (1 << self._registers["class_weight0"].bits) - 1
        weight, classes = whole_number("a share", weight, 1, most), self._domain.config.traffic_classes
        free = [number for number in range(1, classes) if number not in self._trunks.weights]
        if not free:
            raise InputError(f"a share needs a traffic class above 0, and all {classes - 1} are reserved")
        self._trunks.set_weight(free[0], weight)
        return free[0]

    def release_class(self, number: int) -> None:
        """Undo `reserve_class`."""
        self._trunks.set_weight(number, None)

    def plan_paths(self, flows: Iterable[tuple[int, int]]) -> dict[tuple[int, int], int]:
        """Give each flow, from one xPU to another on another leaf, the spine that its trunks share least.

        Returns the spine of each such flow. A flow whose spine is lost moves to another.
        """
        self._loop.check_open()
        return self._planner.add(self._checked_flows(flows))

    def forget_paths(self, flows: Iterable[tuple[int, int]]) -> None:
        """Undo `plan_paths`."""
        self._loop.check_open()
        self._planner.remove(self._checked_flows(flows))

    def _checked_flows(self, flows: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
        pairs = [self._ledger.checked_xpus(flow) for flow in items_of("flows", flows)]
        if odd := [pair for pair in pairs if len(pair) != 2]:
            raise InputError(f"a flow is a sender and a receiver, not {list(odd[0])}")
        return [(pair[0], pair[1]) for pair in pairs]

    def set_class_weights(self, weights: Sequence[int], ports: Iterable[int] | None = None) -> None:
        """Share the links to these xPUs, or to all, among the traffic classes in this ratio."""
        classes, given = self._domain.config.traffic_classes, items_of("weights", weights)
        most = (1 << self._registers["class_weight0"].bits) - 1
        if len(given) != classes:
            raise InputError(f"there are {classes} traffic classes, not {len(given)}")
        checked = tuple(whole_number("a class weight", weight, 1, most) for weight in given)
        xpus = self._ledger.checked_xpus(self._domain.xpus if ports is None else ports)
        self._weights |= dict.fromkeys(self._topology.ports_of(xpus), checked)
        self._domain.each_plane(self._load_weights)

    # Links and diagnosis

    def disable_link(self, port: int, plane: int = 0) -> None:
        """Take a link out of service. Its traffic moves to the other planes, or a trunk's to the others."""
        self._set_service(port, plane, in_service=False)
        self._loop.pass_time(self._domain.timing.management)

    def enable_link(self, port: int, plane: int = 0) -> None:
        """Put a link back into service. The xPUs use it once it is ready."""
        self._set_service(port, plane, in_service=True)

    def _set_service(self, port: int, plane: int, *, in_service: bool) -> None:
        chosen, port = self._plane(plane), self._topology.checked_link(port)
        if port in self._topology.trunks:
            self._trunks.set_service(chosen, port, in_service=in_service)
        else:
            self.links.set_service(chosen, self._topology.xpu_on[port], in_service=in_service)

    def read(self, name: str, port: int, plane: int = 0) -> int:
        """One of a port's readable registers, such as a counter. A trunk's is that of its end at the leaf."""
        self._loop.check_open()
        register = self._registers.get(name) if isinstance(name, str) else None
        if register is None or not register.access.readable:
            raise InputError(f"a port has no readable register {name!r}")
        return self._plane(plane).read(name, whole_number("a port", port, 0, self._topology.links - 1))

    def counters(self, port: int, plane: int = 0) -> dict[str, int]:
        """All of a port's counters."""
        return {
            name: self.read(name, port, plane)
            for name, register in self._registers.items()
            if register.access is Access.COUNTER
        }

    def switch_count(self, name: str) -> int:
        """A counter, summed over the ports of all switches. A reset loses its rise since the last call."""
        self._domain.each_plane(partial(self._read_count, name))
        return sum(self._counts[name].values())

    def health(self, threshold: float = 0.001) -> HealthReport:
        """What went wrong since the last report. A degrading link damages `threshold` of its frames."""
        threshold = real_number("threshold", threshold, 0, float("inf"))
        self._loop.check_open()
        self.check()
        findings: list[Finding] = []

        def examine(link: Link, plane: Plane) -> None:
            held = None if link.hold is None else TROUBLE[link.hold]
            examiner = self._examiners[plane.number]
            findings.extend(examiner.examine_port(link.port, threshold, link.up, held))
            if self._domain.config.fec:
                findings.extend(examiner.examine_fec(link, self._domain.config, self._loop.now))

        def examine_trunk(trunk: int, plane: Plane) -> None:
            if self._topology.joined_by(trunk)[1] in plane.working_spines:
                resting = trunk in self._trunks.blocked[plane.number] and plane.read("ready", trunk)
                held = "has failed lately" if resting else None
                findings.extend(self._examiners[plane.number].examine_port(trunk, threshold, True, held))

        for plane, links in zip(self._domain.planes, self.links.of_plane, strict=True):
            findings.extend(self._examiners[plane.number].examine_switch())
            findings.extend(self._examiners[plane.number].examine_spines())
            steps = [partial(examine, link) for link in links]
            for step in steps + [partial(examine_trunk, trunk) for trunk in self._topology.trunks]:
                self._domain.each_plane(step, [plane])
                self._loop.pass_time(0)
        return HealthReport((*findings, *self._stragglers.examine()))

    def check(self) -> None:
        """Look at every switch now, and set up again one that was reset."""
        for plane in self._domain.planes:
            try:
                if not plane.working or plane.was_reset():
                    self._domain.lose(plane)
                    self._set_up(plane)
                    plane.resets += 1
                self._trunks.check(plane)
            except RunError:
                self._domain.lose(plane)

    # What the xPUs and the switches say

    def take(self, xpu: int, message: messages.ToManager) -> None:
        """Take a message from an xPU."""
        if isinstance(message, messages.PeerSilent | messages.GroupSilent):
            self._loop.call_later(0, self._trunks.suspect)
        match message:
            case messages.LinkReport():
                self.links.take_report(xpu, message)
            case messages.LinkChecked():
                self.links.take_test(xpu, message)
            case messages.Status():
                self._surveys.take(xpu, message)
            case messages.PeerSilent():
                timing = self._domain.timing
                began = self._loop.now - timing.management - message.silence
                judge = partial(self._judge, xpu, message, began)
                self._surveys.start(list({xpu, message.peer}), None, timing.timeout, judge)
            case _:
                self._groups.take(xpu, message)

    def serve_interrupts(self) -> None:
        """Look at the links that have flushed."""
        for plane in self._domain.planes:
            if plane.working and any(leaf.irq() for leaf in plane.leaves):
                self._domain.each_plane(self._serve_interrupt, [plane])

    def _judge(self, asker: int, question: messages.PeerSilent, began: int, answers: Answers) -> None:
        cause = self._diagnosis.between(asker, question.peer, answers, answers.taken - began)
        self._domain.send([asker], messages.Verdict(question.ticket, cause))

    def _serve_interrupt(self, plane: Plane) -> None:
        interrupting = plane.interrupting()
        ports = [port for port in interrupting if port not in self._topology.trunks]
        plane.set_ports(ports, {"irq_cause": self._flush_cause})
        self._examiners[plane.number].flushed.update(ports)
        self.links.take_flush(plane, ports)
        trunks = [port for port in interrupting if port in self._topology.trunks]
        self._examiners[plane.number].flushed.update(self._trunks.take_interrupts(plane, trunks))

    def _watch(self, looks: int) -> None:
        timing = self._domain.timing
        if looks and not looks % (timing.heartbeat // timing.link_poll):
            self.check()
        self.links.look()
        self._loop.call_later(timing.link_poll, partial(self._watch, looks + 1))

    # Register sequences

    def _set_up(self, plane: Plane) -> None:
        for leaf in plane.leaves:
            leaf.claim()
        for tenant in dict.fromkeys(self._ledger.tenant_of):
            self._load_reach(tenant, plane)
        self._load_weights(plane)
        self._trunks.set_up(plane)
        self._planner.restore(plane)
        if plane.out_of_service:
            plane.set_ports(plane.out_of_service, {"port_enable": 0})
        plane.working = True
        self.links.start(plane)
        self.links.publish()
        self._groups.restore(plane)
        if not plane.working:
            raise RunError(f"the switch of plane {plane.number} stopped answering")

    def _load_reach(self, tenant: Tenant, plane: Plane) -> None:
        plane.load_reach(self._topology.ports_of(tenant.ports))

    def _load_weights(self, plane: Plane) -> None:
        for weights in dict.fromkeys(self._weights.values()):
            ports = [port for port, wanted in self._weights.items() if wanted == weights]
            plane.set_ports(ports, {f"class_weight{number}": weight for number, weight in enumerate(weights)})

    def _read_count(self, name: str, plane: Plane) -> None:
        counts, topology = self._counts[name], self._topology

        def note(spine: int, count: int) -> None:
            life = plane.number, plane.resets + plane.spine_resets[spine], spine
            counts[life] = max(count, counts.get(life, 0))

        def read_spine(spine: int, switch: Switch) -> None:
            note(spine, sum(switch.read(name, leaf) for leaf in range(topology.leaves)))

        note(_LEAVES, sum(plane.read(name, port) for port in (*topology.ports, *topology.trunks)))
        for spine in range(topology.spines):
            plane.each_spine(partial(read_spine, spine), [spine])

    def _plane(self, number: int) -> Plane:
        return self._domain.planes[self._topology.checked_plane(number)]
