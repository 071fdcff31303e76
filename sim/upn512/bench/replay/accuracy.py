"""The error of a replay: a step that is small enough to run, with its data, on an engine."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Any

from upn512.engine import Cluster
from upn512.host.api.group import Rank
from upn512.host.collectives.call import SYMMETRIC, Call, Collective
from upn512.host.collectives.reference import reference
from upn512.host.runtime.loop import Handle
from upn512.numerics import count_differing, random_tensor
from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError
from upn512.protocol.config import ceil_div, whole
from upn512.workloads.jobs import Job, Transfer
from upn512.workloads.jobs.job import Scale
from upn512.workloads.jobs.simai import read_simai
from upn512.workloads.values import format_size

from ..comparison import Row
from ..testbed import Testbed
from .costs import call_for
from .result import Step, groups_in_switch, replay

MAX_MOVED_BYTES = 256 << 20
"""Over all xPUs, in one run of the step."""


_UNIT_CYCLES = 4096


def sample_step(testbed: Testbed, layers: int = 3) -> Job:
    """A sharded transformer with experts, on all ports: gradients travel beside the backward pass.

    Its sizes and times are multiples of what a link carries in 4,096 cycles.
    """
    ports = testbed.config.ports
    if ports % 2 or ports < 4:
        raise InputError(f"the sample step needs an even number of ports from 4 up, not {ports}")
    size = _UNIT_CYCLES * testbed.config.beat_bytes * testbed.planes
    ns = round(_UNIT_CYCLES * 1000 / testbed.clock_mhz / 4)
    rows = [
        f"attention -1 {ns} ALLREDUCE {size} {ns} ALLREDUCE {size} {ns} ALLREDUCE {2 * size} 0",
        f"experts -1 {ns} ALLTOALL_EP {size} {ns} ALLTOALL_EP {size} {ns} NONE 0 0",
        f"mlp -1 {ns} ALLGATHER {size} {ns} ALLGATHER {size} {ns} REDUCESCATTER {4 * size} 0",
    ] * layers
    tp = ports // 2
    header = f"HYBRID_TRANSFORMER model_parallel_NPU_group: {tp} ep: {ports} all_gpus: {ports}"
    return read_simai("\n".join([header, str(len(rows)), *rows]), Scale(ports, ports))


def shrunk(job: Job, factor: int) -> Job:
    """`job` with every size and compute time divided by `factor`."""
    if not whole("the factor", factor):
        raise InputError("a step cannot be shrunk by a factor of 0")

    def smaller(transfer: Transfer | None) -> Transfer | None:
        return transfer and transfer._replace(size=ceil_div(transfer.size, factor))

    programs = [
        replace(
            each,
            tasks=[
                task._replace(us=task.us / factor, transfer=smaller(task.transfer)) for task in each.tasks
            ],
        )
        for each in job.programs
    ]
    return replace(job, programs=programs)


def compare_step(
    testbed: Testbed, job: Job, progress: Callable[[int], object] = lambda rows: None
) -> list[Row]:
    """For each algorithm, the step on the testbed's engine beside its replay."""
    _check_runnable(job, testbed)
    testbed.warn()
    rows: list[Row] = []
    for algo, step in replay(job, testbed).algorithms.items():
        with testbed.open() as cluster:
            cycles, wrong = _run(cluster, step, testbed)
        replayed = round(step.us * step.program.steps * testbed.clock_mhz)
        rows.append(
            {
                "engine": testbed.engine,
                "algo": str(algo),
                "cycles": cycles,
                "time_us": cycles / testbed.clock_mhz,
                "wrong": wrong,
                "replay_cycles": replayed,
                "replay_error": replayed / cycles - 1 if cycles else 0.0,
                "compute_cycles": round(step.compute_us * step.program.steps * testbed.clock_mhz),
            }
        )
        progress(len(rows))
    return rows


