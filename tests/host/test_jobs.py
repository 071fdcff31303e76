"""Jobs are placed, isolated and removed, and the health report names a slow rank."""

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.engine.faults import Direction, ErrorRate, SpineDown, SpineUp
from upn512.protocol import InputError, SwitchConfig

CONFIG = SwitchConfig(leaves=4, spines=4, width=256, traffic_classes=3)


@pytest.fixture
def cluster():
    with Cluster(CONFIG, engine="model", uplink="hash") as made:
        yield made


def works(job):
    ones = [np.ones((len(group), 900), np.int32) for group in job.groups]
    return all(
        (group.all_reduce(data).wait() == len(group)).all()
        for group, data in zip(job.groups, ones, strict=True)
    )


def test_jobs_take_the_fewest_leaves_and_fill_the_gaps(cluster):
    jobs = [cluster.job(count) for count in (3, 6, 2, 1, 4)]
    assert [job.xpus for job in jobs] == [(0, 1, 2), (4, 5, 6, 7, 8, 9), (10, 11), (3,), (12, 13, 14, 15)]
    assert [job.flows for job in jobs] == [[], [(7, 8), (9, 4)], [], [], []]
    assert all(map(works, jobs))
    with pytest.raises(InputError, match="needs 1 xPUs, and 0 are"):
        cluster.job(1)
    assert cluster.manager.read("reach", 8) == 0x3F0


def test_removing_a_job_gives_everything_back(cluster):
    for _ in range(20):
        job = cluster.job(16, groups=[range(0, 16, 4), [1, 2, 15]], slots=3, share=40)
        later = cluster.group([3, 4])
        assert (job.priority, cluster.manager.read("class_weight1", 16)) == (1, 40)
        assert works(job)
        job.remove()
    assert later.binding.freed
    assert cluster.manager.read("class_weight1", 16) == 16
    assert not any(cluster.manager.read("slots_bound", port) for port in range(16))
    assert cluster.manager.plan_paths([(1, 5)]) == {(1, 5): 0}
    with pytest.raises(InputError, match="has been removed"):
        job.remove()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"xpus": 0}, "a job's xPUs"),
        ({"xpus": [4, 0]}, "xPU 0 already belongs"),
        ({"xpus": 4, "groups": [[0, 1], [4]]}, "a rank"),
        ({"xpus": 4, "share": 256}, "a share"),
        ({"xpus": 4, "slots": 0}, "free slots"),
    ],
)
def test_a_job_that_is_refused_leaves_nothing_behind(cluster, arguments, words):
    cluster.job(1, share=1)
    with pytest.raises(InputError, match=words):
        cluster.job(**{"share": 9} | arguments)
    assert works(cluster.job(15, share=9))


def test_jobs_share_a_trunk_by_their_weights():
    with Cluster(ports=5, leaves=2, spines=1, width=256, engine="model", congestion_control=False) as cluster:
        jobs = [cluster.job([0, 4], share=8), cluster.job([1, 5], share=24)]
        cluster.inject(SpineDown(0))
        cluster.inject(SpineUp(0), 100)
        cluster.run(3 * cluster.timing.retry)
        regions = [cluster.xpus[job.xpus[1]].register(np.zeros(1 << 20, np.uint8)) for job in jobs]
        for job, region in zip(jobs, regions, strict=True):
            cluster.xpus[job.xpus[0]].push(region, np.ones(1 << 20, np.uint8), priority=job.priority)
        frames = []
        cluster.run(5000)
        cluster.fabric.tap(frames.append)
        cluster.run(25_000)
        light, heavy = (
            sum(
                len(getattr(each, "frame", b""))
                for each in frames
                if each.port == port and each.direction == Direction.DOWN
            )
            for port in (4, 5)
        )
        assert heavy / light == pytest.approx(3, rel=0.15)


def train(cluster, pauses):
    async def program(rank, pause):
        for _ in range(6):
            await cluster.sleep(pause)
            await rank.all_reduce(np.ones(4000, np.float32))

    ranks = cluster.group([9, 2, 5, 14]).ranks
    cluster.wait(*(cluster.spawn(program(*each)) for each in zip(ranks, pauses, strict=True)))
    return cluster.manager.health()


def test_the_health_report_names_a_slow_rank_once(cluster):
    (finding,) = train(cluster, [3000, 3100, 4500, 2900]).findings
    assert (finding.kind, finding.port) == ("slow_rank", 5)
    assert "rank 2 (xPU 5) of group 0 is slow: before 5 of 5 collectives it paused about 150" in finding.text
    assert cluster.manager.health().healthy


def test_a_slow_link_is_not_taken_for_a_slow_rank(cluster):
    cluster.inject(ErrorRate(5, 5e-5, direction=Direction.DOWN))
    assert [(each.kind, each.port) for each in train(cluster, [3000, 3100, 3200, 2900]).findings] == [
        ("degrading", 5)
    ]
