"""One mixture-of-experts layer, timed, checked, and set beside the bound of its busiest link."""

from dataclasses import dataclass

import numpy as np

from upn512.engine import Cluster
from upn512.host.collectives import Group
from upn512.host.collectives.call import Algo
from upn512.host.moe import Routing
from upn512.host.moe.layer import token_layout
from upn512.host.moe.reference import reference
from upn512.numerics import count_differing, random_tensor
from upn512.numerics.formats import Array
from upn512.protocol import DType
from upn512.protocol.config import ceil_div

from .measure import Costs, Progress, measure


@dataclass(frozen=True)
class MoeRun:
    costs: Costs
    outputs: list[Array]
    wrong: int
    payload_bytes: int
    """Tokens and partial sums that ranks gave to their links."""
    bound_cycles: int
    """What the busiest link needs for its payload alone."""


def run_moe(
    cluster: Cluster,
    group: Group,
    routing: Routing,
    hidden: int,
    algo: Algo,
    *,
    seed: int,
    overlap: bool = True,
    progress: Progress | None = None,
) -> MoeRun:
    """Run a layer on seeded tokens, with a seeded vector for each expert."""
    counts = [len(ids) for ids in routing.ids]
    rows = random_tensor((routing.experts + sum(counts), hidden), DType.BF16, seed)
    experts, *tokens = np.split(rows, np.cumsum([routing.experts, *counts[:-1]]))
    sent_before = group.supervisor.token_bytes
    outputs, costs = measure(
        cluster,
        group,
        lambda: group.moe(tokens, routing, experts, algo=algo, overlap=overlap),
        algo=algo,
        progress=progress,
    )
    wrong = sum(map(count_differing, outputs, reference(tokens, routing, experts)))
    busiest = int(link_payloads(routing, hidden, algo).max())
    bound = ceil_div(busiest, cluster.config.beat_bytes * cluster.fabric.planes)
    return MoeRun(costs, outputs, wrong, group.supervisor.token_bytes - sent_before, bound)


def link_payloads(routing: Routing, hidden: int, algo: Algo) -> Array:
    """The payload that each rank must send (row 0) and receive (row 1)."""
    token, partial = token_layout(hidden, routing.choices).itemsize, hidden * DType.BF16.itemsize
    loads = np.zeros((2, routing.ranks), np.int64)
    up, down = loads
    for owner in range(routing.ranks):
        for ranks in routing.destinations(owner):
            if remote := [rank for rank in ranks if rank != owner]:
                copies = 1 if algo.in_switch else len(remote)
                up[owner] += copies * token
                down[remote] += token
                # The slot must have the owner's own partial too, or the sum would be rounded twice.
                up[ranks if algo.in_switch else remote] += partial
                down[owner] += copies * partial
    return loads


def useful_bytes(routing: Routing, hidden: int) -> float:
    """algbw's numerator: a rank's tokens and outputs, on average."""
    tokens = sum(len(ids) for ids in routing.ids) / routing.ranks
    return tokens * (token_layout(hidden, routing.choices).itemsize + hidden * DType.BF16.itemsize)


def memory_needed(tokens: int, choices: int, experts: int, hidden: int) -> int:
    """About the bytes that a layer of this many tokens in all takes to run and check."""
    return (experts + tokens * (4 + 3 * choices)) * hidden * DType.BF16.itemsize
