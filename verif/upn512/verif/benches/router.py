"""The router of a leaf or a spine, compared with its golden model in every cycle."""

from collections import deque
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

from upn512.model.cycle import Beat, split_beats
from upn512.model.portsets import set_of
from upn512.model.router import Router as RouterModel
from upn512.protocol.config import VCS
from upn512.protocol.events import ROUTER_EVENTS
from upn512.protocol.tiers import MARK_BIT, MARK_BYTE, Role
from upn512.rtl.common.beats import beat_layout
from upn512.rtl.common.events import events_layout
from upn512.rtl.common.paths import place_layout
from upn512.rtl.ingress.parser import address_route_layout, route_layout
from upn512.rtl.ingress.router import ROUTER_LATENCY, PathCommand, Router, router_settings
from upn512.verif.agents.beats import BeatCodec
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.environment import Environment
from upn512.verif.kit.pins import Pin, StructPin

_FLAGS = ("forward", "contribute", "early")


class _Cycle(NamedTuple):
    """One beat as the parser gives it, and what the rules make of it."""

    beat: Beat
    addressed: dict[str, int]
    route: dict[str, int]
    dropped: bool


class RouterEnv(Environment):
    """Starts each test as a port without a role. Settings and tables change between frames."""

    def build_phase(self) -> None:
        dut, config = self.dut, self.config
        self._pins = {name: Pin(dut, name) for name in ("number", "cut_through", "waiting", "buffer_cells")}
        self._settings = StructPin(dut, "settings", router_settings(config))
        self._command = StructPin(dut, "command", PathCommand)
        self._addressed = StructPin(dut, "addressed", address_route_layout(config))
        self._route = StructPin(dut, "route", route_layout(config))
        self._place = StructPin(dut, "place", place_layout(config))
        self._events = StructPin(dut, "events", events_layout(ROUTER_EVENTS))
        self._in, self._out = (
            BeatCodec(StructPin(dut, name, beat_layout(config)), config, self.random) for name in "io"
        )
        self.port = 0

    def restart(self) -> None:
        self.model = RouterModel(self.config, self.port)
        self.mark_cells = self.cells = self.mark_cycles = self.cut_through = self.waiting = self.marks = 0
        self._since: dict[int, int] = {}
        """For each bit of `waiting` that is set, the cycle in which it rose."""
        self._queue: deque[_Cycle | None] = deque()
        self._inside: deque[tuple[_Cycle | None, int]] = deque([(None, 0)] * ROUTER_LATENCY)
        self._ordered: dict[str, int] = {}
        self.drive()

    async def become(self, role: Role, leaf: int, port: int, *, spray: bool = False) -> None:
        """Start afresh as this port."""
        self.port = port
        await self.reset()
        await self.cycles(1)
        self.model.configure(role, leaf, spray)
        await self.cycles(3)
        if role is Role.EDGE:
            self.compare("address", self.model.address, self._place.field("address"))

    async def command(self, name: str, number: int, spine: int = 0) -> None:
        """Give a command about a leaf or an xPU."""
        await self.drain()
        self._ordered = {name: 1, "number": number, "spine": spine}
        about = {"leaf" if name.startswith("path") else "target": number}
        self.model.command(name, spine * (name != "plan_unbind"), **about)
        await self.cycles(2)

    def send(
        self, xpus: int | set[int], *, kind: str = "forward", tagged: bool = False, cos: int = -1
    ) -> int:
        """Queue a frame for one xPU or a set. Returns the ports that it should take."""
        config, random, model = self.config, self.random, self.model
        tclass, vc = divmod(random.randrange(VCS * config.traffic_classes) if cos < 0 else cos, VCS)
        multicast = isinstance(xpus, set)
        target = xpus if isinstance(xpus, int) else random.getrandbits((config.xpus - 1).bit_length())
        wanted = set_of(xpus if isinstance(xpus, set) else [xpus])
        path = model.route(wanted, target, vc, None if multicast else model.plans.get(target))
        at_home = model.role is not Role.DOWNLINK and bool(wanted & model.own_leaf)
        common = {"multicast": int(multicast), "tclass": tclass}
        addressed = common | {
            "ports": wanted if multicast else random.getrandbits(config.xpus),
            "port": target,
        }
        ports = {"ports": path.ports} if multicast else {"port": path.ports.bit_length() - 1}
        data = bytearray(random.randbytes(random.randint(60, 60 + 3 * config.beat_bytes)))
        data[MARK_BYTE] &= ~(1 << MARK_BIT)
        beats = split_beats(bytes(data), config.beat_bytes, vc, bad=kind == "bad")
        for index, beat in enumerate(beats):
            header = index == MARK_BYTE // config.beat_bytes and not multicast
            flags = {name: int(beat.last and kind == name) for name in _FLAGS}
            flags["early"] = int(header and not beat.last and random.random() < 0.5)
            good = flags["forward"] or flags["contribute"]
            route = {
                "forward": int(bool(good and path.ports and not (flags["contribute"] and at_home))),
                "contribute": int(bool(flags["contribute"] and at_home and path.ports)),
                "early": int(bool(flags["early"] and path.ports & self.cut_through)),
            }
            if any(route.values()) or (header and tagged and path.ports):
                route |= common | ports
            given = addressed | flags | {"tagged": int(header and tagged)}
            self._queue.append(_Cycle(beat, given, route, bool(good and path.stranded)))
        self._queue += [None] * random.choice([0, 0, 1, 4])
        if kind != "bad":
            model.take_turn(vc, path.turn)
        return path.ports

    def drive(self) -> None:
        model, random = self.model, self.random
        self._settings.drive(
            self._settings.pack(
                role=model.role,
                leaf=model.leaf,
                spray=model.spray,
                mark_cycles=self.mark_cycles,
                mark_cells=self.mark_cells,
            )
        )
        self._command.drive(
            self._command.pack(
                **{"number": random.getrandbits(3), "spine": random.getrandbits(1)} | self._ordered
            )
        )
        self._ordered = {}
        for name, value in (
            ("number", self.port),
            ("cut_through", self.cut_through),
            ("waiting", self.waiting),
            ("buffer_cells", self.cells),
        ):
            self._pins[name].drive(value)
        bits = [bit for bit in range(self.waiting.bit_length()) if self.waiting >> bit & 1]
        self._since = {bit: self._since.get(bit, self.cycle) for bit in bits}
        self._driven = cycle = self._queue.popleft() if self._queue else None
        idle = {"port": self.random.getrandbits(16), "multicast": self.random.getrandbits(1)}
        self._addressed.drive(self._addressed.pack(**(cycle.addressed if cycle else idle)))
        self.context.pins["i"].drive(self._in.pack(cycle.beat if cycle else None))

    def sample(self) -> None:
        self._inside.append((self._driven, self._stood(self._driven)))
        dropping = self._inside[1][0]
        self.compare("drop_route", int(bool(dropping and dropping.dropped)), self._events.field("drop_route"))
        cycle, stood = self._inside.popleft()
        route = cycle.route if cycle else dict.fromkeys(_FLAGS, 0)
        self.compare("route", route, self._route.fields(*route), self.port)
        marked, beat = self._events.field("marked_frames"), cycle.beat if cycle else None
        # A queue stands after one to two periods, give or take the pipeline.
        if not stood or not self.mark_cycles or stood < self.mark_cycles - ROUTER_LATENCY:
            self.compare("mark", 0, marked, self.port)
        elif stood > 2 * self.mark_cycles + ROUTER_LATENCY:
            self.compare("mark", 1, marked, self.port)
        if marked and beat:
            data = bytearray(beat.data)
            data[MARK_BYTE % self.config.beat_bytes] |= 1 << MARK_BIT
            beat, self.marks = beat._replace(data=bytes(data)), self.marks + 1
        self.compare("beat", beat, self._out.read(), self.port)

    def _stood(self, cycle: _Cycle | None) -> int:
        """For a beat that may be marked: the cycles for which its queue has held a frame."""
        if (
            cycle is None
            or not cycle.addressed["tagged"]
            or "port" not in cycle.route
            or self.cells < self.mark_cells
        ):
            return 0
        bit = (cycle.route["tclass"] * VCS + cycle.beat.vc) * self.config.ports + cycle.route["port"]
        return self.cycle - self._since.get(bit, self.cycle)

    def waits(self) -> Iterable[str]:
        if self._queue or self._driven or any(cycle for cycle, _ in self._inside):
            yield f"port {self.port} has {len(self._queue)} more beats to route"

    async def traffic(self, frames: int) -> None:
        """Frames of every kind, to any xPU or set of them."""
        random, xpus = self.random, range(self.config.xpus)
        self.cut_through = random.getrandbits(self.config.ports)
        await self.cycles(1)
        for _ in range(frames):
            kind = random.choice(["forward", "forward", "contribute", "bad"])
            several = set(random.sample(xpus, random.choice([1, 2, random.randint(1, len(xpus))])))
            self.send(
                several if kind == "forward" and random.random() < 0.4 else random.choice(xpus), kind=kind
            )
        await self.drain()


