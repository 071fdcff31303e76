"""Failover: one of two planes dies during an all-reduce, and the result is the same."""

import numpy as np

from upn512.engine import Cluster
from upn512.engine.faults import PlaneDown

data = np.arange(4 * 32_768, dtype=np.int32).reshape(4, -1)

with Cluster(ports=4, planes=2, faults={PlaneDown(1): 3000}) as cluster:
    assert (cluster.group().all_reduce(data).wait() == data.sum(axis=0)).all()
    print(cluster.statistics())
    print(cluster.manager.health())