def _check_runnable(job: Job, testbed: Testbed) -> None:
    transfers = [task.transfer for task in job.programs[0].tasks if task.transfer]
    if job.xpus > testbed.config.ports:
        raise InputError(
            f"the job has {job.xpus:,} xPUs, and an engine runs only the switch's {testbed.config.ports}"
        )
    if job.programs[0].bubble or any(transfer.name not in SYMMETRIC for transfer in transfers):
        raise InputError("an engine runs only the collectives of `upn run`, and no pipeline stages")
    if len(job.programs) > 1 or any(sum(map(len, each.group.instances)) != job.xpus for each in transfers):
        raise InputError(
            "an engine runs only a step that all xPUs take alike: give one rank's file, of such a job"
        )
    if (moved := job.xpus * sum(transfer.size for transfer in transfers)) > MAX_MOVED_BYTES:
        raise InputError(
            f"the step moves {format_size(moved)}, and the limit is {format_size(MAX_MOVED_BYTES)}: "
            f"shrink it at least {ceil_div(moved, MAX_MOVED_BYTES):,} times more"
        )


def _run(cluster: Cluster, step: Step, testbed: Testbed) -> tuple[int, int]:
    """The cycles of the step, in which each xPU goes at its own pace, and its wrong elements."""
    tasks, dtypes = step.program.tasks, testbed.config.dtypes
    dtype = DType.BF16 if DType.BF16 in dtypes else dtypes[0]
    members: dict[tuple[object, int], tuple[Rank, int]] = {}
    # Long collectives end up with equal shares of the slots. Short ones would measure how those move.
    reducing = groups_in_switch(step.plan)
    share = testbed.config.slots // max(1, len(reducing)) or None
    for group in dict.fromkeys(transfer.group for transfer in step.transfers if transfer.group.size > 1):
        for xpus in group.instances:
            ranks = cluster.group(xpus, share if group in reducing else 0).ranks
            members |= {(group, xpu): (ranks[place], place) for place, xpu in enumerate(xpus)}
    data: dict[Transfer, tuple[Call, Array, Array | None]] = {}
    for transfer in step.transfers:
        if algo := step.plan[transfer].algo:
            kind, count = Collective(transfer.name), transfer.group.size
            call = call_for(kind, algo, transfer.size, count, dtype)
            inputs = random_tensor((count, call.elements), dtype, testbed.seed)
            data[transfer] = call, inputs, None if kind is Collective.BARRIER else reference(call, inputs)

    async def run(xpu: int, index: int, earlier: Sequence[Handle[int]]) -> int:
        for handle in earlier:
            await handle
        if (transfer := tasks[index].transfer) not in data:
            await cluster.sleep(round(tasks[index].us * testbed.clock_mhz))
            return 0
        assert transfer is not None
        (call, inputs, expected), (rank, place) = data[transfer], members[transfer.group, xpu]
        method: Any = getattr(rank, call.kind.replace("-", "_"))
        if expected is None:
            await method(algo=call.algo)
            return 0
        return count_differing((await method(inputs[place], algo=call.algo)).ravel(), expected[place])

    began, handles = cluster.now, list[Handle[int]]()
    order = _in_order(step)
    for xpu in sorted({xpu for _, xpu in members} or {0}):
        started: dict[int, Handle[int]] = {}
        streams: dict[str, list[Handle[int]]] = {}
        for index in order:
            earlier = [*(started[each] for each in tasks[index].after), *streams.get(tasks[index].stream, ())]
            started[index] = cluster.spawn(run(xpu, index, earlier))
            streams[tasks[index].stream] = [started[index]]
        handles += started.values()
    wrong = sum(cluster.wait(*handles))
    return cluster.now - began, wrong


def _in_order(step: Step) -> list[int]:
    """The tasks as they started in the replay, so that all xPUs call their collectives in one order."""
    sorter = TopologicalSorter({index: task.after for index, task in enumerate(step.program.tasks)})
    return sorted(sorter.static_order(), key=step.times.starts.__getitem__)
