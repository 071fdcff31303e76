"""Sharded training's traffic: a reduce-scatter of gradients beside an all-gather of weights."""

from collections.abc import Callable, Iterable, Sequence

from upn512.host.collectives.call import Algo, Call, Collective
from upn512.host.collectives.reference import reference
from upn512.numerics import count_differing, random_tensor
from upn512.protocol import DType

from .collectives import check_runnable, count_for_size, make_call, size_of
from .comparison import Row, add_error, add_gains
from .measure import Costs, measure
from .testbed import Testbed

ALGOS = (Algo.SWITCH, Algo.RING, Algo.DIRECT)
_KINDS = (Collective.REDUCE_SCATTER, Collective.ALL_GATHER)


def sweep_sharded(
    testbed: Testbed,
    sizes: Iterable[int],
    compare: Sequence[str] = (),
    progress: Callable[[int], object] = lambda rows: None,
) -> list[Row]:
    """For each size and algorithm, a row for both collectives together, each in a group of all ports."""
    ranks, others = testbed.config.ports, [testbed.on(engine) for engine in compare]
    pairs = [_calls(testbed, size, algo) for size in sizes for algo in ALGOS]
    testbed.warn()
    # In the switch, the one fills the uplinks and the other the downlinks. Unicast fills both, twice.
    loads = {algo: ranks + 1 if algo.in_switch else 2 * (ranks - 1) for algo in ALGOS}
    rows: list[Row] = []
    for calls in pairs:
        costs, wrong = _run(testbed, calls)
        row = {
            "engine": testbed.engine,
            "size": size_of(calls[0], ranks),
            "algo": str(calls[0].algo),
            "cycles": costs.cycles,
            "time_us": costs.cycles / testbed.clock_mhz,
            "wrong": wrong,
            "wire_bytes": costs.wire_bytes,
            "bottleneck": costs.bottleneck,
        }
        for other in others:
            add_error(row, other.engine, _run(other, calls)[0].cycles)
        rows.append(row)
        progress(len(rows))
    for first in range(0, len(rows), len(ALGOS)):
        add_gains(rows[first : first + len(ALGOS)], {str(algo): load for algo, load in loads.items()})
    return rows


def _calls(testbed: Testbed, size: int, algo: Algo) -> list[Call]:
    config = testbed.config
    ranks, dtype = config.ports, DType.BF16 if DType.BF16 in config.dtypes else config.dtypes[0]
    calls = [make_call(kind, algo, dtype, count_for_size(kind, size, dtype, ranks), ranks) for kind in _KINDS]
    for call in calls:
        check_runnable(call, ranks, config)
    return calls


def _run(testbed: Testbed, calls: Sequence[Call]) -> tuple[Costs, int]:
    """What the calls take together, and how many elements differ from the references."""
    inputs = [
        random_tensor((testbed.config.ports, call.elements), call.dtype, testbed.seed) for call in calls
    ]
    with testbed.open() as cluster:
        groups = [cluster.group(slots=testbed.slots) for _ in calls]
        work = list(zip(groups, calls, inputs, strict=True))
        outputs, costs = measure(
            cluster,
            groups[0],
            lambda: cluster.loop.gather(
                [group.start(call, data, None) for group, call, data in work], "both"
            ),
            algo=calls[0].algo,
        )
    return costs, sum(map(count_differing, outputs, map(reference, calls, inputs)))
