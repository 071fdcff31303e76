"""What two tiers are measured by: permutations, jobs that share the spines, an incast, and diagnosis."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from random import Random
from statistics import fmean
from typing import Any

import numpy as np

from upn512.engine import Cluster
from upn512.engine.faults import Direction, ErrorRate
from upn512.host.api import Rank
from upn512.host.collectives.call import Algo, Call, Collective
from upn512.host.collectives.reference import reference
from upn512.host.runtime.loop import Handle
from upn512.numerics import count_differing, random_tensor
from upn512.protocol import DType, InputError
from upn512.protocol.link import GAP_BYTES
from upn512.workloads.limits import check_memory

from .comparison import Row
from .testbed import Testbed

_PATHS = ("packet", "planned", "hash")
_INCAST_SENDERS = 7
_SETTLING_ROUND_TRIPS = 8
_STEPS, _STEP_BYTES = 5, 2 << 10
_COMPUTE_ROUND_TRIPS, _JITTER = 2, 0.1
_SLOWDOWNS = (1.4, 2.0)
_DAMAGED_SHARES = (0.05, 0.3)
"""Of the chunks that cross a slow link."""

Trial = Callable[[Testbed, int, Random], Iterator[tuple[str, float, int]]]
"""Given a size and its randomness: each case's name, its figure, and the elements that came out wrong."""


def _opened(testbed: Testbed, paths: str) -> Cluster:
    """Beside a plan, acknowledgements are hashed."""
    return testbed.open(uplink="packet" if paths == "packet" else "hash")


def _push(cluster: Cluster, source: int, target: int, data: Any) -> tuple[Handle[None], Callable[[], int]]:
    region = cluster.xpus[target].register(np.zeros_like(data))
    return cluster.xpus[source].push(region, data), lambda: int(np.count_nonzero(region.array != data))


def _data(size: int, random: Random) -> Any:
    return np.frombuffer(random.randbytes(size), np.uint8)


