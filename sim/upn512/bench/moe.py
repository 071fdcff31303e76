"""One mixture-of-experts layer, timed, checked, and set beside the bound of its busiest link."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from upn512.engine import Cluster
from upn512.host.api import Group
from upn512.host.api.choice import choose_for_layer
from upn512.host.api.tokens import combine_call
from upn512.host.collectives.call import Algo
from upn512.host.moe import Routing
from upn512.host.moe.loads import link_payloads
from upn512.host.moe.reference import reference
from upn512.host.moe.tokens import token_layout
from upn512.numerics import count_differing, random_tensor
from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError, Op, SwitchConfig
from upn512.protocol.config import ceil_div, whole
from upn512.protocol.operands import check_reduction

from .comparison import Row, add_error, add_gains
from .measure import Costs, Progress, counted, measure
from .testbed import Testbed

ALGOS = (Algo.SWITCH, Algo.DIRECT)


@dataclass(frozen=True)
class MoeRun:
    algo: Algo
    """The one that ran, which is never `auto`."""
    costs: Costs
    outputs: list[Array]
    wrong: int
    payload_bytes: int
    """Tokens and partial sums that ranks gave to their links."""
    bound_cycles: int
    """What the busiest link needs for its payload alone."""


def check_switch(config: SwitchConfig, algo: Algo, op: Op = Op.SUM, out_dtype: DType | None = None) -> None:
    """Refuse a combine that the arithmetic does not define, or this switch cannot make."""
    check_reduction(DType.BF16, op, out_dtype)
    if algo.in_switch and DType.BF16 not in config.dtypes:
        raise InputError("moe sums in bf16, which this switch does not reduce")
    if algo.in_switch and (lacking := combine_call(algo, 0, op, out_dtype).of(DType.BF16, 0).lacking(config)):
        raise InputError(f"this switch was generated without {lacking}")


def run_moe(
    cluster: Cluster,
    group: Group,
    routing: Routing,
    hidden: int,
    algo: Algo,
    *,
    seed: int,
    overlap: bool = True,
    priority: int = 0,
    op: Op = Op.SUM,
    out_dtype: DType | None = None,
    progress: Progress | None = None,
) -> MoeRun:
    """Run a layer on seeded tokens, with a seeded vector for each expert."""
    hidden, counts = whole("hidden", hidden), [len(ids) for ids in routing.ids]
    rows = random_tensor((routing.experts + sum(counts), hidden), DType.BF16, seed)
    experts, *tokens = np.split(rows, np.cumsum([routing.experts, *counts[:-1]]))
    combine = combine_call(algo, priority, op, out_dtype).of(DType.BF16, hidden)
    algo = choose_for_layer(combine, routing, group.sizing, overlap=overlap)
    sent_before = counted(cluster, "token_bytes")
    outputs, costs = measure(
        cluster,
        group,
        lambda: group.moe(
            tokens,
            routing,
            experts,
            op=op,
            out_dtype=out_dtype,
            algo=algo,
            overlap=overlap,
            priority=priority,
        ),
        algo=algo,
        progress=progress,
    )
    wrong = sum(map(count_differing, outputs, reference(tokens, routing, experts, op, out_dtype)))
    bound = ceil_div(_busiest(routing, hidden, algo), cluster.config.beat_bytes * cluster.fabric.planes)
    return MoeRun(algo, costs, outputs, wrong, counted(cluster, "token_bytes") - sent_before, bound)


def sweep_moe(
    testbed: Testbed,
    layers: Sequence[tuple[str, Routing]],
    hidden: int,
    compare: Sequence[str] = (),
    progress: Callable[[int], object] = lambda rows: None,
    *,
    overlap: bool = True,
) -> list[Row]:
    """For each named routing, a row through the switch and a row by unicast."""
    check_switch(testbed.config, Algo.SWITCH)
    hidden, others = whole("hidden", hidden), [testbed.on(engine) for engine in compare]
    testbed.warn()

    def run(bed: Testbed, routing: Routing, algo: Algo) -> MoeRun:
        with bed.open() as cluster:
            group = cluster.group(slots=bed.slots)
            return run_moe(cluster, group, routing, hidden, algo, seed=bed.seed, overlap=overlap)

    rows: list[Row] = []
    for name, routing in layers:
        for algo in ALGOS:
            rows.append(row := _row(testbed, name, routing, hidden, algo, run(testbed, routing, algo)))
            for other in others:
                add_error(row, other.engine, run(other, routing, algo).costs.cycles)
            progress(len(rows))
        add_gains(rows[-len(ALGOS) :], {algo: _busiest(routing, hidden, algo) for algo in ALGOS})
    return rows


def _row(testbed: Testbed, name: str, routing: Routing, hidden: int, algo: Algo, outcome: MoeRun) -> Row:
    costs = outcome.costs
    return {
        "engine": costs.engine,
        "routing": name,
        "tokens": len(routing.ids[0]),
        "algo": str(algo),
        "cycles": costs.cycles,
        "time_us": costs.cycles / testbed.clock_mhz,
        "algbw": testbed.gigabytes_per_second(useful_bytes(routing, hidden), costs.cycles),
        "wrong": outcome.wrong,
        "bound_cycles": outcome.bound_cycles,
        "of_bound": outcome.bound_cycles / costs.cycles if costs.cycles else None,
        "payload_bytes": outcome.payload_bytes,
        "wire_bytes": costs.wire_bytes,
        "bottleneck": costs.bottleneck,
        "host_share": costs.host_share,
    }


def _busiest(routing: Routing, hidden: int, algo: Algo) -> int:
    return int(link_payloads(routing, hidden, in_switch=algo.in_switch).max())


def in_file_order(outputs: Sequence[Array]) -> Array:
    """The ranks' outputs as one array, in the order in which `Routing.dealt` gave out the tokens."""
    merged = np.empty((sum(map(len, outputs)), outputs[0].shape[1]), outputs[0].dtype)
    for rank, rows in enumerate(outputs):
        merged[rank :: len(outputs)] = rows
    return merged


def useful_bytes(routing: Routing, hidden: int) -> float:
    """algbw's numerator: a rank's tokens and outputs, on average."""
    tokens = sum(len(ids) for ids in routing.ids) / routing.ranks
    return tokens * (token_layout(hidden, routing.choices).itemsize + hidden * DType.BF16.itemsize)
