"""A link that flaps or damages frames is held down, named, and brought back."""

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.engine.faults import Direction, ErrorRate, Flap, LinkDown
from upn512.host.interface.messages import CheckLink
from upn512.protocol import RunError

BAD_LINKS = [
    Flap(1, down=300, period=1200, count=1000),
    Flap(1, down=20, period=90, count=10_000, plane=1, direction=Direction.DOWN),
    ErrorRate(1, 1e-3),
    ErrorRate(1, 1e-4, plane=1, direction=Direction.UP),
]


def job_cycles(fault, engine="model", algo="switch", **settings):
    with Cluster(ports=4, planes=2, engine=engine, **settings) as cluster:
        cluster.inject(fault)
        handle = cluster.group([0, 1, 2]).all_reduce(np.ones((3, 30_000), np.int32), algo=algo)
        assert (handle.wait() == 3).all()
        return handle.cycles


@pytest.mark.parametrize("fault", BAD_LINKS, ids=str)
@pytest.mark.parametrize(
    "settings", [{"engine": "rtl"}, {"algo": "pull"}, {"algo": "ring"}, {"link_delay": 200}], ids=str
)
def test_a_bad_link_costs_less_than_twice_a_dead_one(fault, settings):
    assert job_cycles(fault, **settings) < 2 * job_cycles(LinkDown(1, fault.plane), **settings)


def test_a_noisy_link_is_held_for_ever_longer_and_returns_when_it_is_well():
    with Cluster(ports=4, planes=2, engine="model") as cluster:
        checks, xpu = [], cluster.hosts.xpus[1]
        deliver = xpu.deliver
        xpu.deliver = lambda sent: (isinstance(sent, CheckLink) and checks.append(cluster.now), deliver(sent))
        cluster.inject(ErrorRate(1, 1e-3))
        group = cluster.group()
        group.all_reduce(np.ones((4, 30_000), np.int32)).wait()
        assert [(each.port, each.plane) for each in cluster.manager.health().of_kind("held_down")] == [(1, 0)]
        while len(checks) < 4:
            cluster.run(10_000)
        first, second, third = np.diff(checks)
        assert first < second < third

        cluster.inject(ErrorRate(1, 0))
        cluster.run(5 * cluster.timing.timeout)
        assert not cluster.manager.health().of_kind("held_down")
        before = cluster.manager.read("reduce_added", 1, plane=0)
        group.all_reduce(np.ones((4, 30_000), np.int32)).wait()
        assert cluster.manager.read("reduce_added", 1, plane=0) > before


def test_the_last_link_of_an_xpu_is_not_held_down():
    with Cluster(ports=2, engine="model") as cluster:
        cluster.inject(ErrorRate(0, 3e-5))
        cluster.xpus[0].push(cluster.xpus[1].register(200_000), np.ones(200_000, np.uint8)).wait()
        assert not cluster.manager.health().of_kind("held_down")


@pytest.mark.parametrize("port", [0, 1])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda port: ErrorRate(port, 1e-3), "damages too many frames"),
        (lambda port: Flap(port, down=100, period=400, count=100_000), "keeps losing its signal"),
        # The signal returns too briefly to clear the link fault.
        (lambda port: Flap(port, down=100, period=150, count=100_000), "is down"),
        (LinkDown, "is down"),
    ],
)
def test_an_error_names_the_link_at_fault_whichever_end_it_is(port, fault, words):
    with Cluster(ports=3, engine="model", timeout=16_000) as cluster:
        group = cluster.group()
        cluster.inject(fault(port))
        data = np.ones((3, 20_000), np.int32)
        for handle in (
            cluster.xpus[0].push(cluster.xpus[1].register(data[0].copy()), data[0]),
            group.all_reduce(data),
        ):
            with pytest.raises(RunError, match=f"the link of xPU {port} to plane 0 {words}"):
                handle.wait()
