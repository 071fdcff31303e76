import numpy as np
from upn512.engine import Cluster

with Cluster(ports=4) as cluster:
    region = cluster.xpus[1].register(np.zeros(1000, np.float32))
    pushed = cluster.xpus[0].push(region, np.ones(1000, np.float32))
    summed = cluster.group().all_reduce(np.ones((4, 512), np.float32))
    cluster.wait(pushed, summed)
    print(region.array[0], summed.wait()[0, 0], cluster.statistics().cycles)
