"""Class shares, latency under load, incast, and ports that stop taking frames."""

from collections import Counter

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.engine.faults import LinkDown, LinkUp
from upn512.protocol import RunError

both_engines = pytest.mark.parametrize("engine", ["model", "rtl"])
ENDLESS = np.zeros(1 << 22, np.uint8)


def flood(cluster, flows):
    """Start a long transfer for each (source, target, priority). Counts the bytes that land."""
    landed = Counter()
    for key, flow in enumerate(flows):
        source, target, priority = flow
        xpus = cluster.hosts.xpus
        xpus[target].transport.expect(
            key, lambda _, __, payload, flow=flow: landed.update({flow: len(payload)})
        )
        xpus[source].transport.send(target, key, ENDLESS, priority=priority)
    return landed


def rates(cluster, landed, settle, cycles):
    """Each flow's payload as a share of line rate."""
    cluster.run(settle)
    landed.clear()
    cluster.run(cycles)
    return {flow: size / cluster.config.beat_bytes / cycles for flow, size in landed.items()}


@both_engines
def test_saturating_classes_get_their_shares(engine):
    weights = [16, 32, 64, 128]
    with Cluster(engine=engine) as cluster:
        cluster.manager.set_class_weights(weights, [0])
        flows = [(1, 0, 0), (2, 0, 0), (3, 0, 0), (4, 0, 1), (5, 0, 2), (6, 0, 3), (7, 0, 3)]
        measured = rates(cluster, flood(cluster, flows), 8000, 63_000)
        total = sum(measured.values())
        assert total > 0.96
        for priority, weight in enumerate(weights):
            share = sum(rate for flow, rate in measured.items() if flow[2] == priority) / total
            assert share == pytest.approx(weight / sum(weights), rel=0.03)


@both_engines
@pytest.mark.parametrize("first_sender", [2, 1])
def test_a_small_load_waits_a_bounded_time_behind_bulk_traffic(engine, first_sender):
    """It does so even if its own xPU is a sender of the incast."""
    with Cluster(engine=engine) as cluster:
        region, senders = cluster.xpus[0].register(64), range(first_sender, 8)
        flood(cluster, [(port, 0, 0) for port in senders] + [(0, senders[0], 0), (1, 2, 0)])
        cluster.run(5000)
        for _ in range(5):
            load = cluster.xpus[1].load(region, 64, priority=3)
            load.wait()
            assert load.cycles <= 6000


def test_replies_pass_an_xpus_own_bulk_traffic():
    with Cluster(ports=4, engine="model") as cluster:
        region = cluster.xpus[0].register(64)
        flood(cluster, [(0, 1, 0)])
        cluster.wait(*(cluster.xpus[2].load(region, 64) for _ in range(100)))
        assert cluster.statistics().cycles < 10 * cluster.timing.frame


@both_engines
def test_an_incast_leaves_a_senders_other_flow_its_link(engine):
    with Cluster(ports=8, engine=engine) as cluster:
        # With seven senders, every port is one of them or the target; port 2's downlink is idle.
        flows = [(port, 0, 0) for port in range(1, 8)] + [(1, 2, 0)]
        measured = rates(cluster, flood(cluster, flows), 12_000, 36_400)
        assert measured[1, 2, 0] >= 0.9 * (1 - measured[1, 0, 0])
        assert sum(measured[port, 0, 0] for port in range(1, 8)) > 0.95
        assert cluster.statistics().e2e_retries == 0


@both_engines
@pytest.mark.parametrize("dead", [False, True])
def test_a_stalled_or_dead_port_harms_no_one_else(engine, dead):
    with Cluster(ports=4, engine=engine, timeout=24_000) as cluster:
        fabric, manager = cluster.fabric, cluster.manager
        landed = flood(cluster, [(0, 1, 0), (1, 2, 0)])
        doomed = cluster.hosts.xpus[0].transport.send(3, 99, ENDLESS)
        if dead:
            cluster.inject(LinkDown(3), after=3000)
        else:
            fabric.hold_requests(0, 3, True)
        measured = rates(cluster, landed, 23_000, 16_000)
        assert min(measured.values()) > 0.93
        with pytest.raises(RunError, match="xPU 3"):
            doomed.wait()
        assert dead or manager.read("llr_tx_discard", 3) > 0
        assert manager.health().of_kind("flushed" if dead else "stalled")[0].port == 3
        cluster.inject(LinkUp(3))
        fabric.hold_requests(0, 3, False)
        cluster.run(3000)
        assert manager.read("tx_credits_vc0", 3) == cluster.config.credits
        assert cluster.xpus[0].load(cluster.xpus[3].register(1), 1).wait() == b"\0"
