"""Memory semantics: store a value, fence, raise a flag; another xPU polls the flag and loads the value."""

from upn512.engine import Cluster

with Cluster(ports=4) as cluster:
    writer, owner, reader = cluster.xpus[:3]
    value, flag = owner.register(256), owner.register(1)

    writer.store(value, b"hello, fabric")
    writer.fence()
    writer.store(flag, b"\1")

    while reader.load(flag, 1).wait() != b"\1":
        pass
    load = reader.load(value, 13)
    assert load.wait() == b"hello, fabric"
    print(f"loaded {load.wait()!r} in {load.cycles} cycles")
