"""Timing one operation on a cluster, and naming what held it back."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from upn512.engine import Cluster
from upn512.engine.faults import Direction
from upn512.host.api import Group
from upn512.host.collectives.call import Algo
from upn512.host.collectives.estimate import SATURATED
from upn512.host.runtime.loop import Handle
from upn512.protocol.link import GAP_BYTES

T = TypeVar("T")
Progress = Callable[[float], object]
"""Told now and then what fraction is done."""

_PROGRESS_CYCLES = 2000
_UNEVEN = 0.8
"""A link is a straggler if the links of its direction carry less than this of its load on average."""
_LATENCY_BOUND = 0.5


@dataclass(frozen=True)
class Costs:
    """What an operation took."""

    engine: str
    cycles: int
    """From the first frame offered to the last result delivered."""
    wire_bytes: int
    llr_replays: int
    e2e_retries: int
    failover_cycles: int | None
    busiest_link: float
    """The fraction of line rate in frames, on the busiest direction of any link."""
    bottleneck: str
    host_share: float
    """The fraction of the wall-clock time that was spent outside the simulator."""
    fec_corrected: int = 0
    fec_failed: int = 0
    """Codewords, over both directions of all links."""
    doorbells: int = 0
    """Rung on RTL xPUs, over all ranks."""


def measure(
    cluster: Cluster,
    group: Group,
    start: Callable[[], Handle[T]],
    *,
    algo: Algo,
    progress: Progress | None = None,
) -> tuple[T, Costs]:
    """Run what `start` begins, on a fabric with nothing else to do."""
    fabric, ports = cluster.fabric, cluster.topology.ports_of(group.ports)
    cluster.restart_statistics()
    began, simulated = time.perf_counter(), fabric.seconds_simulating
    waits, done, expected, doorbells = (
        counted(cluster, name) for name in ("slot_waits", "parts_done", "parts_expected", "doorbells")
    )
    handle = start()

    def report() -> None:
        if progress is not None and not handle.done:
            owed = max(1, counted(cluster, "parts_expected") - expected)
            progress((counted(cluster, "parts_done") - done) / owed)
            cluster.loop.call_later(_PROGRESS_CYCLES, report)

    report()
    value = handle.wait()
    seconds, simulated = time.perf_counter() - began, fabric.seconds_simulating - simulated
    first = fabric.first_offered
    delivered = max(xpu.counters.delivered for xpu in cluster.hosts.xpus)
    cycles = 0 if first is None else max(0, delivered - first)
    # Confirmations may follow the last result, so links are measured over the whole wait.
    elapsed = max(1, fabric.now - (first or 0))
    usages = [
        [fabric.usage(plane, port, direction) for plane in range(fabric.planes) for port in tier]
        for tier in filter(None, (ports, cluster.topology.trunks))
        for direction in (Direction.UP, Direction.DOWN)
    ]
    # A link that pads its frames to whole beats is as busy as it can be, though below line rate.
    loads = [[usage.busy_cycles / elapsed for usage in direction] for direction in usages]
    line_bytes = max(usage.wire_bytes + GAP_BYTES * usage.frames for each in usages for usage in each)
    busiest = max(map(max, loads))
    # No two flows of a ring meet at an output, and one passage idles a link for about a largest frame.
    idle_frames = (1 - busiest) * elapsed / cluster.timing.frame
    contended = algo is not Algo.RING and idle_frames > 1
    counts = cluster.statistics()
    # Each replay holds up the ranks that wait for its frame by up to a frame's time.
    bottleneck = _bottleneck(
        loads, counts.llr_replays > idle_frames, counted(cluster, "slot_waits") > waits, contended
    )
    if busiest >= SATURATED > max(map(max, loads[:2])):
        bottleneck = "trunks"
    return value, Costs(
        fabric.name,
        cycles,
        counts.wire_bytes,
        counts.llr_replays,
        counts.e2e_retries,
        counts.failover_cycles,
        line_bytes / (elapsed * cluster.config.line_bytes(cluster.clock_mhz)),
        bottleneck,
        1 - simulated / seconds,
        counts.fec_corrected,
        counts.fec_failed,
        counted(cluster, "doorbells") - doorbells,
    )


def counted(cluster: Cluster, name: str) -> int:
    """One of the xPUs' counters, summed over all of them."""
    return sum(getattr(xpu.counters, name) for xpu in cluster.hosts.xpus)


def _bottleneck(loads: list[list[float]], replayed: bool, waited_for_slots: bool, contended: bool) -> str:
    busiest = max(map(max, loads))
    if busiest >= SATURATED:
        average = max(sum(direction) / len(direction) for direction in loads)
        return "straggler" if average < _UNEVEN * busiest else "link"
    if replayed:
        return "replays"
    if waited_for_slots:
        return "slots"
    return "crossbar" if contended and busiest >= _LATENCY_BOUND else "latency"
