"""An xPU knows only what reaches it, and its number is not its port's."""

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.engine.faults import LinkDown, PlaneDown
from upn512.host.collectives.call import Algo
from upn512.protocol import InputError, RunError


def test_an_xpu_learns_of_anothers_link_only_from_the_manager():
    with Cluster(ports=3, planes=2, engine="model", management_delay=5000) as cluster:
        own, other = cluster.hosts.xpus[1].paths, cluster.hosts.xpus[0].paths
        cluster.inject(LinkDown(1))
        cluster.run(5000 - 1)
        assert not own.is_up(0)
        assert other.is_up(0, xpu=1)
        cluster.run(5000 + cluster.timing.round_trip)
        assert not other.is_up(0, xpu=1)


def test_failover_waits_for_three_management_messages():
    def job(delay):
        with Cluster(ports=4, planes=2, engine="model", management_delay=delay) as cluster:
            group = cluster.group()
            cluster.inject(PlaneDown(1), after=3000)
            assert (group.all_reduce(np.ones((4, 1 << 15), np.int32)).wait() == 4).all()
            assert cluster.statistics().failover_cycles > 3 * delay
            return cluster.statistics().cycles

    assert job(4000) - job(1000) == pytest.approx(3 * 3000, rel=0.1)


@pytest.mark.parametrize(("preset", "cycles"), [("10g", 313), ("100g", 1600)])
def test_a_management_message_takes_two_microseconds(preset, cycles):
    with Cluster(preset=preset, ports=2, engine="model") as cluster:
        assert cluster.timing.management == cycles


@pytest.mark.parametrize("engine", ["model", "rtl"])
def test_xpus_may_be_on_any_ports(engine):
    with Cluster(ports=4, xpu_ports=[3, 0, 2], engine=engine) as cluster:
        assert [(xpu.number, xpu.port) for xpu in cluster.xpus] == [(0, 3), (1, 0), (2, 2)]
        group, data = cluster.group([2, 0, 1]), np.arange(9000, dtype=np.int32).reshape(3, -1)
        for algo in Algo:
            assert (group.reduce_scatter(data, algo=algo).wait().ravel() == data.sum(axis=0)).all()
        assert (group.all_gather(data).wait() == data.ravel()).all()
        region = cluster.xpus[0].register(data[1])
        assert (cluster.xpus[1].pull(region).wait() == data[1]).all()
        assert cluster.manager.read("rx_frames", 1) == 0

        cluster.inject(LinkDown(port=3))
        with pytest.raises(RunError, match="the link of xPU 0 to plane 0 is down"):
            cluster.xpus[1].pull(region).wait()
        with pytest.raises(InputError, match="no xPU is on port 1"):
            cluster.inject(LinkDown(port=1))
