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
from upn512.protocol import InputError, RunError
from upn512.protocol.config import whole
from upn512.tools.places import tools_root
from upn512.workloads.limits import check_memory
from upn512.workloads.values import format_size

from .collectives import run_collective
from .testbed import Testbed

T = TypeVar("T")

ALL_REDUCE_BYTES = 32 * 1024
ALL_TO_ALL_BYTES = 64
"""For each pair of ranks."""
GROWTH = 10
"""The larger all-reduce of `measure_growth` is this many times the smaller."""

_LEAST_GROWTH_BYTES = 1024
_COPIES = 4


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


@dataclass(frozen=True)
class Growth:
    """How the cost of an all-reduce grows with its tensor. The first two fields are of the larger one."""

    host_share: float
    cycles_per_second: float
    time_growth: float
    memory_per_tensor_byte: float
    """For each further byte of input and output."""
    wrong: int


def measure_scale(testbed: Testbed) -> ScalePoint:
    """Generate and build a switch, then all-reduce and exchange on all its ports."""
    with tempfile.TemporaryDirectory(prefix="upn-scale-") as cache:
        cold = {"UPN_TOOLS_DIR": str(tools_root()), "UPN_CACHE_DIR": cache, "CCACHE_DISABLE": "1"}
        return _apart(cold, _scale_point, testbed)


def measure_all_reduce(testbed: Testbed, size: int) -> RunCost:
    """All-reduce `size` bytes for each rank."""
    return _apart({}, _all_reduce_alone, testbed, whole("the size", size))


def check_growth(testbed: Testbed, size: int) -> None:
    """Refuse a size that `measure_growth` cannot use."""
    if (size := whole("the size", size)) < _LEAST_GROWTH_BYTES:
        raise InputError(f"--size must be at least {_LEAST_GROWTH_BYTES} bytes, not {size}")
    larger = GROWTH * size
    check_memory(_COPIES * testbed.config.ports * larger, f"an all-reduce of {format_size(larger)}")


def measure_growth(testbed: Testbed, size: int) -> Growth:
    """All-reduce `size` bytes for each rank, and then `GROWTH` times as many."""
    check_growth(testbed, size)
    size = int(size)
    small, large = measure_all_reduce(testbed, size), measure_all_reduce(testbed, GROWTH * size)
    tensor_bytes = 2 * testbed.config.ports * (GROWTH - 1) * size
    return Growth(
        host_share=large.host_share,
        cycles_per_second=large.cycles_per_second,
        time_growth=large.cpu_seconds / small.cpu_seconds,
        memory_per_tensor_byte=(large.peak_bytes - small.peak_bytes) / tensor_bytes,
        wrong=small.wrong + large.wrong,
    )


def _scale_point(testbed: Testbed) -> ScalePoint:
    ports, seed = testbed.config.ports, testbed.seed
    began, before = time.perf_counter(), _cpu_seconds()
    with testbed.open() as cluster:
        built, compiler_peak = _cpu_seconds() - before, _peak_bytes(resource.RUSAGE_CHILDREN)
        reduced = _run(cluster, Collective.ALL_REDUCE, ALL_REDUCE_BYTES, seed)
        exchanged = _run(cluster, Collective.ALL_TO_ALL, ALL_TO_ALL_BYTES * ports, seed)
    return ScalePoint(ports, built, compiler_peak, reduced, exchanged, time.perf_counter() - began)


def _all_reduce_alone(testbed: Testbed, size: int) -> RunCost:
    with testbed.open() as cluster:
        return _run(cluster, Collective.ALL_REDUCE, size, testbed.seed)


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
