"""Tensor semantics: stream rows into another xPU's memory, then pull them back compressed."""

import numpy as np

from upn512.engine import Cluster

rows = np.random.default_rng(0).normal(size=(8, 1024)).astype(np.float32)

with Cluster(ports=4) as cluster:
    producer, owner = cluster.xpus[:2]
    region = owner.register(np.zeros_like(rows))

    stream = producer.stream(region)
    for row in rows:
        stream.push(row)
    stream.close().wait()
    assert np.array_equal(region.array, rows)

    exact, compressed = cluster.wait(producer.pull(region), producer.pull(region, compress=True))
    assert np.array_equal(exact, rows)
    assert np.allclose(compressed, rows, rtol=1 / 14, atol=1e-4)
    print(f"FP8 changed an element by at most {np.abs(compressed - rows).max():.3f}")
