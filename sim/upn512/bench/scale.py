"""What it costs to build and run the RTL. Each measurement takes a process of its own."""

import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from upn512.engine import Cluster
from upn512.host.collectives.call import Algo, Call, Collective
from upn512.numerics import random_tensor
from upn512.protocol import RunError, SwitchConfig
from upn512.tools.places import tools_root

from .collectives import run_collective

T = TypeVar("T")

ALL_REDUCE_BYTES = 32 * 1024
ALL_TO_ALL_BYTES = 64
"""For each pair of ranks."""


@dataclass(frozen=True)
class RunCost:
    """One collective on the RTL, its reference included."""

    cycles: int
    wrong: int
    cpu_seconds: float
    cycles_per_second: float
    """For a second of CPU time, the hosts' included."""
    host_share: float
    """The part of the time that Python took."""
    peak_bytes: int


@dataclass(frozen=True)
class ScalePoint:
    """One radix, from an empty cache."""

    ports: int
    build_cpu_seconds: float
    build_peak_bytes: int
    all_reduce: RunCost
    all_to_all: RunCost
    seconds: float
    """Wall-clock time of it all."""


def measure_scale(config: SwitchConfig, seed: int) -> ScalePoint:
    """Generate and build a switch, then all-reduce and exchange on all its ports."""
    with tempfile.TemporaryDirectory(prefix="upn-scale-") as cache:
        cold = {"UPN_TOOLS_DIR": str(tools_root()), "UPN_CACHE_DIR": cache, "CCACHE_DISABLE": "1"}
        return _apart(cold, _scale_point, config, seed)


def measure_all_reduce(config: SwitchConfig, size: int, seed: int) -> RunCost:
    """All-reduce `size` bytes for each rank."""
    return _apart({}, _all_reduce_alone, config, size, seed)


def _scale_point(config: SwitchConfig, seed: int) -> ScalePoint:
    began, before = time.perf_counter(), _cpu_seconds()
    with Cluster(config, seed=seed) as cluster:
        built, compiler_peak = _cpu_seconds() - before, _peak_bytes(resource.RUSAGE_CHILDREN)
        reduced = _run(cluster, Collective.ALL_REDUCE, ALL_REDUCE_BYTES, seed)
        exchanged = _run(cluster, Collective.ALL_TO_ALL, ALL_TO_ALL_BYTES * config.ports, seed)
    return ScalePoint(config.ports, built, compiler_peak, reduced, exchanged, time.perf_counter() - began)


def _all_reduce_alone(config: SwitchConfig, size: int, seed: int) -> RunCost:
    with Cluster(config, seed=seed) as cluster:
        return _run(cluster, Collective.ALL_REDUCE, size, seed)


def _run(cluster: Cluster, kind: Collective, size: int, seed: int) -> RunCost:
    dtype = cluster.config.dtypes[0]
    call = Call(kind, Algo.SWITCH, dtype, size // dtype.itemsize)
    inputs = random_tensor((cluster.config.ports, call.elements), dtype, seed)
    group = cluster.group()
    before, began = _cpu_seconds(), cluster.now
    outcome = run_collective(cluster, group, call, inputs)
    seconds, simulated = _cpu_seconds() - before, cluster.now - began
    group.free()
    costs, peak = outcome.costs, _peak_bytes(resource.RUSAGE_SELF)
    return RunCost(costs.cycles, outcome.wrong, seconds, simulated / seconds, costs.host_share, peak)


def _cpu_seconds() -> float:
    """Of this process, and of the tools that it has run."""
    tools = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + tools.ru_utime + tools.ru_stime


def _peak_bytes(who: int) -> int:
    return resource.getrusage(who).ru_maxrss * 1024


def _apart(environment: Mapping[str, str], function: Callable[..., T], *arguments: Any) -> T:
    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, fresh, _set_environment, (environment,)) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool as error:
            raise RunError("the measuring process was killed; it may have run out of memory") from error


def _set_environment(environment: Mapping[str, str]) -> None:
    os.environ.update(environment)
