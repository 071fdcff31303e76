"""Priority: small all-reduces pass the bulk collectives of other groups. An argument names the preset."""

import sys

import numpy as np

from upn512.engine import Cluster

with Cluster(preset=sys.argv[1] if len(sys.argv) > 1 else "10g") as cluster:
    urgent, summing, gathering = (cluster.group() for _ in range(3))
    small = np.ones((8, 4096), np.float32)
    bulk = np.ones((8, 5000 * cluster.config.beat_bytes), np.float32)

    def slowest(priority: int) -> int:
        """The cycles of the slowest of four all-reduces of 16 KiB."""
        cycles = []
        for _ in range(4):
            handle = urgent.all_reduce(small, priority=priority)
            assert (handle.wait() == 8).all()
            cycles.append(handle.cycles)
        return max(cycles)

    print("alone:", slowest(7))
    load = summing.all_reduce(bulk), gathering.all_gather(bulk)
    cluster.run(15_000)
    print("under bulk, at priority 7:", slowest(7))
    assert not any(handle.done for handle in load)
    print("under bulk, at priority 0:", slowest(0))
