"""Where a job goes."""

from collections import defaultdict
from collections.abc import Sequence

from upn512.protocol import InputError
from upn512.protocol.topology import Topology


def place(topology: Topology, free: Sequence[int], count: int) -> list[int]:
    """`count` of the `free` xPUs on the fewest leaves. The last leaf is the fullest that still has room."""
    if count > len(free):
        raise InputError(f"the job needs {count} xPUs, and {len(free)} are in no tenant and no group")
    by_leaf = defaultdict(list)
    for xpu in free:
        by_leaf[topology.leaf_of(xpu)].append(xpu)
    leaves = sorted(by_leaf.values(), key=len, reverse=True)
    chosen: list[int] = []
    while len(leaves[0]) < count - len(chosen):
        chosen += leaves.pop(0)
    last = min((leaf for leaf in leaves if len(leaf) >= count - len(chosen)), key=len)
    return sorted(chosen + last[: count - len(chosen)], key=topology.ports.__getitem__)
