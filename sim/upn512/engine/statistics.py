"""What a cluster has counted."""

from bisect import bisect_left
from dataclasses import dataclass

from .base import Engine
from .hosts import Hosts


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
    fec_corrected: int = 0
    fec_failed: int = 0
    """Codewords, over both directions of all links."""


class Tally:
    """An observer outside the fabric: it alone sees both the faults and all xPUs' counters."""

    def __init__(self, fabric: Engine, hosts: Hosts) -> None:
        self._fabric = fabric
        self._hosts = hosts
        self._names = ("llr_tx_replay", *(("fec_corrected", "fec_failed") if fabric.config.fec else ()))
        self._counts_before = dict.fromkeys(self._names, 0)
        self._retries_before = self._outages_before = 0

    def read(self) -> Statistics:
        """The counts so far."""
        first, wire_bytes = self._fabric.first_offered, self._fabric.wire_bytes
        cycles = 0 if first is None else max(0, self._hosts.loop.waited_until - first)
        replays, *codewords = (self._total(name) - before for name, before in self._counts_before.items())
        retries = self._retries() - self._retries_before
        return Statistics(cycles, wire_bytes, replays, retries, self._failover_cycles(), *codewords)

    def restart(self) -> None:
        """Count from zero again."""
        self._counts_before = {name: self._total(name) for name in self._names}
        self._retries_before = self._retries()
        self._outages_before = len(self._hosts.manager.links.outages)
        self._fabric.restart_statistics()

    def _retries(self) -> int:
        self._hosts.await_drivers()
        return sum(xpu.counters.e2e_retries for xpu in self._hosts.xpus)

    def _total(self, name: str) -> int:
        """A counter, summed over both ends of every link."""
        topology = self._hosts.setup.topology
        at_switches = self._hosts.manager.switch_count(name)
        ends = ((plane, port) for plane in range(topology.planes) for port in topology.ports)
        counters = self._fabric.phy_status if name.startswith("fec") else self._fabric.link_counters
        return at_switches + sum(counters(*end)[name] for end in ends)

    def _failover_cycles(self) -> int | None:
        """Each outage began with the latest fault on its plane, and owns the recoveries until the next."""
        noticed: dict[int, int] = {}
        for outage in self._hosts.manager.links.outages[self._outages_before :]:
            causes = [
                seen.cycle
                for seen in self._fabric.applied
                if seen.cycle <= outage.noticed and getattr(seen.fault, "plane", None) == outage.plane
            ]
            noticed.setdefault(outage.noticed if outage.planned or not causes else causes[-1], outage.noticed)
        recoveries = sorted(cycle for xpu in self._hosts.xpus for cycle in xpu.counters.recoveries)
        starts, times = sorted(noticed), []
        for start, following in zip(starts, [*starts[1:], self._fabric.now + 1], strict=False):
            earlier = recoveries[: bisect_left(recoveries, following)]
            times.append(max([noticed[start], *earlier[-1:]]) - start)
        return max(times, default=None)
