"""Sweeps of symmetric collectives over sizes and algorithms, with nccl-tests' columns."""

from collections.abc import Callable, Iterable, Sequence

from upn512.host.api.choice import choose, flattened
from upn512.host.collectives.call import Algo, Call, Collective
from upn512.host.collectives.estimate import estimate
from upn512.numerics import random_tensor
from upn512.protocol import DType, InputError, Op
from upn512.protocol.config import whole

from .collectives import (
    bus_factor,
    check_runnable,
    count_for_size,
    link_load,
    make_call,
    run_collective,
    size_of,
)
from .comparison import Row, add_error, add_gains
from .testbed import ESTIMATE, Testbed

DEFAULT_SIZES = tuple(256 << 2 * step for step in range(6))
DEFAULT_ALGOS = (Algo.SWITCH, Algo.RING, Algo.DIRECT)


def plan_calls(
    ranks: int,
    kinds: Iterable[Collective] = (Collective.ALL_REDUCE,),
    sizes: Iterable[int] = DEFAULT_SIZES,
    algos: Sequence[Algo] = DEFAULT_ALGOS,
    *,
    dtype: DType = DType.BF16,
    op: Op = Op.SUM,
    saturate: bool = False,
    root: int = 0,
    priority: int = 0,
    out_dtype: DType | None = None,
) -> list[Call]:
    """A call for each collective, size and algorithm that go together. Sizes shrink to whole blocks."""
    ranks, ordered = whole("ranks", ranks), sorted(whole("a size", size) for size in sizes)
    if not ranks:
        raise InputError("a collective needs at least one rank")
    calls = [
        make_call(
            kind,
            algo,
            dtype,
            count_for_size(kind, size, dtype, ranks),
            ranks,
            op,
            saturate,
            root,
            priority,
            out_dtype,
        )
        for kind in kinds
        for size in ([0] if kind is Collective.BARRIER else ordered)
        for algo in algos
        if kind.reduces or algo is not Algo.PULL
    ]
    if not calls and Algo.PULL in algos:
        raise InputError("only collectives that reduce have a pull algorithm")
    return list(dict.fromkeys(calls))


def sweep_collectives(
    testbed: Testbed,
    calls: Sequence[Call],
    compare: Sequence[str] = (),
    progress: Callable[[int], object] = lambda rows: None,
) -> list[Row]:
    """A row for each call on all ports. Each engine in `compare` adds its time and its error."""
    ranks, others = testbed.config.xpus, [testbed.on(engine) for engine in compare]
    engines = {testbed.engine, *compare}
    if ESTIMATE in engines and testbed.ber:
        raise InputError("the estimate does not cover bit errors")
    staged = any(flattened(call, testbed.config.leaves).algo is Algo.HIERARCHICAL for call in calls)
    if ESTIMATE in engines and staged:
        raise InputError("the estimate does not cover hierarchical")
    if engines != {ESTIMATE}:
        for call in calls:
            check_runnable(call, ranks, testbed.config)
    testbed.warn()
    rows: list[Row] = []
    rivals: dict[Call, list[Row]] = {}
    for call in calls:
        rows.append(row := _row(testbed, call))
        for other in others:
            add_error(row, other.engine, _row(other, call)["cycles"])
        rivals.setdefault(call._replace(algo=Algo.SWITCH), []).append(row)
        progress(len(rows))
    for call, same_work in rivals.items():
        loads = {row["algo"]: link_load(call._replace(algo=Algo(row["chosen"])), ranks) for row in same_work}
        add_gains(same_work, loads)
    return rows


def _row(testbed: Testbed, call: Call) -> Row:
    ranks, wrong, host_share = testbed.config.xpus, None, None
    chosen = choose(flattened(call, testbed.config.leaves), testbed.sizing(ranks))
    if testbed.engine == ESTIMATE:
        cycles, wire_bytes, bottleneck = estimate(chosen, testbed.sizing(ranks))
    else:
        # A fabric of its own gives each point the figure that `upn run` gives.
        with testbed.open() as cluster:
            inputs = random_tensor((ranks, call.elements), call.dtype, testbed.seed)
            outcome = run_collective(cluster, cluster.group(slots=testbed.slots), call, inputs)
        costs, wrong, host_share = outcome.costs, outcome.wrong, outcome.costs.host_share
        cycles, wire_bytes, bottleneck = costs.cycles, costs.wire_bytes, costs.bottleneck
    size = size_of(call, ranks)
    bus_bytes = size * bus_factor(call.kind, ranks)
    return {
        "engine": testbed.engine,
        "collective": str(call.kind),
        "algo": str(call.algo),
        "size": size,
        "count": call.elements // (ranks if call.kind.splits else 1),
        "dtype": call.dtype.label,
        "redop": call.op.name.lower() if call.kind.reduces else "none",
        "root": call.root if call.kind.rooted else -1,
        "cycles": cycles,
        "time_us": cycles / testbed.clock_mhz,
        "algbw": testbed.gigabytes_per_second(size, cycles),
        "busbw": testbed.gigabytes_per_second(bus_bytes, cycles),
        "wrong": wrong,
        "wire_bytes": wire_bytes,
        "bottleneck": bottleneck,
        "host_share": host_share,
        "algbw_of_line_rate": testbed.of_line_rate(size, cycles),
        "busbw_of_line_rate": testbed.of_line_rate(bus_bytes, cycles),
        "chosen": str(chosen.algo),
        "out_dtype": call.result_dtype.label,
    }
