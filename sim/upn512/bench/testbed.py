"""The fabric that a benchmark measures."""

import logging
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from upn512.engine import Cluster
from upn512.engine.factory import ENGINES, check_fabric
from upn512.engine.line import Line
from upn512.engine.sizing import sizing_warnings
from upn512.engine.xpus import MEMORY_LATENCY, check_memory_latency, hardware_xpus
from upn512.host.collectives.sizes import Sizing, slots_needed
from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.config import plain, whole
from upn512.protocol.presets import DEFAULT_PRESET, find_preset
from upn512.protocol.topology import Topology

ESTIMATE = "estimate"
"""In place of an engine: closed-form times, with nothing simulated."""

_CLUSTER_ARGUMENTS = ("engine", "planes", "ber", "link_delay", "clock_mhz", "seed", "raw_ber", "ppm")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Testbed:
    """A switch, its links and an engine. Each measurement opens a cluster of its own from it."""

    __test__ = False  # pytest would otherwise collect the class by its name

    config: SwitchConfig = field(default_factory=SwitchConfig)
    engine: str = "rtl"
    planes: int = 1
    ber: float = 0.0
    link_delay: int = DEFAULT_PRESET.link_delay
    clock_mhz: float = DEFAULT_PRESET.clock_mhz
    seed: int = 1
    slots: int | None = None
    """Fixes the measured group's slots in each engine. By default it takes what it needs of the switch's."""
    management_delay: int | None = None
    raw_ber: float = 0.0
    ppm: float = 0.0
    uplink: str = "packet"
    xpu: str = "python"
    memory_latency: int = MEMORY_LATENCY

    def __post_init__(self) -> None:
        for each in fields(self):
            object.__setattr__(self, each.name, plain(getattr(self, each.name)))
        if self.engine not in (*ENGINES, ESTIMATE):
            raise InputError(f"the engine must be {', '.join(ENGINES)} or {ESTIMATE}, not {self.engine!r}")
        Line.of(self.config, self.clock_mhz, ber=self.ber, raw_ber=self.raw_ber, ppm=self.ppm)
        check_fabric(planes=self.planes, ber=self.ber, link_delay=self.link_delay, seed=self.seed)
        hardware_xpus(self.xpu, self.config, Topology.of(self.config, self.planes), self.engine)
        check_memory_latency(self.memory_latency)
        if not 1 <= whole("slots", self.group_slots) <= self.config.slots:
            raise InputError(f"slots must be from 1 to {self.config.slots}, not {self.slots}")

    @classmethod
    def preset(cls, name: str, *, ports: int = 8, **changes: Any) -> Self:
        """The testbed of a preset, with `changes` to its fields."""
        preset = find_preset(name)
        chosen: dict[str, Any] = {"link_delay": preset.link_delay, "clock_mhz": preset.clock_mhz} | changes
        return cls(SwitchConfig.preset(name, link_delay=chosen["link_delay"], ports=ports), **chosen)

    def on(self, engine: str) -> Self:
        """The same fabric on another engine."""
        return replace(self, engine=engine)

    def open(self, **more: Any) -> Cluster:
        """A new cluster. `more` adds to its arguments."""
        arguments = {
            name: getattr(self, name)
            for name in (*_CLUSTER_ARGUMENTS, "management_delay", "uplink", "xpu", "memory_latency")
        }
        return Cluster(self.config, **arguments | more)

    @property
    def group_slots(self) -> int:
        """The most slots that the measured group may use in each engine."""
        return self.config.slots if self.slots is None else self.slots

    def sizing(self, ranks: int, spread: int = 0) -> Sizing:
        """How the measured group cuts its data. `spread` is as in `Sizing`."""
        slots = self.slots or slots_needed(self.config, ranks, self.link_delay)
        return Sizing(self.config, ranks, self.planes, slots, self.link_delay, spread)

    @property
    def link_gbps(self) -> float:
        """The line rate of one link, in 10^9 bits a second."""
        return self.config.line_mode.gbps if self.config.phy else self.config.width * self.clock_mhz / 1000

    @property
    def rate(self) -> str:
        """The line rate in words."""
        phy = f"{self.config.phy}, " if self.config.phy else ""
        return f"{self.link_gbps:g} Gb/s ({phy}{self.config.width} bits at {self.clock_mhz:g} MHz)"

    @property
    def warnings(self) -> list[str]:
        """What keeps these links below line rate, whichever engine runs."""
        return sizing_warnings(self.config, self.link_delay)

    def warn(self) -> None:
        """Log the warnings."""
        for warning in self.warnings:
            _log.warning("warning: %s", warning)

    def gigabytes_per_second(self, nbytes: float, cycles: int) -> float:
        """A rate in 10^9 bytes a second; 0 for an operation that took no time."""
        return nbytes * self.clock_mhz / cycles / 1e3 if cycles else 0.0

    def of_line_rate(self, nbytes: float, cycles: int) -> float:
        """The same rate as a fraction of what an xPU's links carry together."""
        return nbytes / (cycles * self.config.line_bytes(self.clock_mhz) * self.planes) if cycles else 0.0

    @property
    def link(self) -> dict[str, float]:
        """The rate and the delay, which go with every figure."""
        return {"link_gbps": self.link_gbps, "link_delay": self.link_delay}

    def summary(self) -> dict[str, object]:
        """The conditions of a measurement, as a report gives them."""
        chosen = {name: getattr(self, name) for name in (*_CLUSTER_ARGUMENTS, "link_gbps", "warnings")}
        chosen |= {"xpu": self.xpu} | ({"memory_latency": self.memory_latency} if self.xpu == "rtl" else {})
        if self.config.leaves:
            chosen |= {"leaves": self.config.leaves, "spines": self.config.spines, "uplink": self.uplink}
        return {"ports": self.config.ports, "width": self.config.width, "phy": self.config.phy, **chosen}

    def __str__(self) -> str:
        words = [f"{self.config.ports} ports of {self.rate}"]
        if self.config.leaves:
            tiers = (
                f"{self.config.leaves} leaves and {self.config.spines} spine{'s' * (self.config.spines > 1)}"
            )
            words = [f"{tiers} with {words[0]}", f"uplinks by {self.uplink}"]
        if self.planes > 1:
            words.append(f"{self.planes} planes")
        words.append(f"link delay {self.link_delay}")
        if self.xpu == "rtl":
            words.append(f"RTL xPUs with memory latency {self.memory_latency}")
        if self.ber:
            words.append(f"bit error rate {self.ber:g}")
        if self.raw_ber:
            words.append(f"raw bit error rate {self.raw_ber:g}")
        if self.ppm:
            words.append(f"{self.ppm:g} ppm")
        return f"{self.engine}: {', '.join(words)}"
