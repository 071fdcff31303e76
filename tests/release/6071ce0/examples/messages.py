"""Message semantics: each xPU runs a program that passes its block on round a ring."""

import numpy as np

from upn512.engine import Cluster


async def program(xpu, ports):
    block, buffer = np.full(10_000, xpu.port, np.int32), np.empty(10_000, np.int32)
    received = xpu.recv((xpu.port - 1) % ports, buffer)
    await xpu.send((xpu.port + 1) % ports, block)
    await received
    return int(buffer[-1])


with Cluster(ports=4) as cluster:
    neighbours = cluster.wait(*(cluster.spawn(program(xpu, 4)) for xpu in cluster.xpus))
    assert neighbours == [3, 0, 1, 2]
    print(f"blocks came from {neighbours} in {cluster.statistics().cycles} cycles")
