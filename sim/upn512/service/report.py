"""A job's simulated communication time."""

from collections import Counter, defaultdict
from typing import Any

from upn512.engine import Cluster

from .matching import Operation
from .settings import Settings


class Account:
    """Sums up operations in the order of their ends."""

    def __init__(self) -> None:
        self.kinds: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._busy: list[tuple[int, int]] = []
        """The stretches of time with an operation in flight."""

    @property
    def cycles(self) -> int:
        return sum(end - start for start, end in self._busy)

    def add(self, operation: Operation, start: int, end: int) -> None:
        # As in nccl-tests, the size is that of a rank's larger buffer.
        size = max(max(sum(part.post.sizes), sum(part.post.expects)) for part in operation)
        self.kinds[operation[0].post.kind].update(count=1, bytes=size, cycles=end - start)
        while self._busy and self._busy[-1][1] >= start:
            start = min(start, self._busy.pop()[0])
        self._busy.append((start, end))


def summary(cluster: Cluster, settings: Settings, account: Account, raced: int) -> dict[str, Any]:
    """What `UPN_REPORT` receives."""
    statistics = cluster.statistics()
    engines = [(port, plane) for port in cluster.topology.ports for plane in range(settings.planes)]
    return {
        "engine": settings.engine,
        "preset": settings.preset,
        "algo": settings.algo,
        "ranks": len(cluster.xpus),
        "cycles": account.cycles,
        "communication_us": account.cycles / cluster.clock_mhz,
        "collectives": {
            kind: {"count": sums["count"], "bytes": sums["bytes"], "us": sums["cycles"] / cluster.clock_mhz}
            for kind, sums in sorted(account.kinds.items())
        },
        "reduce_added": sum(cluster.manager.read("reduce_added", *engine) for engine in engines),
        "wire_bytes": statistics.wire_bytes,
        "llr_replays": statistics.llr_replays,
        "e2e_retries": statistics.e2e_retries,
        "raced": raced,
    }


def as_text(report: dict[str, Any]) -> str:
    """The lines that end a job."""
    lines = [
        "upn: simulated communication time {communication_us:,.1f} us ({cycles:,} cycles): "
        "{ranks} ranks, preset {preset}, engine {engine}, algo {algo}".format(**report),
        *(
            "  {:<15}{count:>7,} calls{bytes:>16,} bytes{us:>12,.1f} us".format(kind, **sums)
            for kind, sums in report["collectives"].items()
        ),
        "  the switch added {reduce_added:,} contributions; "
        "{llr_replays:,} link replays, {e2e_retries:,} retries by hosts".format(**report),
    ]
    if report["raced"]:
        lines.append("  the fabric went on without a silent rank, so the time may vary: raise UPN_PATIENCE")
    return "\n".join(lines)
