"""A fabric with its hosts and its manager: the entry point of the Python API."""

from collections.abc import Coroutine, Iterable, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self, TypeVar

from upn512.host.checks import whole_number
from upn512.host.collectives import Group
from upn512.host.loop import Handle
from upn512.host.network import Network, check_options
from upn512.host.semantics import Device
from upn512.protocol import InputError, SwitchConfig

from .capture import Recorder, check_outputs
from .factory import open_fabric
from .faults import Fault
from .media import DEFAULT_CLOCK_MHZ, Medium

T = TypeVar("T")

_LONGEST_RUN = 1 << 48


@dataclass(frozen=True)
class Statistics:
    """Counts since the cluster was made, or since `restart_statistics`."""

    cycles: int
    """From the first frame offered to the end of the latest wait."""
    wire_bytes: int
    """Frames with preambles and replays, over both directions of all links."""
    llr_replays: int
    e2e_retries: int
    """Frames with data that hosts sent again."""
    failover_cycles: int | None
    """From a fault that took links down until their work had got through again; the longest such time."""


class Cluster:
    """xPUs on every port of one switch for each plane, with links up. docs/api.md describes it.

    `ports` and `width` override `config`. `faults` maps each fault to its cycle, counted like `cycles`.
    """

    def __init__(
        self,
        config: SwitchConfig | None = None,
        *,
        ports: int | None = None,
        width: int | None = None,
        engine: str = "rtl",
        planes: int = 1,
        ber: float = 0.0,
        link_delay: int = 16,
        medium: Medium | str | None = None,
        clock_mhz: float = DEFAULT_CLOCK_MHZ,
        seed: int = 0,
        faults: Mapping[Fault, int] | Iterable[tuple[Fault, int]] = (),
        timeout: int | None = None,
        balance: str = "packet",
        cut_through: bool = False,
        waves: str | PathLike[str] | None = None,
        pcap: str | PathLike[str] | None = None,
        trace: str | PathLike[str] | None = None,
    ) -> None:
        config = SwitchConfig() if config is None else config
        if not isinstance(config, SwitchConfig):
            raise InputError(f"config must be a SwitchConfig, not {config!r}")
        schedule = list(faults.items() if isinstance(faults, Mapping) else faults)
        if odd := [each for each in schedule if not isinstance(each, tuple | list) or len(each) != 2]:
            raise InputError(f"each of faults is a fault and its cycle, not {odd[0]!r}")
        self.config = replace(
            config,
            ports=config.ports if ports is None else ports,
            width=config.width if width is None else width,
        )
        check_options(self.config, timeout, balance)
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
        )
        self._recorder: Recorder | None = None
        try:
            self._recorder = Recorder(self.fabric, clock_mhz, waves=waves, pcap=pcap, trace=trace)
            self.network = Network(
                self.fabric,
                timeout=timeout,
                balance=balance,
                cut_through=cut_through,
                halted=self.fabric.silent,
            )
            for fault, cycle in schedule:
                self.fabric.inject(fault, cycle, from_first_frame=True)
        except BaseException as error:
            self.fabric.close()
            if self._recorder:
                # A run that failed is worth its record; one that was refused is not.
                self._recorder.abandon() if isinstance(error, InputError) else self._recorder.close()
            raise
        self.warnings = self.fabric.warnings
        self.manager = self.network.manager
        self.xpus = tuple(Device(xpu) for xpu in self.network.xpus)
        self._before = Statistics(0, 0, 0, 0, None)
        self._outages_before = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the simulator. Operations still in flight never end."""
        self.network.loop.close()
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
        """A group for collectives: rank i is on `ports[i]`, by default on port i."""
        members = range(self.config.ports) if ports is None else ports
        return Group(self.network, self.manager.create_group(members, slots, number))

    def wait(self, *handles: Handle[Any]) -> list[Any]:
        """Run until all handles have ended, and return their values. The first failure is raised."""
        if odd := [handle for handle in handles if not isinstance(handle, Handle)]:
            raise InputError(f"wait takes handles, not {type(odd[0]).__name__}")
        return self.network.loop.gather(handles, lambda: _first_pending(handles)).wait()

    def run(self, cycles: int) -> None:
        """Let time pass."""
        self.sleep(cycles).wait()

    def sleep(self, cycles: int) -> Handle[None]:
        """A handle that ends after `cycles`."""
        return self.network.loop.sleep(whole_number("cycles", cycles, 0, _LONGEST_RUN))

    def spawn(self, program: Coroutine[Any, Any, T]) -> Handle[T]:
        """Run an `async` function beside everything else. It may await any handle."""
        if not isinstance(program, Coroutine):
            raise InputError(f"spawn takes what a call of an async function returns, not {program!r}")
        return self.network.loop.spawn(program, f"the program {getattr(program, '__name__', program)}")

    def inject(self, fault: Fault, after: int = 0) -> None:
        """Apply one of `upn512.engine.faults`, now or `after` cycles."""
        self.fabric.inject(fault, self.now + whole_number("after", after, 0, _LONGEST_RUN))

    def statistics(self) -> Statistics:
        """The counts so far. Reading the switches' counters takes a few cycles."""
        self.network.loop.check_open()
        first, wire_bytes = self.fabric.first_offered, self.fabric.wire_bytes
        cycles = 0 if first is None else max(0, self.network.loop.waited_until - first)
        retries = self.network.stats.e2e_retries - self._before.e2e_retries
        replays = self.manager.link_replays() - self._before.llr_replays
        return Statistics(cycles, wire_bytes, replays, retries, self._failover_cycles())

    def restart_statistics(self) -> None:
        """Count from zero again."""
        self._before = Statistics(0, 0, self.manager.link_replays(), self.network.stats.e2e_retries, None)
        self._outages_before = len(self.network.stats.outages)
        self.fabric.restart_statistics()

    def _failover_cycles(self) -> int | None:
        times = []
        for outage in self.network.stats.outages[self._outages_before :]:
            causes = [
                seen.cycle
                for seen in self.fabric.applied
                if seen.cycle <= outage.noticed and getattr(seen.fault, "plane", None) == outage.plane
            ]
            times.append(outage.recovered - (outage.noticed if outage.planned or not causes else causes[-1]))
        return max(times, default=None)


def _first_pending(handles: Iterable[Handle[Any]]) -> str:
    return next((handle.what for handle in handles if not handle.done), "several operations")
