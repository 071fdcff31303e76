"""Speed on long, wide links with nothing set but the preset."""

import numpy as np
import pytest

from upn512.bench.sharded import sweep_sharded
from upn512.bench.sweep import plan_calls, sweep_collectives
from upn512.bench.testbed import Testbed
from upn512.engine import Cluster
from upn512.host.collectives.call import Algo


@pytest.mark.parametrize(
    ("preset", "size", "algo", "key", "least"),
    [
        ("100g", 1 << 20, Algo.SWITCH, "algbw_of_line_rate", 0.92),
        ("100g", 1 << 20, Algo.RING, "busbw_of_line_rate", 0.93),
        ("100g", 1 << 20, Algo.DIRECT, "busbw_of_line_rate", 0.93),
        ("400g", 4 << 20, Algo.SWITCH, "algbw_of_line_rate", 0.92),
        ("400g", 2 << 20, Algo.RING, "busbw_of_line_rate", 0.93),
        ("400g", 2 << 20, Algo.DIRECT, "busbw_of_line_rate", 0.93),
    ],
)
def test_an_all_reduce_fills_the_links(preset, size, algo, key, least):
    (row,) = sweep_collectives(
        Testbed.preset(preset, engine="model"), plan_calls(8, sizes=[size], algos=[algo])
    )
    assert row[key] >= least and row["wrong"] == 0


@pytest.mark.parametrize(("preset", "delay"), [("10g", 600), ("100g", 200), ("400g", 480)])
def test_a_lone_push_fills_its_link(preset, delay):
    with Cluster(preset=preset, ports=2, link_delay=delay, engine="model") as cluster:
        size = 60_000 * cluster.config.beat_bytes
        push = cluster.xpus[0].push(cluster.xpus[1].register(size), np.ones(size, np.uint8))
        push.wait()
        assert 60_000 / (push.cycles - 4 * delay) >= 0.94


@pytest.mark.matrix
def test_a_reduce_scatter_overlaps_an_all_gather_on_the_rtl():
    """The model's engines offer all their replies at once, so only the RTL shows them held up."""
    switch, *baselines = sweep_sharded(Testbed(), [512 << 10])
    assert switch["speedup_vs_best"] >= 1.30 and switch["bandwidth_limit"] == 14 / 9
    assert [row["wrong"] for row in (switch, *baselines)] == [0, 0, 0]


def test_the_sharded_command(upn, tmp_path):
    words = "--preset", "100g", "--ports", 3, "--engine", "model", "--sizes", "1K,4K"
    run = upn("bench", "sharded", *words, "--plot", tmp_path / "a.svg", "--json")
    assert [(row["size"], row["wrong"]) for row in run.json["rows"]] == [(1020, 0)] * 3 + [(4092, 0)] * 3
    assert (tmp_path / "a.svg").exists()


@pytest.mark.parametrize("algos", [["switch"], ["ring", "switch"], ["direct", "switch", "switch"]])
def test_a_small_all_reduce_at_high_priority_passes_bulk_collectives(algos):
    with Cluster(preset="400g", engine="model") as cluster:
        urgent, groups = cluster.group(), [cluster.group() for _ in algos]

        def cycles():
            handle = urgent.all_reduce(np.ones((8, 4096), np.float32), priority=7)
            assert (handle.wait() == 8).all()
            return handle.cycles

        alone, bulk = cycles(), np.ones((8, 1 << 19), np.float32)
        load = [group.all_reduce(bulk, algo=algo) for group, algo in zip(groups, algos, strict=True)]
        cluster.run(10_000)
        assert max(cycles() for _ in range(4)) <= 2 * alone
        assert not any(handle.done for handle in load)
