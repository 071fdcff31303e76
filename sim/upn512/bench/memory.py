"""Small loads and stores from one xPU to another: their latency, and what they make of a link."""

from dataclasses import dataclass

import numpy as np

from upn512.engine import Cluster
from upn512.engine.faults import Direction
from upn512.engine.tap import FrameSeen, TapEvent
from upn512.host.runtime.checks import one_of, whole_number
from upn512.protocol import RunError

from .testbed import Testbed

OPERATIONS = ("load", "store")
MOST_ACCESSES = 1 << 16
_QUIET_CYCLES = 2000


@dataclass(frozen=True)
class MemoryRun:
    """`count` accesses of `bytes` each, to consecutive addresses."""

    op: str
    bytes: int
    count: int
    cycles: int
    """From the first call to the end of the last access."""
    goodput: float
    """Their payload over one link's line rate."""
    latency_cycles: int
    """One access on an idle fabric, from its call to its end, less `memory_latency`."""
    issue_cycles: int
    """From that call to the frame's first beat on the pins."""
    memory_latency: int
    """0 for Python xPUs, which take no time."""
    frames: int
    """That the initiator sent, acknowledgements included."""


def run_accesses(testbed: Testbed, op: str, size: int, count: int) -> MemoryRun:
    """Measure on a cluster of two xPUs. The bytes are checked."""
    op, count = one_of("the operation", op, OPERATIONS), whole_number("the count", count, 1, MOST_ACCESSES)
    with testbed.open(xpu_ports=(0, testbed.config.xpus - 1)) as cluster:
        initiator, target = cluster.xpus
        size = whole_number("an access's size", size, 1, initiator.largest_access)
        data = np.random.default_rng(testbed.seed).integers(0, 256, (count, size), np.uint8)
        region = target.register(data.copy() if op == "load" else np.zeros_like(data))

        def run(rows: int) -> int:
            cluster.run(_QUIET_CYCLES)
            cluster.restart_statistics()
            places, began = [region.at(row * size) for row in range(rows)], cluster.now
            if op == "load":
                moved = b"".join(cluster.wait(*(initiator.load(place, size) for place in places)))
            else:
                cluster.wait(*map(initiator.store, places, data))
                moved = region.array[:rows].tobytes()
            if moved != data[:rows].tobytes():
                raise RunError(f"the {op}s moved wrong bytes")
            return cluster.now - began

        cycles = run(count)
        frames = sum(cluster.fabric.usage(plane, 0, Direction.UP).frames for plane in range(testbed.planes))
        starts = _frame_starts(cluster)
        latency = run(1)
        issue = min(start for start in starts if start >= cluster.now - latency) - (cluster.now - latency)
    memory = testbed.memory_latency if testbed.xpu == "rtl" else 0
    goodput = testbed.of_line_rate(count * size, cycles) * testbed.planes
    return MemoryRun(op, size, count, cycles, goodput, latency - memory, issue, memory, frames)


def _frame_starts(cluster: Cluster) -> list[int]:
    """The cycles in which xPU 0 starts a frame from now on."""
    starts: list[int] = []

    def note(event: TapEvent) -> None:
        if isinstance(event, FrameSeen) and (event.port, event.direction) == (0, Direction.UP):
            starts.append(event.cycle)

    cluster.fabric.tap(note)
    return starts
