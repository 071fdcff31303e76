"""One symmetric collective, timed and checked against its reference."""

from dataclasses import dataclass

from upn512.engine import Cluster
from upn512.host.collectives import Group
from upn512.host.collectives.call import Algo, Call, Collective
from upn512.host.collectives.reference import reference
from upn512.numerics import count_differing
from upn512.numerics.formats import Array

from .measure import Costs, Progress, measure


@dataclass(frozen=True)
class CollectiveRun:
    """`wrong` counts elements that differ from the algorithm's reference, `inexact` from the exact result."""

    costs: Costs
    outputs: Array | None
    wrong: int
    inexact: int


def run_collective(
    cluster: Cluster, group: Group, call: Call, inputs: Array, progress: Progress | None = None
) -> CollectiveRun:
    """Run `call` on `inputs[ranks, elements]`."""
    outputs, costs = measure(
        cluster,
        group,
        lambda: group.start(call, inputs, None),
        algo=call.algo,
        progress=progress,
    )
    if call.kind is Collective.BARRIER:
        return CollectiveRun(costs, None, 0, 0)
    wrong = inexact = _count_differing(outputs, reference(call, inputs))
    if call.algo is Algo.RING and call.kind.reduces:
        inexact = _count_differing(outputs, reference(call._replace(algo=Algo.SWITCH), inputs))
    return CollectiveRun(costs, outputs, wrong, inexact)


def _count_differing(outputs: Array, expected: Array) -> int:
    return sum(count_differing(row, wanted) for row, wanted in zip(outputs, expected, strict=True))


def size_of(call: Call, ranks: int) -> int:
    """nccl-tests' size: the bytes of a rank's larger buffer."""
    return call.nbytes * ranks if call.kind is Collective.ALL_GATHER else call.nbytes


def bus_factor(kind: Collective, ranks: int) -> float:
    """What nccl-tests multiplies algbw by for busbw, the rate that a unicast link would have needed."""
    if kind.rooted:
        return 1.0
    return (2 if kind is Collective.ALL_REDUCE else 1) * (ranks - 1) / ranks
