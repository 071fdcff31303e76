"""Groups that name no number of slots share them by need."""

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.protocol import InputError, SwitchConfig


def ones(group, count):
    return np.ones((len(group), count), np.int32)


@pytest.mark.parametrize("engine", ["model", "rtl"])
def test_tensor_data_and_expert_parallel_groups_share_ports(engine):
    with Cluster(ports=4, engine=engine) as cluster:
        groups = [cluster.group(xpus) for xpus in ([0, 1], [2, 3], [0, 2], [1, 3], [0, 1, 2, 3])]
        sums = cluster.wait(*(group.all_reduce(ones(group, 20_000)) for group in groups))
    assert [set(each.flat) for each in sums] == [{2}, {2}, {2}, {2}, {4}]


@pytest.mark.parametrize("preset", ["10g", "400g"])
def test_idle_groups_lend_their_slots(preset):
    def cycles(idle):
        with Cluster(preset=preset, ports=4, engine="model") as cluster:
            group = cluster.group()
            for _ in range(idle):
                cluster.group()
            data = ones(group, cluster.config.beat_bytes * 10_000)
            group.all_reduce(data).wait()
            again = group.all_reduce(data)
            again.wait()
            return again.cycles

    assert cycles(idle=4) < 1.02 * cycles(idle=0)


def test_more_busy_groups_than_slots_take_turns():
    with Cluster(SwitchConfig(ports=3, slots=2), engine="model") as cluster:
        groups = [cluster.group() for _ in range(5)]
        sums = cluster.wait(*(group.all_reduce(ones(group, 30_000) * n) for n, group in enumerate(groups)))
    assert [set(each.flat) for each in sums] == [{3 * n} for n in range(5)]


def test_lending_stays_within_the_tenants_quota():
    with Cluster(ports=4, engine="model") as cluster:
        cluster.manager.create_tenant([0, 1], slots=3)
        groups = [cluster.group([0, 1]) for _ in range(3)]
        handles = [group.all_reduce(ones(group, 10_000 << n), algo="pull") for n, group in enumerate(groups)]
        while not all(handle.done for handle in handles):
            cluster.run(500)
            assert cluster.manager.read("slots_bound", 0).bit_count() <= 3
        cluster.wait(*handles)


def test_a_group_that_named_its_slots_keeps_them():
    with Cluster(ports=4, engine="model") as cluster:
        fixed, elastic = cluster.group(slots=6), cluster.group()
        elastic.all_reduce(ones(elastic, 100_000)).wait()
        assert (fixed.binding.held, elastic.binding.held) == (6, 2)
        with pytest.raises(InputError, match="port 0 has 1 free slots, and the group needs 2"):
            cluster.group(slots=2)
