"""Diagnosis, and links taken out of service."""

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.engine.faults import Direction, ErrorRate, Flap, LinkDown, PlaneDown, Silence
from upn512.protocol import RunError

both_engines = pytest.mark.parametrize("engine", ["model", "rtl"])


def exchange(cluster, size=24_000):
    xpus = cluster.hosts.xpus
    cluster.wait(*(xpu.transport.send((xpu.number + 1) % 4, 1, bytes(size)) for xpu in xpus))


def found(cluster):
    return [(each.kind, each.plane, each.port, each.direction) for each in cluster.manager.health().findings]


@both_engines
@pytest.mark.parametrize("direction", [Direction.UP, Direction.DOWN])
def test_a_degrading_link_is_named_with_its_direction_and_taken_out(engine, direction):
    with Cluster(ports=4, planes=2, engine=engine, seed=1) as cluster:
        cluster.inject(ErrorRate(2, 3e-5, plane=1, direction=direction))
        exchange(cluster, 40_000)
        assert found(cluster) == [("degrading", 1, 2, direction.name.lower())]
        cluster.manager.disable_link(2, plane=1)
        cluster.restart_statistics()
        exchange(cluster)
        assert cluster.statistics().llr_replays == 0
        assert found(cluster) == [("out_of_service", 1, 2, None)]
        cluster.inject(ErrorRate(2, 0, plane=1))
        cluster.manager.enable_link(2, plane=1)
        cluster.run(2000)
        exchange(cluster)
        assert cluster.fabric.usage(1, 2, Direction.UP).wire_bytes > 8000
        assert str(cluster.manager.health()) == "healthy"


@both_engines
def test_a_flushed_link_is_named_once(engine):
    with Cluster(
        ports=4, engine=engine, faults=[(Flap(3, down=4000, period=5000, count=1), 1000)]
    ) as cluster:
        exchange(cluster)
        (finding,) = cluster.manager.health().of_kind("flushed")
        assert str(finding) == "plane 0, port 3: the link flushed (flush_signal_loss 1)"
        assert cluster.manager.health().healthy


@both_engines
def test_a_missing_rank_is_named(engine):
    with Cluster(ports=4, engine=engine, timeout=16_000) as cluster:
        cluster.inject(Silence(2))
        with pytest.raises(RunError, match="rank 2"):
            cluster.group().all_reduce(np.ones((4, 64), np.int32)).wait()
        assert found(cluster) == [("missing_rank", 0, 2, None)]


def test_links_and_switches_that_are_down():
    with Cluster(ports=4, planes=2, engine="model") as cluster:
        cluster.inject(LinkDown(1))
        cluster.inject(PlaneDown(1))
        cluster.run(500)
        assert found(cluster) == [("link_down", 0, 1, None), ("switch_down", 1, None, None)]
