"""An xPU in RTL among golden ones: its links lead to the switch's timed model, and on to Python xPUs."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from functools import wraps
from typing import Any

from cocotb.task import bridge, resume

from upn512.engine.hosts import Hosts
from upn512.engine.model import ModelEngine
from upn512.host.api import Device, Group
from upn512.host.driver import Driver
from upn512.host.interface.hardware import Arrival
from upn512.host.interface.setup import Setup
from upn512.host.runtime.loop import Handle
from upn512.host.runtime.timing import Timing
from upn512.model.link import Delivery
from upn512.protocol.link import fabric_settings
from upn512.protocol.presets import DEFAULT_PRESET
from upn512.protocol.shim import SHIM_FIELDS, Kind
from upn512.protocol.transport import Opcode, Segment
from upn512.rtl.link.layouts import EVENTS_LAYOUT
from upn512.verif.agents.ports import PortsAgent, Transmit
from upn512.verif.kit.environment import Environment
from upn512.verif.kit.part import Listener

from .buses import XpuBuses

PLANES = 2
OWN = 1
"""The number of the xPU under test."""
_STEP_CYCLES, _LINK_DELAY, _MANAGEMENT_CYCLES, _TIMEOUT = 8, 40, 20, 16_000

Filter = Callable[[int, bytes], int]
"""Given a frame's plane and bytes, how many copies of it go on."""


def label(frame: bytes) -> str:
    """A frame's opcode, or its shim's kind."""
    segment = Segment.decode(frame)
    return (
        f"slot_{Kind(SHIM_FIELDS['kind'].read(frame)).name}"
        if segment is None
        else Opcode(segment.opcode).name
    )


def losing(name: str, count: int = 1, copies: int = 0) -> Filter:
    """A filter that passes that many `copies` of the first `count` frames with this `label`."""
    left = [copies] * count
    return lambda _, frame: left.pop() if left and label(frame) == name else 1


class _Fabric(ModelEngine):
    """Keeps in step with the simulator, and passes the frames of one port to and from the design."""

    environment: "XpuEnv"

    def run(self, until: int, low_water: int = 0) -> list[Arrival]:
        began = self.now
        arrivals = super().run(min(until, began + _STEP_CYCLES), low_water)
        self.environment.exchange([each for each in arrivals if each.port == OWN], self.now - began)
        return [each for each in arrivals if each.port != OWN]

    def drained(self) -> list[tuple[int, int, int]]:
        return [queue for queue in super().drained() if queue[1] != OWN]


