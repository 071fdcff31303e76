"""A fabric with its xPUs and its manager: the entry point of the Python API."""

import math
from collections.abc import Coroutine, Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, Self, TypeVar

from upn512.host.api import Device, Group, Job
from upn512.host.interface.setup import BALANCING, UPLINKS, Setup
from upn512.host.runtime.checks import items_of, one_of, truth, whole_number
from upn512.host.runtime.loop import Handle
from upn512.host.runtime.timing import LONGEST, MANAGEMENT_NS, Timing
from upn512.protocol import InputError, SwitchConfig, find_preset
from upn512.protocol.presets import DEFAULT_PRESET
from upn512.protocol.topology import Topology

from .capture import Recorder, check_outputs
from .factory import check_fabric, open_fabric
from .faults import Fault, check_fault
from .hosts import Hosts
from .media import Medium, check_clock, find_medium
from .statistics import Statistics, Tally
from .xpus import MEMORY_LATENCY, attach_xpus, check_memory_latency, hardware_xpus

T = TypeVar("T")


class Cluster:
    """xPUs on the ports of one switch, or two tiers of them, for each plane, with links up.

    `config` overrides the `preset`'s switch, and the arguments that name its fields override both.
    `faults` maps each fault to its cycle, counted like `cycles`. docs/api.md describes the rest.
    """

    def __init__(
        self,
        config: SwitchConfig | None = None,
        *,
        preset: str | None = None,
        ports: int | None = None,
        width: int | None = None,
        xpu_ports: Iterable[int] | None = None,
        engine: str = "rtl",
        planes: int = 1,
        ber: float = 0.0,
        link_delay: int | None = None,
        medium: Medium | str | None = None,
        clock_mhz: float | None = None,
        seed: int = 0,
        faults: Mapping[Fault, int] | Iterable[tuple[Fault, int]] | None = (),
        timeout: int | None = None,
        management_delay: int | None = None,
        balance: str = "packet",
        cut_through: bool = False,
        waves: str | PathLike[str] | None = None,
        pcap: str | PathLike[str] | None = None,
        trace: str | PathLike[str] | None = None,
        phy: str | None = None,
        raw_ber: float = 0.0,
        ppm: float = 0.0,
        leaves: int | None = None,
        spines: int | None = None,
        uplink: str = "packet",
        congestion_control: bool = True,
        xpu: str | Iterable[str] = "python",
        memory_latency: int = MEMORY_LATENCY,
    ) -> None:
        defaults = DEFAULT_PRESET if preset is None else find_preset(preset)
        defaults = defaults.with_phy(
            phy or getattr(config, "phy", None), width or getattr(config, "width", None)
        )
        self.clock_mhz = clock_mhz = check_clock(defaults.clock_mhz if clock_mhz is None else clock_mhz)
        if medium is not None:
            link_delay = find_medium(medium).link_delay(clock_mhz)
        link_delay = defaults.link_delay if link_delay is None else link_delay
        check_fabric(engine=engine, planes=planes, ber=ber, link_delay=link_delay, seed=seed)
        self.config = _switch(
            config, preset, int(link_delay), ports=ports, width=width, phy=phy, leaves=leaves, spines=spines
        )
        self.topology = Topology.of(self.config, planes, xpu_ports)
        if management_delay is None:
            management_delay = math.ceil(MANAGEMENT_NS * clock_mhz / 1000)
        setup = Setup(
            self.config,
            self.topology,
            int(link_delay),
            Timing.of(self.config, self.topology.xpus, int(link_delay), management_delay, timeout),
            one_of("balance", balance, BALANCING),
            truth("cut_through", cut_through),
            one_of("uplink", uplink, UPLINKS),
            truth("congestion_control", congestion_control),
            hardware_xpus(xpu, self.config, self.topology, engine),
        )
        memory_latency = check_memory_latency(memory_latency)
        schedule = _schedule(faults, self.topology)
        check_outputs(waves=waves, pcap=pcap, trace=trace)
        self.fabric = open_fabric(
            self.config,
            engine=engine,
            planes=planes,
            ber=ber,
            link_delay=link_delay,
            seed=seed,
            medium=medium,
            clock_mhz=clock_mhz,
            waves=waves,
            raw_ber=raw_ber,
            ppm=ppm,
        )
        self._recorder: Recorder | None = None
        try:
            self._recorder = Recorder(self.fabric, clock_mhz, waves=waves, pcap=pcap, trace=trace)
            self.hosts = Hosts(self.fabric, setup, attach_xpus(self.fabric, setup, memory_latency, waves))
            for fault, cycle in schedule:
                self.fabric.inject(fault, cycle, from_first_frame=True)
        except BaseException as error:
            self.fabric.close()
            if self._recorder:
                # A run that failed is worth its record; one that was refused is not.
                self._recorder.abandon() if isinstance(error, InputError) else self._recorder.close()
            raise
        self.loop = self.hosts.loop
        self.timing = setup.timing
        self.warnings = self.fabric.warnings
        self.manager = self.hosts.manager
        self.xpus = tuple(Device(xpu, setup, self.loop) for xpu in self.hosts.xpus)
        self._tally = Tally(self.fabric, self.hosts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the simulator. Operations still in flight never end."""
        self.loop.close()
        self.fabric.close()
        if self._recorder:
            self._recorder.close()

    @property
    def now(self) -> int:
        """The current cycle."""
        return self.fabric.now

    def group(
        self, ports: Iterable[int] | None = None, slots: int | None = None, number: int | None = None
    ) -> Group:
        """A group for collectives: rank i is xPU number `ports[i]`, by default xPU i."""
        members = range(self.topology.xpus) if ports is None else ports
        binding = self.manager.create_group(members, slots, number)
        return Group(binding, self.hosts.xpus, self.manager, self.hosts.setup, self.loop)

    def job(
        self,
        xpus: int | Iterable[int],
        *,
        groups: Iterable[Iterable[int]] | None = None,
        slots: int | None = None,
        share: int | None = None,
        plan: bool = True,
    ) -> Job:
        """A tenant on these xPUs, or on that many free ones that lie close together.

        `groups` lists the ranks of each group, by default one of all. `slots` is the tenant's quota. `share`
        reserves a traffic class with that weight on the trunks. `plan` gives the groups' rings their paths.
        """
        self.loop.check_open()
        return Job(self.manager, self.group, xpus, groups, slots, share, plan)

    def wait(self, *handles: Handle[Any]) -> list[Any]:
        """Run until all handles have ended, and return their values. The first failure is raised."""
        if odd := [handle for handle in handles if not isinstance(handle, Handle)]:
            raise InputError(f"wait takes handles, not {type(odd[0]).__name__}")
        return self.loop.gather(handles, lambda: _first_pending(handles)).wait()

    def run(self, cycles: int) -> None:
        """Let time pass."""
        self.sleep(cycles).wait()

    def sleep(self, cycles: int) -> Handle[None]:
        """A handle that ends after `cycles`."""
        return self.loop.sleep(whole_number("cycles", cycles, 0, LONGEST))

    def spawn(self, program: Coroutine[Any, Any, T]) -> Handle[T]:
        """Run an `async` function beside everything else. It may await any handle."""
        if not isinstance(program, Coroutine):
            raise InputError(f"spawn takes what a call of an async function returns, not {program!r}")
        return self.loop.spawn(program, f"the program {getattr(program, '__name__', program)}")

    def inject(self, fault: Fault, after: int = 0) -> None:
        """Apply one of `upn512.engine.faults`, now or `after` cycles."""
        self.loop.check_open()
        check_fault(fault, self.topology)
        self.fabric.inject(fault, self.now + whole_number("after", after, 0, LONGEST))

    def statistics(self) -> Statistics:
        """The counts so far. Reading the switches' counters takes a few cycles."""
        self.loop.check_open()
        return self._tally.read()

    def restart_statistics(self) -> None:
        """Count from zero again."""
        self._tally.restart()


def _switch(
    config: SwitchConfig | None, preset: str | None, link_delay: int, **fields: object
) -> SwitchConfig:
    given: dict[str, Any] = {name: value for name, value in fields.items() if value is not None}
    if config is None and (preset is not None or given.keys() & {"phy", "leaves"}):
        return SwitchConfig.preset(preset or DEFAULT_PRESET.name, link_delay=link_delay, **given)
    if not isinstance(config, SwitchConfig | None):
        raise InputError(f"config must be a SwitchConfig, not {config!r}")
    return replace(config or SwitchConfig(), **given)


def _schedule(
    faults: Mapping[Fault, int] | Iterable[tuple[Fault, int]] | None, topology: Topology
) -> list[tuple[Fault, int]]:
    given = () if faults is None else faults.items() if isinstance(faults, Mapping) else faults
    schedule = []
    for each in items_of("faults", given):
        if not isinstance(each, tuple | list) or len(each) != 2:
            raise InputError(f"each of faults is a fault and its cycle, not {each!r}")
        check_fault(each[0], topology)
        schedule.append((each[0], whole_number("a fault's cycle", each[1], 0, LONGEST)))
    return schedule


def _first_pending(handles: Iterable[Handle[Any]]) -> str:
    return next((handle.what for handle in handles if not handle.done), "several operations")