def permutation(testbed: Testbed, size: int, random: Random) -> Iterator[tuple[str, float, int]]:
    """Each xPU pushes to one on another leaf. The figure is the slowest one's payload over line rate."""
    per_leaf, targets = testbed.config.edge_ports, list(range(testbed.config.xpus))
    random.shuffle(targets)
    while local := [xpu for xpu, target in enumerate(targets) if xpu // per_leaf == target // per_leaf]:
        other = random.randrange(len(targets))
        targets[local[0]], targets[other] = targets[other], targets[local[0]]
    data = _data(size, random)
    for paths in _PATHS:
        with _opened(testbed, paths) as cluster:
            if paths == "planned":
                cluster.manager.plan_paths(enumerate(targets))
            handles, checks = zip(*(_push(cluster, *flow, data) for flow in enumerate(targets)), strict=True)
            cluster.wait(*handles)
            cycles = max(handle.cycles for handle in handles)
            yield paths, testbed.of_line_rate(size, cycles), sum(check() for check in checks)
            yield f"{paths}: mean flow", fmean(testbed.of_line_rate(size, each.cycles) for each in handles), 0


def jobs(testbed: Testbed, size: int, random: Random) -> Iterator[tuple[str, float, int]]:
    """Jobs with a rank on each leaf, in any order, all-reduce by ring. The figure is the longest time."""
    config = testbed.config
    per_leaf, leaves = config.edge_ports, range(config.leaves)
    dealt = [random.sample(range(leaf * per_leaf, (leaf + 1) * per_leaf), per_leaf) for leaf in leaves]
    members = [random.sample(xpus, len(xpus)) for xpus in zip(*dealt, strict=True)]
    call = Call(Collective.ALL_REDUCE, Algo.RING, DType.BF16, size // DType.BF16.itemsize)
    data = random_tensor((config.leaves, call.elements), call.dtype, random.getrandbits(32))
    expected = reference(call, data)
    for paths in _PATHS:
        with _opened(testbed, paths) as cluster:
            placed = [cluster.job(xpus, plan=paths == "planned") for xpus in members]
            handles = [job.groups[0].start(call, data, None) for job in placed]
            wrong = sum(count_differing(outputs, expected) for outputs in cluster.wait(*handles))
            yield paths, max(handle.cycles for handle in handles), wrong


def incast(testbed: Testbed, size: int, random: Random) -> Iterator[tuple[str, float, int]]:
    """Seven xPUs push to one on leaf 0, and then an eighth to its idle neighbour, all from other leaves.

    The figure is that flow's payload over what the trunks into leaf 0 have left, which is line rate at most.
    """
    config = testbed.config
    if config.edge_ports < 2 or config.xpus - config.edge_ports <= _INCAST_SENDERS:
        raise InputError(f"an incast needs two xPUs on one leaf, and {_INCAST_SENDERS + 1} on the others")
    crowded, idle = random.sample(range(config.edge_ports), 2)
    bystander, *senders = random.sample(range(config.edge_ports, config.xpus), _INCAST_SENDERS + 1)
    data = _data(size, random)

    async def keep_pushing(cluster: Cluster, sender: int) -> None:
        region = cluster.xpus[crowded].register(np.zeros_like(data))
        while True:
            await cluster.xpus[sender].push(region, data)

    def line_bytes(cluster: Cluster) -> int:
        usages = (cluster.fabric.usage(plane, crowded, Direction.DOWN) for plane in range(testbed.planes))
        return sum(usage.wire_bytes + GAP_BYTES * usage.frames for usage in usages)

    for case, marks in (("marks", True), ("credits alone", False)):
        with testbed.open(congestion_control=marks) as cluster:
            for sender in senders:
                cluster.spawn(keep_pushing(cluster, sender))
            cluster.run(_SETTLING_ROUND_TRIPS * cluster.timing.round_trip)
            cluster.restart_statistics()
            pushed, check = _push(cluster, bystander, idle, data)
            pushed.wait()
            taken = testbed.of_line_rate(line_bytes(cluster), pushed.cycles)
            left = min(1.0, config.spines - min(taken, config.spines - 1 / (_INCAST_SENDERS + 1)))
            yield case, testbed.of_line_rate(size, pushed.cycles) / left, check()
            yield f"{case}: the incast", taken, 0


def diagnosis(testbed: Testbed, _size: int, random: Random) -> Iterator[tuple[str, float, int]]:
    """Ranks compute and all-reduce in turn: once with one slow rank or link, and once without.

    The figures are 1 if the health report names that and nothing else, and 1 if it raises a false alarm.
    """
    config = testbed.config
    data = random_tensor((config.xpus, _STEP_BYTES // config.dtypes[0].itemsize), config.dtypes[0], 0)

    async def train(cluster: Cluster, rank: Rank, number: int, slowdown: float) -> None:
        for _ in range(_STEPS):
            compute = (
                _COMPUTE_ROUND_TRIPS * cluster.timing.round_trip * random.uniform(1 - _JITTER, 1 + _JITTER)
            )
            await cluster.sleep(round(compute * slowdown))
            await rank.all_reduce(data[number])

    for healthy in (False, True):
        with replace(testbed, seed=random.getrandbits(32)).open() as cluster:
            slowdowns, culprits = [1.0] * config.xpus, set[tuple[str, int | None]]()
            if not healthy and random.random() < 0.5:
                slowdowns[rank := random.randrange(config.xpus)] = random.uniform(*_SLOWDOWNS)
                culprits.add(("slow_rank", rank))
            elif not healthy:
                port, way = (
                    random.randrange(cluster.topology.links),
                    random.choice((Direction.UP, Direction.DOWN)),
                )
                chunk_bits = 9 * cluster.hosts.setup.sizing(config.xpus, 1).chunk(_STEP_BYTES)
                cluster.inject(ErrorRate(port, random.uniform(*_DAMAGED_SHARES) / chunk_bits, direction=way))
                culprits.add(("degrading", port))
            ranks = enumerate(cluster.group().ranks)
            cluster.wait(*(cluster.spawn(train(cluster, rank, n, slowdowns[n])) for n, rank in ranks))
            named = {(finding.kind, finding.port) for finding in cluster.manager.health().findings}
            yield ("false alarm", named != culprits, 0) if healthy else ("named", named == culprits, 0)


MEASURES: dict[str, tuple[Trial, str]] = {
    "permutation": (permutation, "of line rate"),
    "jobs": (jobs, "cycles"),
    "incast": (incast, "of what is left"),
    "diagnosis": (diagnosis, "of the trials"),
}


def sweep_tiers(
    testbed: Testbed,
    measures: Sequence[str],
    size: int,
    trials: int,
    progress: Callable[[int], object] = lambda trials: None,
) -> list[Row]:
    """A row for each case of each measure, over `trials` random placements."""
    if not testbed.config.leaves:
        raise InputError("these measures are of two tiers, which need leaves and spines")
    if trials < 1 or size < DType.BF16.itemsize:
        raise InputError(f"there must be at least one trial of two bytes, not {trials} of {size}")
    check_memory(4 * testbed.config.xpus * size, "these measures")
    testbed.warn()
    rows: list[Row] = []
    for done, measure in enumerate(measures):
        trial, unit = MEASURES[measure]
        results: dict[str, list[tuple[float, int]]] = {}
        for number in range(trials):
            for case, figure, wrong in trial(testbed, size, Random(f"{testbed.seed} {number}")):
                results.setdefault(case, []).append((float(figure), wrong))
            progress(done * trials + number + 1)
        for case, each in results.items():
            figures, wrongs = zip(*each, strict=True)
            row = {"engine": testbed.engine, "measure": measure, "case": case, "trials": trials}
            row |= {"mean": fmean(figures), "least": min(figures), "most": max(figures)}
            rows.append(
                row | {"unit": "of line rate" if case.endswith("incast") else unit, "wrong": sum(wrongs)}
            )
    return rows
