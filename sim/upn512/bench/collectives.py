"""One symmetric collective, timed and checked against its reference."""

from dataclasses import dataclass

from upn512.engine import Cluster
from upn512.host.api import Group
from upn512.host.api.arguments import checked_priority
from upn512.host.api.choice import choose, flattened
from upn512.host.collectives.call import Algo, Call, Collective
from upn512.host.collectives.reference import reference
from upn512.numerics import count_differing
from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError, Op, SwitchConfig
from upn512.protocol.config import whole
from upn512.workloads.limits import check_memory
from upn512.workloads.values import format_size

from .measure import Costs, Progress, measure

_COPIES_IN_FLIGHT = 2
"""A run holds its input and output, and about as much again in frames and references."""


@dataclass(frozen=True)
class CollectiveRun:
    """`wrong` counts elements that differ from the algorithm's reference, `inexact` from the exact result."""

    algo: Algo
    """The one that ran, which is never `auto`."""
    costs: Costs
    outputs: Array | None
    wrong: int
    inexact: int


def count_for_size(kind: Collective, size: int, dtype: DType, ranks: int) -> int:
    """A rank's input elements, if its larger buffer has at most `size` bytes and holds whole blocks."""
    count, ranks = whole("a size", size) // dtype.itemsize, whole("ranks", ranks)
    if kind is Collective.ALL_GATHER:
        return count // ranks
    return count - count % ranks if kind.splits else count


def make_call(
    kind: Collective,
    algo: Algo,
    dtype: DType,
    count: int,
    ranks: int,
    op: Op = Op.SUM,
    saturate: bool = False,
    root: int = 0,
    priority: int = 0,
    out_dtype: DType | None = None,
) -> Call:
    """The call on `count` elements of each rank, without the arguments that `kind` has no use for."""
    count, ranks, root = whole("count", count), whole("ranks", ranks), whole("the root", root)
    Call(kind, root=root).check(ranks)
    call = Call(kind, algo, dtype, count, root=root * kind.rooted, priority=checked_priority(priority))
    if kind.reduces:
        call = call._replace(op=op, saturate=saturate, out_dtype=out_dtype).of(dtype, count)
    call.check(ranks)
    return call


def check_runnable(call: Call, ranks: int, config: SwitchConfig) -> None:
    """Refuse a call that this switch cannot reduce, or this machine cannot hold."""
    if call.kind.reduces and call.algo.in_switch and call.dtype not in config.dtypes:
        labels = ", ".join(dtype.label for dtype in config.dtypes)
        raise InputError(f"this switch reduces only {labels}, not {call.dtype.label}")
    if call.algo.in_switch and (lacking := call.lacking(config)):
        raise InputError(f"this switch was generated without {lacking}")
    each = call.nbytes + call.output_count(0, ranks) * call.result_dtype.itemsize
    check_memory(
        _COPIES_IN_FLIGHT * ranks * each, f"{call.kind} of {format_size(call.nbytes)} on {ranks} ranks"
    )


def run_collective(
    cluster: Cluster, group: Group, call: Call, inputs: Array, progress: Progress | None = None
) -> CollectiveRun:
    """Run `call` on `inputs[ranks, elements]`."""
    call = choose(flattened(call, len(group.leaves)), group.sizing)
    outputs, costs = measure(
        cluster,
        group,
        lambda: group.start(call, inputs, None),
        algo=call.algo,
        progress=progress,
    )
    if call.kind is Collective.BARRIER:
        return CollectiveRun(call.algo, costs, None, 0, 0)
    wrong = inexact = _count_differing(outputs, reference(call, inputs, group.leaves))
    if call.algo.inexact and call.kind.reduces:
        inexact = _count_differing(outputs, reference(call._replace(algo=Algo.SWITCH), inputs))
    return CollectiveRun(call.algo, costs, outputs, wrong, inexact)


def _count_differing(outputs: Array, expected: Array) -> int:
    return sum(count_differing(row, wanted) for row, wanted in zip(outputs, expected, strict=True))


def size_of(call: Call, ranks: int) -> int:
    """nccl-tests' size: the bytes of a rank's larger buffer, in the operands' type."""
    return call.nbytes * ranks if call.kind is Collective.ALL_GATHER else call.nbytes


def bus_factor(kind: Collective, ranks: int) -> float:
    """What nccl-tests multiplies algbw by for busbw, the rate that a unicast link would have needed."""
    if kind.rooted:
        return 1.0
    return (2 if kind is Collective.ALL_REDUCE else 1) * (ranks - 1) / ranks


def link_load(call: Call, ranks: int) -> float:
    """The least payload, in bytes, that the call's algorithm puts on the busiest direction of any link."""
    size, growth = size_of(call, ranks), call.growth
    if (call.algo.in_switch or call.algo is Algo.HIERARCHICAL) and call.kind.reduces:
        return max(size, size * growth / (ranks if call.kind.splits else 1))
    if call.algo is Algo.DIRECT and call.kind.rooted:
        return size * (ranks - 1)
    if call.kind.reduces and not call.kind.rooted:
        # Of the blocks that a rank sends, these are operands and the rest have the result's type.
        operands = ranks - 1 if call.algo is Algo.DIRECT else min(1, ranks - 1)
        return size * (growth * bus_factor(call.kind, ranks) - (growth - 1) * operands / ranks)
    return size * bus_factor(call.kind, ranks) * (growth if ranks > 2 else 1)
