"""The manager's care of the trunks and spines: it sets them up, and routes around those that fail."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from upn512.protocol.registers import port_registers
from upn512.protocol.tiers import Role

from ..runtime.timing import LONGEST
from .domain import Domain
from .plane import Plane
from .switch import Switch
from .trunk_errors import TrunkErrors

_LINK_OFF = {"mode_remote": 0, "credit_enable": 0}
_MARK_FRAMES = 4
"""A queue stands once it has not been empty for one to two times this many largest frames."""
_MARK_SHARE = 0.85
"""Marks begin at this share of what a buffer has beyond the needs of one flow at line rate."""


class Trunks:
    """A trunk is in use from when both its ends are ready until it flushes, is noisy or loses its spine.

    The leaves block every other trunk, in both directions. A plane of one switch has none.
    """

    def __init__(self, domain: Domain, port_settings: Mapping[str, int]) -> None:
        self._domain = domain
        self._topology = domain.topology
        self._settings = dict(port_settings)
        if domain.topology.spines:
            period = min(_MARK_FRAMES * domain.timing.frame, 0xFFFF)
            self._settings["mark_cycles"] = period * domain.setup.congestion_control
            config, needed = domain.config, domain.config.line_rate_sizes(domain.setup.link_delay)
            spare = config.cells(max(0, config.buffer_bytes - needed["buffer_bytes"]))
            self._settings["mark_cells"] = int(spare * _MARK_SHARE)
        self.blocked: list[dict[int, int]] = [{} for _ in domain.planes]
        """For each plane, the trunks that are not in use, and since when."""
        self._starting: list[dict[int, int]] = [{} for _ in domain.planes]
        """For each plane, the trunks in use that were just set up, and by when they must be ready."""
        self._rests: list[dict[int, int]] = [{} for _ in domain.planes]
        """For each plane and each trunk that was ever lost, how long it stays blocked at least."""
        self._returned: list[dict[int, int]] = [{} for _ in domain.planes]
        self._errors = [
            TrunkErrors(domain, plane, port_settings["replay_timer_max"]) for plane in domain.planes
        ]
        self._searched = -LONGEST
        self.weights: dict[int, int] = {}
        """Of the traffic classes that jobs have reserved."""
        self.on_change: list[Callable[[Plane, bool], object]] = []
        """Called after a plane's routes have changed, with whether a trunk was lost."""
        self.on_spine: list[Callable[[Plane, Switch], object]] = []
        """Called to fill the tables of a spine that is being set up."""

    @property
    def all_up(self) -> bool:
        """Whether every trunk is ready and in use."""
        return not any(self.blocked) and not any(self._starting)

    def spines_between(self, plane: int, leaves: Iterable[int]) -> list[int]:
        """The spines that have a trunk in use to each of `leaves`."""
        wanted, topology = set(leaves), self._topology
        lost = {spine for leaf, spine in map(topology.joined_by, self.blocked[plane]) if leaf in wanted}
        return [spine for spine in range(topology.spines) if spine not in lost]

    def is_split(self, plane: int) -> bool:
        """Whether no spine of a plane joins all its leaves."""
        return bool(self.blocked[plane]) and not self.spines_between(plane, range(self._topology.leaves))

    def set_up(self, plane: Plane) -> None:
        """Give every port its settings and its role. A leaf that was not reset keeps its links up."""
        topology, number = self._topology, plane.number
        ends = list(map(topology.end, topology.ports))
        for index, leaf in enumerate(plane.leaves):
            edges = [end.port for end in ends if end.switch == index]
            if not topology.spines:
                leaf.set_fresh_ports(edges, self._settings)
                continue
            spray = int(self._domain.setup.uplink == "packet")
            uplinks = range(topology.edge_ports, topology.edge_ports + topology.spines)
            leaf.set_fresh_ports([*edges, *uplinks], {**self._settings, "leaf": index, "spray": spray})
            leaf.set_ports(
                uplinks,
                {**self._weight_settings, "irq_enable": self._errors[number].causes, "role": Role.UPLINK},
            )
            leaf.set_ports(edges, {"role": Role.EDGE})
        plane.working_spines.clear()
        self._errors[number].forget()
        for spine in range(topology.spines):
            self._set_up_spine(plane, spine, restart=False)
        self._route(plane, self.blocked[number], "path_block")
        deadline = self._domain.loop.now + self._domain.timing.retry
        self._starting[number] = {t: deadline for t in topology.trunks if t not in self.blocked[number]}

    def check(self, plane: Plane) -> None:
        """Look at every spine, and set up again one that was reset or has come back."""

        def check_one(spine: int, switch: Switch) -> None:
            if switch.was_reset():
                plane.working_spines.discard(spine)

        for spine in range(self._topology.spines):
            plane.each_spine(partial(check_one, spine), [spine])
        if lost := [spine for spine in range(self._topology.spines) if spine not in plane.working_spines]:
            self._lose(plane, [trunk for spine in lost for trunk in self._of_spine(spine)])
            for spine in lost:
                self._set_up_spine(plane, spine, restart=True)
        for trunk in self._errors[plane.number].tripped():
            # With no spine beside it that joins all leaves, a bad trunk is better than none.
            whole = self.spines_between(plane.number, range(self._topology.leaves))
            if set(whole) - {self._topology.joined_by(trunk)[1]}:
                self._lose(plane, [trunk])
        self.look(plane)

    def look(self, plane: Plane) -> None:
        """Read the trunks that are starting or blocked, and use those that are ready."""
        starting, blocked, now = (
            self._starting[plane.number],
            self.blocked[plane.number],
            self._domain.loop.now,
        )
        for trunk in [trunk for trunk in starting if self._is_ready(plane, trunk)]:
            del starting[trunk]
        self._lose(plane, [trunk for trunk, deadline in starting.items() if deadline <= now])
        rested = [
            trunk for trunk, since in blocked.items() if now - since >= self._rests[plane.number][trunk]
        ]
        if back := [trunk for trunk in rested if self._is_ready(plane, trunk)]:
            self._route(plane, back, "path_unblock")
            for trunk in back:
                del blocked[trunk]
                self._returned[plane.number][trunk] = now
            self._changed(plane, worse=False)

    def take_interrupts(self, plane: Plane, trunks: list[int]) -> list[int]:
        """Serve the leaves' ends of these trunks. Returns those that have flushed, and so lost frames."""
        errors = self._errors[plane.number]
        flushed = [trunk for trunk in trunks if plane.read("irq_cause", trunk) & errors.flush]
        plane.set_ports(flushed, {"irq_cause": errors.flush})
        self._lose(plane, flushed)
        for trunk in trunks:
            errors.watch(trunk)
        return flushed

    def suspect(self) -> None:
        """Some work has fallen silent. A trunk that flaps too fast to pass a frame shows no other sign."""
        domain = self._domain
        if self._topology.spines and domain.loop.now - self._searched >= domain.timing.suspicion // 2:
            self._searched = domain.loop.now
            domain.each_plane(lambda plane: self._errors[plane.number].find_flaps(self._topology.trunks))

    def set_weight(self, traffic_class: int, weight: int | None) -> None:
        """Give a class this weight at both ends of every trunk, or with None the one that it had at first."""
        name = f"class_weight{traffic_class}"
        values = {name: port_registers(self._domain.config)[name].reset if weight is None else weight}
        self.weights.pop(traffic_class, None)
        if weight is not None:
            self.weights[traffic_class] = weight

        def write(plane: Plane) -> None:
            plane.set_ports(self._topology.trunks, values)
            plane.each_spine(partial(Switch.set_ports, ports=range(self._topology.leaves), values=values))

        self._domain.each_plane(write)

    @property
    def _weight_settings(self) -> dict[str, int]:
        return {f"class_weight{number}": weight for number, weight in self.weights.items()}

    def set_service(self, plane: Plane, trunk: int, *, in_service: bool) -> None:
        """Take a trunk out of service, or put it back."""
        (plane.out_of_service.discard if in_service else plane.out_of_service.add)(trunk)
        action = self._enable if in_service else self._lose
        self._domain.each_plane(lambda _: action(plane, [trunk]), [plane])

    def _lose(self, plane: Plane, trunks: list[int]) -> None:
        blocked, loop = self.blocked[plane.number], self._domain.loop
        if not (trunks := [trunk for trunk in trunks if trunk not in blocked]):
            return
        for trunk in trunks:
            self._starting[plane.number].pop(trunk, None)
            blocked[trunk] = loop.now
            self._rests[plane.number][trunk] = self._next_rest(plane.number, trunk)
        self._route(plane, trunks, "path_block")
        # Frames that wait for a dead trunk hold the credits of everything behind them, at both its ends.
        self._set_both_ends(plane, trunks, {"port_enable": 0})
        enable = partial(self._domain.each_plane, partial(self._enable, trunks=trunks), [plane])
        loop.call_later(self._domain.timing.round_trip, enable)
        self._changed(plane, worse=True)

    def _next_rest(self, plane: int, trunk: int) -> int:
        """Twice the last, if the trunk has failed again soon. Each loss costs the groups a new binding."""
        timing, served = (
            self._domain.timing,
            self._domain.loop.now - self._returned[plane].get(trunk, -LONGEST),
        )
        return min(2 * self._rests[plane][trunk], timing.timeout) if served < timing.timeout else timing.retry

    def _enable(self, plane: Plane, trunks: list[int]) -> None:
        self._set_both_ends(
            plane, [each for each in trunks if each not in plane.out_of_service], {"port_enable": 1}
        )

    def _changed(self, plane: Plane, *, worse: bool) -> None:
        for listener in self.on_change:
            listener(plane, worse)

    def _route(self, plane: Plane, trunks: Iterable[int], command: str) -> None:
        """A trunk's leaf avoids its spine for every other leaf, and every other leaf for that one."""
        topology = self._topology
        pairs = [topology.joined_by(trunk) for trunk in trunks]
        others = {topology.joined_by(each) for each in self.blocked[plane.number]}.difference(pairs)
        for index, leaf in enumerate(plane.leaves if pairs else ()):
            leaf.select(range(topology.edge_ports))
            paths = {
                (target, spine)
                for lost, spine in pairs
                for target in (range(topology.leaves) if lost == index else (lost,))
                if target != index and not {(target, spine), (index, spine)} & others
            }
            for target, spine in sorted(paths):
                leaf.command(command, leaf=target, spine=spine)

    def _set_up_spine(self, plane: Plane, spine: int, *, restart: bool) -> None:
        def set_up(switch: Switch) -> None:
            switch.claim()
            for listener in self.on_spine:
                listener(plane, switch)
            settings = self._settings | self._weight_settings | {"irq_enable": 0, "role": Role.DOWNLINK}
            switch.set_fresh_ports(range(self._topology.leaves), settings)

        plane.working_spines.add(spine)
        plane.each_spine(set_up, [spine])
        if restart and spine in plane.working_spines:
            # The leaves' ends would go on from their old state, and lose their first frames.
            trunks, loop = self._of_spine(spine), self._domain.loop
            plane.spine_resets[spine] += 1
            plane.set_ports(trunks, _LINK_OFF)
            self.blocked[plane.number].update(dict.fromkeys(trunks, loop.now))
            turn_on = partial(Plane.set_ports, ports=trunks, values=dict.fromkeys(_LINK_OFF, 1))
            loop.call_later(
                self._domain.timing.link_round_trip, partial(self._domain.each_plane, turn_on, [plane])
            )

    def _of_spine(self, spine: int) -> list[int]:
        return [self._topology.trunk(leaf, spine) for leaf in range(self._topology.leaves)]

    def _set_both_ends(self, plane: Plane, trunks: list[int], values: Mapping[str, int]) -> None:
        plane.set_ports(trunks, values)
        for leaf, spine in map(self._topology.joined_by, trunks):
            plane.each_spine(partial(Switch.set_ports, ports=[leaf], values=values), [spine])

    def _is_ready(self, plane: Plane, trunk: int) -> bool:
        leaf, spine = self._topology.joined_by(trunk)
        ready: list[int] = []
        if trunk not in plane.out_of_service:
            # A spine that was reset is ready as a plain link, but has no role.
            plane.each_spine(
                lambda switch: ready.append(switch.read("ready", leaf) and switch.read("role", leaf)), [spine]
            )
        return any(ready) and bool(plane.read("ready", trunk))
