"""The fabric of a scenario, and its faults."""

from random import Random
from typing import NamedTuple

from upn512.engine import Cluster, faults
from upn512.engine.faults import Direction, Fault
from upn512.host.runtime.timing import Timing
from upn512.protocol import DType, SwitchConfig
from upn512.protocol.topology import Topology

CONFIGS = (
    SwitchConfig(ports=4),
    SwitchConfig(ports=3, width=256),
    SwitchConfig(
        ports=5, width=256, slots=3, slot_bytes=128, max_frame_bytes=299, buffer_bytes=1408, replay_bytes=1024
    ),
)
"""The default, a wide one, and one whose buffers and slots are scarce. Each costs the RTL one build."""
TIERED = SwitchConfig(
    ports=4, leaves=3, spines=2, width=128, groups=32, dtypes=(DType.BF16, DType.FP32, DType.INT32)
)
"""Each of a scenario's four groups can take five entries, with those that `hierarchical` makes."""
LINK_DELAYS = (0, 16, 16, 200, 700)
REPLAY_LIMIT = 3
"""Low, so that a short burst flushes a link."""
KINDS = ("burst", "noise", "flush", "flap", "fast_flap", "link", "plane", "reset", "rank")


class Setting(NamedTuple):
    """What a scenario's cluster is made with."""

    config: SwitchConfig
    planes: int
    link_delay: int
    management_delay: int
    timeout: int
    ber: float
    balance: str
    cut_through: bool
    uplink: str = "packet"
    xpu: str | tuple[str, ...] = "python"

    @property
    def topology(self) -> Topology:
        return Topology.of(self.config, self.planes)

    @property
    def busy_cycles(self) -> int:
        """Operations start, and faults strike, within this time."""
        return self.timeout // 6

    @property
    def brief_cycles(self) -> int:
        """A fault that is over by then excuses no failure."""
        return self.timeout // 3

    def cluster(self, engine: str, seed: int) -> Cluster:
        """A cluster with this setting."""
        return Cluster(engine=engine, seed=seed, **self._asdict())


def draw_setting(rng: Random, *, tiers: bool = False, rtl_xpus: bool = False) -> Setting:
    """A fabric whose timeout is a quarter of its default, so that scenarios stay short."""
    config, link_delay = TIERED if tiers else rng.choice(CONFIGS), rng.choice(LINK_DELAYS)
    config = CONFIGS[0] if rtl_xpus else config
    timing = Timing.of(config, config.xpus, link_delay, 0)
    setting = Setting(
        config,
        rng.choice((1, 1, 1, 2) if tiers else (1, 2, 2, 2)),
        link_delay,
        rng.choice((0, timing.round_trip // 12, timing.round_trip // 4)),
        timing.timeout // 4,
        rng.choice((0, 0, 1e-6)),
        rng.choice(("packet", "packet", "flowlet")),
        rng.random() < 0.3,
        rng.choice(("packet", "hash")) if tiers else "packet",
    )
    if not rtl_xpus:
        return setting
    others = rng.choice((("rtl",), ("rtl", "python")))
    return setting._replace(xpu=("rtl", *(rng.choice(others) for _ in range(config.xpus - 1))))


class Incident(NamedTuple):
    """A fault at `cycle`. `repair` undoes it, after `lasts` cycles or else when the operations have ended."""

    kind: str
    cycle: int
    fault: Fault
    repair: Fault | None = None
    lasts: int | None = None

    @property
    def plane(self) -> int | None:
        """The plane that it strikes, or None for all."""
        return getattr(self.fault, "plane", None)

    def spine(self, topology: Topology) -> int | None:
        """The spine that it strikes, or one of whose trunks."""
        port = getattr(self.fault, "port", -1)
        return topology.joined_by(port)[1] if port in topology.trunks else getattr(self.fault, "spine", None)

    @property
    def duration(self) -> int | None:
        """Cycles until the fault is over by itself, or None if it stays."""
        match self.fault:
            case faults.Burst(cycles=cycles):
                return cycles
            case faults.Flap(period=period, count=count):
                return period * count
            case faults.SwitchReset():
                return 0
        return self.lasts


def draw_incident(rng: Random, setting: Setting) -> Incident:
    """One fault of any kind."""
    timeout = setting.timeout
    trunks = setting.topology.trunks
    kind, cycle = rng.choice(KINDS + ("spine", "link") * bool(trunks)), rng.randrange(setting.busy_cycles)
    port, plane = rng.randrange(setting.config.xpus), rng.randrange(setting.planes)
    if trunks and kind != "rank" and rng.random() < 0.75:
        port = rng.choice(trunks)
    way = rng.choice((Direction.UP, Direction.DOWN, Direction.BOTH))
    # A repair at about the timeout finds some hosts still trying, while others have given up.
    near_timeout = rng.randrange(timeout * 3 // 4, timeout * 3 // 2)
    lasts = rng.choice((None, near_timeout, rng.randrange(1, 300), rng.randrange(1, timeout // 4)))
    match kind:
        case "burst":
            cycles, ber = rng.randrange(1, timeout // 16), rng.choice((1e-4, 1e-2, 0.5))
            return Incident(kind, cycle, faults.Burst(port, cycles, plane, way, ber))
        case "noise":
            noise = faults.ErrorRate(port, rng.choice((1e-4, 1e-3, 1e-2)), plane, way)
            return Incident(kind, cycle, noise, faults.ErrorRate(port, setting.ber, plane), lasts)
        case "flush":
            return Incident(kind, cycle, faults.Burst(port, setting.brief_cycles, plane, way))
        case "flap":
            down = rng.choice((rng.randrange(1, 100), rng.randrange(1, timeout // 7)))
            period = down + rng.randrange(1, timeout // 16)
            return Incident(kind, cycle, faults.Flap(port, down, period, rng.randint(1, 3), plane, way))
        case "fast_flap":
            period = rng.randrange(20, timeout // 16)
            count = rng.randrange(timeout // 4, 3 * timeout) // period
            return Incident(
                kind, cycle, faults.Flap(port, rng.randrange(1, period), period, count, plane, way)
            )
        case "link":
            return Incident(kind, cycle, faults.LinkDown(port, plane, way), faults.LinkUp(port, plane), lasts)
        case "plane":
            return Incident(kind, cycle, faults.PlaneDown(plane), faults.PlaneUp(plane), lasts)
        case "spine":
            spine = rng.randrange(setting.config.spines)
            return Incident(kind, cycle, faults.SpineDown(spine, plane), faults.SpineUp(spine, plane), lasts)
        case "reset":
            return Incident(kind, cycle, faults.SwitchReset(plane))
        case _:
            return Incident(kind, cycle, faults.Silence(port), faults.Resume(port), lasts)
