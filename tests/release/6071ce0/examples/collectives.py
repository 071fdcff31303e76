"""Collectives: two overlapping groups at once, in place in mapped memory, with one rank calling late."""

import numpy as np

from upn512.engine import Cluster

with Cluster(ports=4) as cluster:
    everyone, pair = cluster.group(), cluster.group([3, 1])

    gradients = everyone.map(4096, np.float32)
    for rank, region in enumerate(gradients):
        region.array[:] = rank + 1
    early = [everyone.ranks[rank].all_reduce(gradients[rank], gradients[rank]) for rank in range(3)]

    gathered = pair.all_gather(np.array([[30, 31], [10, 11]], np.int32)).wait()
    assert gathered.tolist() == [[30, 31, 10, 11]] * 2

    late = everyone.ranks[3].all_reduce(gradients[3], gradients[3])
    cluster.wait(*early, late)
    assert all((region.array == 10).all() for region in gradients)
    print(f"the pair gathered {gathered[0]}; all four summed to 10, {late.cycles} cycles after the last call")