BENCH = Bench("router", Router, RouterEnv, ("tiers", "tiers_tiled"))


@BENCH.test(leaves=3)
async def every_role(env: RouterEnv) -> None:
    """Each port of each leaf and of a spine sends frames down, or up once. One without a role drops."""
    config = env.config
    places = [
        (Role.EDGE if port < config.edge_ports else Role.UPLINK, leaf, port)
        for leaf, port in product(range(config.leaves), range(config.ports))
    ]
    for role, leaf, port in [
        *places,
        *((Role.DOWNLINK, 0, p) for p in range(config.leaves)),
        (Role.UNUSED, 0, 0),
    ]:
        await env.become(role, leaf, port, spray=env.random.random() < 0.5)
        await env.traffic(25)
        env.cover(f"W4.{role.name.lower()}", "W5.multicast")


@BENCH.test(leaves=3)
async def blocked_and_planned_paths(env: RouterEnv) -> None:
    """Paths are blocked and planned at random, also for leaves, spines and xPUs that do not exist."""
    config, random = env.config, env.random
    for spray in (False, True):
        await env.become(
            Role.EDGE, random.randrange(config.leaves), random.randrange(config.edge_ports), spray=spray
        )
        for _ in range(70):
            name = random.choice(["path_block", "path_unblock", "path_unblock", "plan_bind", "plan_unbind"])
            numbers = config.leaves if name.startswith("path") else config.xpus
            number, spine = random.randrange(numbers + 1), random.randrange(config.spines + 1)
            stray = (random.random() < 0.2) << random.randrange(1, 16)
            await env.command(name, *random.choice([(number | stray, spine), (number, spine | stray)]))
            await env.traffic(6)
    env.cover("W6.blocked", "W8.planned")