class XpuEnv(Environment):
    """Tests run in a thread of their own, and use the Python API. `own` is the design and its driver."""

    def build_phase(self) -> None:
        self.buses = XpuBuses.create("buses", self)
        self.link_settings = fabric_settings(self.config, _LINK_DELAY)
        prefixes = [f"p{plane}_" for plane in range(PLANES)]
        self.ports = PortsAgent.create("ports", self, pins=prefixes, link_settings=self.link_settings)
        self._listener = Listener("listener", self, self._left)
        self.halt = self.context.pins["halt"]
        self.halt.drive(0)

    def connect_phase(self) -> None:
        self.ports.left.connect(self._listener)

    def restart(self) -> None:
        self.outward: Filter = lambda *_: 1
        self.inward: Filter = lambda *_: 1
        self.sent: list[tuple[int, Delivery]] = []
        """Every frame from the design, with its plane."""
        self._passed = self._owed_cycles = 0
        self.halted = False
        self.link_status = [0] * PLANES
        self.link_events = [Counter[str]() for _ in range(PLANES)]

    def sample(self) -> None:
        for plane, events in enumerate(self.link_events):
            self.link_status[plane] = self.context.pins[f"p{plane}_status"].read()
            if pulses := self.context.pins[f"p{plane}_events"].read():
                events.update(name for name, field in EVENTS_LAYOUT if pulses >> field.offset & 1)

    def _left(self, item: tuple[int, Delivery]) -> None:
        self.sent.append(item)

    def labels(self, since: int = 0) -> Counter[str]:
        """How many frames of each `label` the design has sent."""
        return Counter(label(delivery.data) for _, delivery in self.sent[since:])

    def exchange(self, arrivals: Iterable[Arrival], cycles: int) -> None:
        """Called in the test's thread: let the design catch up with the model."""
        frames = [
            Transmit(each.plane, each.frame, each.vc)
            for each in arrivals
            for _ in range(self.inward(each.plane, each.frame))
        ]
        self._owed_cycles += cycles
        if frames or self._owed_cycles >= _STEP_CYCLES:
            resume(self._step)(frames)
        for plane, delivery in self.sent[self._passed :]:
            self.compare("a frame from the design is poisoned", False, delivery.poisoned)
            for _ in range(self.outward(plane, delivery.data)):
                self.fabric.send(plane, OWN, delivery.vc, delivery.data)
        self._passed = len(self.sent)

    async def _step(self, frames: list[Transmit]) -> None:
        for frame in frames:
            self.ports.driver.enqueue(frame)
        self.halt.drive(self.halted)
        cycles, self._owed_cycles = self._owed_cycles, 0
        await self.cycles(cycles)

    def bring_up(self) -> None:
        """Start the fabric, its manager and all xPUs."""
        self.fabric = fabric = _Fabric(
            self.config, PLANES, 0, 0.0, 0.0, self.context.seed, DEFAULT_PRESET.clock_mhz
        )
        fabric.environment = self
        for plane in range(PLANES):
            fabric.configure_link(plane, OWN, self.link_settings)
        timing = Timing.of(self.config, self.config.ports, _LINK_DELAY, _MANAGEMENT_CYCLES, _TIMEOUT)
        setup = Setup(self.config, fabric.topology, _LINK_DELAY, timing, hardware=frozenset({OWN}))
        self.hosts = Hosts(fabric, setup, {OWN: self.buses})
        self.loop, self.timing = self.hosts.loop, timing
        self.xpus = [Device(xpu, setup, self.loop) for xpu in self.hosts.xpus]
        self.own, self.peer, self.last = self.xpus[OWN], self.xpus[0], self.xpus[-1]
        driver = self.hosts.xpus[OWN]
        assert isinstance(driver, Driver)
        self.driver = driver

    def group(self, members: Iterable[int], slots: int | None = 2, number: int | None = None) -> Group:
        """As `Cluster.group`."""
        binding = self.hosts.manager.create_group(members, slots, number)
        return Group(binding, self.hosts.xpus, self.hosts.manager, self.hosts.setup, self.loop)

    def wait(self, *handles: Handle[Any]) -> list[Any]:
        """As `Cluster.wait`."""
        return self.loop.gather(handles).wait()

    def pause(self, cycles: int) -> None:
        """Let time pass."""
        self.loop.sleep(cycles).wait()

    def register(self, name: str) -> int:
        """The value of one of the design's registers."""
        values: dict[str, int] = {}
        self.driver.registers.read([name], values.update)
        self.driver.registers.flush()
        return values[name]

    def expect_counts(self, **counts: int) -> None:
        """Compare counters."""
        self.compare("counters", counts, {name: self.register(name) for name in counts})

    def come_to_rest(self) -> None:
        """Everything is acknowledged, every credit is back, and the counter of doorbells is right."""
        for _ in range(40):
            if not self.register("busy") and not self.loop.pending and not any(self.buses.waits()):
                break
            self.pause(100)
        self.expect_counts(busy=0)
        # The driver runs while a register is read, and may ring meanwhile.
        before = self.driver.counters.doorbells
        counted = self.register("doorbells")
        self.within("doorbells", before, self.driver.counters.doorbells, counted)
        self.pause(60)
        for end in self.ports.ends:
            credits = [end.partner.credit_sender.available(vc) for vc in range(2)]
            self.within(
                "the credits that the design has given back",
                self.config.credits - 4,
                self.config.credits,
                min(credits),
            )


def threaded(body: Callable[[XpuEnv], None]) -> Callable[[XpuEnv], Awaitable[None]]:
    """A test whose body may block."""

    def whole(env: XpuEnv) -> None:
        env.bring_up()
        body(env)
        env.come_to_rest()

    @wraps(body)
    async def test(env: XpuEnv) -> None:
        await bridge(whole)(env)
        await env.drain()

    return test
