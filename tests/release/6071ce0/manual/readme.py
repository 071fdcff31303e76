import numpy as np
from upn512.engine import Cluster

with Cluster(ports=4, ber=1e-5) as cluster:
    sums = cluster.group().all_reduce(np.ones((4, 1000), np.float32)).wait()
    print(sums[0, 0], cluster.statistics().cycles)
