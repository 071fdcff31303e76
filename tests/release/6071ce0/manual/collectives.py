import numpy as np
from upn512.engine import Cluster

with Cluster(ports=4) as cluster:
    group = cluster.group([0, 2, 3])
    sums = group.all_reduce(np.ones((3, 1000), np.float32)).wait()
