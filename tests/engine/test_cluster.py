import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.engine.faults import LinkDown
from upn512.protocol import InputError, RunError, SwitchConfig


def copy(cluster, size=50_000):
    cluster.xpus[0].push(cluster.xpus[1].register(size), np.ones(size, np.uint8)).wait()
    return cluster.statistics()


def test_a_seed_gives_the_same_run():
    runs = []
    for seed in (1, 1, 2):
        with Cluster(ports=2, engine="model", ber=2e-5, seed=seed) as cluster:
            runs.append(copy(cluster))
    assert runs[0] == runs[1] != runs[2]
    assert runs[0].llr_replays > 0


def test_statistics_cover_the_work_since_their_restart():
    with Cluster(ports=2, engine="model") as cluster:
        first = copy(cluster)
        assert 50_000 / 8 < first.cycles < 50_000 / 8 + 2500
        assert 100_000 < first.wire_bytes < 104_000
        assert (first.llr_replays, first.e2e_retries, first.failover_cycles) == (0, 0, None)
        cluster.run(1000)
        cluster.restart_statistics()
        assert cluster.statistics().cycles == cluster.statistics().wire_bytes == 0
        assert copy(cluster, 1000).cycles < 1000


def test_programs_run_side_by_side():
    async def player(xpu, other):
        ball = 0
        for _ in range(5):
            if xpu.port == 1 or ball:
                ball = int((await xpu.recv(other)).data[0])
            ball += 1
            await xpu.send(other, bytes([ball]))
        return ball

    with Cluster(ports=2, engine="model") as cluster:
        first, second = cluster.xpus

        async def catch_the_last():
            await player(first, 1)
            return int((await first.recv(1)).data[0])

        assert cluster.wait(cluster.spawn(catch_the_last()), cluster.spawn(player(second, 0))) == [10, 10]


def test_a_deadlock_says_who_waits_for_whom():
    with Cluster(ports=2, engine="model") as cluster:
        waits = [xpu.recv(1 - xpu.port) for xpu in cluster.xpus]
        with pytest.raises(RunError, match=r"xPU 0 waits .* from xPU 1.*xPU 1 waits .* from xPU 0"):
            cluster.wait(*waits)


@pytest.mark.parametrize(
    "options",
    [
        {"config": SwitchConfig(max_frame_bytes=256, slot_bytes=64, buffer_bytes=2048, replay_bytes=1024)},
        {"config": SwitchConfig(traffic_classes=1, groups=1, slots=1), "width": 512},
        {"medium": "lpo", "planes": 2},
        {"link_delay": 0, "cut_through": True},
        {"link_delay": 20_000},
    ],
)
def test_other_fabrics(options):
    with Cluster(ports=3, engine="model", **options) as cluster:
        assert copy(cluster).e2e_retries == 0


def test_cut_through_shortens_a_transfer_on_the_rtl():
    cycles = []
    for cut_through in (False, True):
        with Cluster(ports=3, width=256, cut_through=cut_through) as cluster:
            cycles.append(copy(cluster, 4096).cycles)
    assert cycles[1] < cycles[0] - 100


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ports": 1}, "ports must be"),
        ({"config": 8}, "SwitchConfig"),
        ({"timeout": 10}, "timeout must be a whole number"),
        ({"balance": "random"}, "packet or flowlet"),
        ({"faults": [(LinkDown(8), 0)]}, "no port 8"),
        ({"faults": [LinkDown(1)]}, "fault and its cycle"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        Cluster(engine="model", **options)


def test_a_closed_cluster_refuses_to_go_on():
    with Cluster(ports=2, engine="model") as cluster:
        handle = cluster.xpus[0].recv()
    for call in (handle.wait, cluster.group, cluster.statistics):
        with pytest.raises(InputError, match="closed"):
            call()
