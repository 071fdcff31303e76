"""Dispatch and combine: the switch copies each token to its experts' ranks, and sums their answers."""

import numpy as np

from upn512.engine import Cluster

with Cluster(ports=4) as cluster:
    group = cluster.group()
    tokens = [np.full((2, 512), rank + 1, np.float32) for rank in range(4)]
    destinations = [[[0, 1, 2], [3]]] * 4

    received = group.dispatch(tokens, destinations).wait()
    # The expert on rank r multiplies by 10 to the r.
    partials = [each.tokens * 10**rank for rank, each in enumerate(received)]
    outputs = group.combine(received, partials).wait()

    assert [rows[:, 0].tolist() for rows in outputs] == [[111 * n, 1000 * n] for n in (1, 2, 3, 4)]
    print(f"ranks received {[len(each.tokens) for each in received]} tokens; rank 1 got {outputs[1][:, 0]}")
