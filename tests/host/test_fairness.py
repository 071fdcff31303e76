"""With no fault, work that only waits its turn never fails."""

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.protocol import SwitchConfig

SCARCE = SwitchConfig(
    ports=5, width=256, slots=3, slot_bytes=128, max_frame_bytes=299, buffer_bytes=1408, replay_bytes=1024
)


@pytest.mark.parametrize("algo", ["direct", "ring", "switch"])
@pytest.mark.parametrize("kinds", [("reduce_scatter", "all_reduce"), ("all_to_all", "all_to_all")])
def test_groups_that_each_outlast_the_timeout_share_the_links(algo, kinds):
    data = np.ones((4, 1 << 16), np.int32)
    with Cluster(ports=4, engine="model", timeout=16_000) as cluster:
        groups = [cluster.group() for _ in kinds]
        handles = [getattr(group, kind)(data, algo=algo) for group, kind in zip(groups, kinds, strict=True)]
        results = cluster.wait(*handles)
        assert cluster.statistics().e2e_retries == 0
    for kind, result, handle in zip(kinds, results, handles, strict=True):
        assert (result == (1 if kind == "all_to_all" else 4)).all()
        assert handle.cycles > 16_000


def test_a_small_collective_does_not_wait_for_another_groups_bulk():
    with Cluster(ports=4, engine="model") as cluster:
        first, second = cluster.group(), cluster.group()
        bulk = first.all_to_all(np.ones((4, 1 << 18), np.int32), algo="direct")
        small = second.all_reduce(np.ones((4, 64), np.int32), algo="direct")
        cluster.wait(bulk, small)
    assert small.cycles < bulk.cycles / 5


@pytest.mark.parametrize("engine", ["model", pytest.param("rtl", marks=pytest.mark.matrix)])
def test_an_xpu_that_answers_pulls_still_sends_its_own_requests(engine):
    with Cluster(SCARCE, engine=engine) as cluster:
        group, region = cluster.group(), cluster.xpus[2].register(60_000)
        pulls = [cluster.xpus[puller].pull(region) for puller in (0, 1, 4)]
        cluster.run(700)
        group.barrier().wait()
        assert not any(pull.done for pull in pulls)
        cluster.wait(*pulls)


def test_the_lowest_priority_gets_turns_under_the_highest():
    with Cluster(ports=3, engine="model") as cluster:
        sender, first, second = cluster.xpus
        urgent = sender.push(first.register(1 << 20), np.ones(1 << 20, np.uint8), priority=7)
        sender.push(second.register(8000), np.ones(8000, np.uint8), priority=0).wait()
        assert not urgent.done


@pytest.mark.parametrize(
    ("config", "link_delay", "size"),
    [
        (
            SwitchConfig(ports=48, max_frame_bytes=256, slot_bytes=64, buffer_bytes=1024, replay_bytes=1024),
            500,
            600,
        ),
        pytest.param(SwitchConfig(ports=256), 5000, 8000, marks=pytest.mark.matrix),
    ],
)
def test_an_incast_succeeds_on_links_that_outgrow_the_buffers(config, link_delay, size):
    with Cluster(config, engine="model", link_delay=link_delay) as cluster:
        target, *senders = cluster.xpus
        regions = [target.register(size) for _ in senders]
        cluster.wait(
            *(
                xpu.push(region, np.full(size, xpu.number, np.uint8))
                for xpu, region in zip(senders, regions, strict=True)
            )
        )
        assert cluster.statistics().e2e_retries == 0
    assert [set(region.array) for region in regions] == [{xpu.number} for xpu in senders]