@BENCH.test(leaves=3)
async def uplinks_in_turn_and_by_hash(env: RouterEnv) -> None:
    """Sprayed frames load the open uplinks alike, until all are blocked. A hashed flow keeps one."""
    config = env.config
    far = config.xpus - 1
    await env.become(Role.EDGE, 0, 0, spray=True)
    for blocked in range(config.spines + 1):
        taken = [env.send(far, cos=0) for _ in range(6 * max(1, config.spines - blocked))]
        env.compare("uplinks in use", max(1, config.spines - blocked), len(set(taken)))
        env.compare("frames on each", {6}, {taken.count(ports) for ports in taken})
        await env.command("path_block", config.leaves - 1, blocked)
    env.compare("ports with every spine blocked", 0, taken[0])
    await env.become(Role.EDGE, 0, 0)
    env.compare("uplinks of one hashed flow", 1, len({env.send(far) for _ in range(8)}))
    await env.drain()
    env.cover("W7.in_turn", "W7.hashed", "W6.stranded")


@BENCH.test(leaves=3)
async def marks(env: RouterEnv) -> None:
    """A tagged frame whose own queue stands in a full buffer is marked, unless `mark_cycles` is 0."""
    config, random = env.config, env.random
    queues = VCS * config.traffic_classes * config.ports
    for period in (0, 9, 22, 64, 0x8001):
        await env.become(Role.EDGE, 1, 0, spray=True)
        env.mark_cycles = period
        await env.cycles(2)
        for _ in range(20):
            env.mark_cells = random.getrandbits(random.choice([3, 16]))
            env.cells = env.mark_cells + random.choice([0, 0, 1, -1]) ^ random.choice(
                [0, 1 << random.randrange(16)]
            )
            env.cells &= 0xFFFF
            env.waiting = env.waiting & random.getrandbits(queues) | random.getrandbits(queues)
            for _ in range(random.randint(1, 25)):
                env.send(random.randrange(config.xpus), tagged=random.random() < 0.8)
            await env.drain()
        env.compare(f"any mark with a period of {period}", 0 < period < 100, env.marks > 0)
    # No queue stands that has held a frame for less than a period.
    await env.become(Role.EDGE, 1, 0, spray=True)
    env.mark_cycles = 40
    for _ in range(8 * queues):
        env.waiting = (1 << queues) - 1
        for _ in range(3):
            env.send(random.randrange(config.xpus), tagged=True)
        await env.drain()
        env.waiting = 0
        await env.cycles(random.randint(2, 5))
    env.cover("W11.marked", "W11.off")
