"""Tenants: two share a switch, each reduces in it, and neither can reach the other."""

import numpy as np

from upn512.engine import Cluster
from upn512.protocol import RunError

with Cluster(ports=4, timeout=20_000) as cluster:
    for ports in ([0, 1], [2, 3]):
        cluster.manager.create_tenant(ports, slots=2, groups=1)
    sums = [
        cluster.group(ports).all_reduce(np.int32([[port] for port in ports])) for ports in ([0, 1], [2, 3])
    ]
    assert [total[0, 0] for total in cluster.wait(*sums)] == [1, 5]

    try:
        cluster.xpus[0].load(cluster.xpus[2].register(8), 8).wait()
    except RunError as error:
        print(error)
    assert cluster.manager.read("drop_tenant", port=0) > 0
    print(cluster.manager.health())
