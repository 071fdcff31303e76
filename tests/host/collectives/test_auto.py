"""`algo="auto"`, and the estimate that it rests on."""

import numpy as np
import pytest

from upn512.bench.moe import run_moe
from upn512.bench.sweep import plan_calls, sweep_collectives
from upn512.bench.testbed import Testbed
from upn512.engine import Cluster
from upn512.host.api.choice import choose
from upn512.host.collectives.call import SYMMETRIC, Algo, Call, Collective
from upn512.host.moe import Routing
from upn512.protocol import DType, SwitchConfig

ALGOS = [Algo.SWITCH, Algo.RING, Algo.DIRECT, Algo.AUTO]


@pytest.mark.parametrize(
    "preset", ["10g", *(pytest.param(p, marks=pytest.mark.matrix) for p in ("100g", "400g"))]
)
def test_auto_is_near_the_best_exact_algorithm_and_the_estimate_near_the_model(preset):
    calls = plan_calls(8, SYMMETRIC, [256, 4096, 65_536], ALGOS)
    rows = sweep_collectives(Testbed.preset(preset, engine="model"), calls, ["estimate"])
    assert not any(row["wrong"] for row in rows)
    assert max(abs(row["estimate_error"]) for row in rows) < 0.10
    for first in range(0, len(rows), len(ALGOS)):
        *rivals, auto = rows[first : first + len(ALGOS)]
        exact = {
            row["algo"]: row["cycles"] for row in rivals if row["algo"] != "ring" or row["redop"] == "none"
        }
        assert auto["cycles"] == exact[auto["chosen"]] <= 1.05 * min(exact.values())


@pytest.mark.parametrize(
    ("testbed", "bottleneck"),
    [
        (Testbed(SwitchConfig(width=512), link_delay=200), "buffers"),
        (Testbed(link_delay=3000), "buffers"),
        (Testbed.preset("100g", slots=1), "slots"),
    ],
)
def test_the_estimate_knows_of_small_buffers_and_few_slots(testbed, bottleneck):
    calls = plan_calls(8, sizes=[256 << 10], algos=[Algo.SWITCH])
    (row,) = sweep_collectives(testbed.on("estimate"), calls, ["model"])
    assert abs(row["model_error"]) < 0.10
    assert row["bottleneck"] == bottleneck
    assert row["algbw_of_line_rate"] < 0.6


@pytest.mark.parametrize(
    ("dtypes", "slots", "algo"),
    [((DType.FP32,), None, Algo.SWITCH), ((DType.FP32,), 0, Algo.DIRECT), ((DType.BF16,), None, Algo.DIRECT)],
)
def test_auto_takes_only_what_the_group_and_the_switch_can_do(dtypes, slots, algo):
    data = np.random.default_rng(0).integers(-99, 99, (4, 8192)).astype(np.float32)
    with Cluster(SwitchConfig(ports=4, dtypes=dtypes), engine="model") as cluster:
        group = cluster.group(slots=slots)
        assert choose(Call(Collective.ALL_REDUCE, Algo.AUTO, DType.FP32, 8192), group.sizing).algo is algo
        sums = cluster.wait(
            *(rank.all_reduce(row, algo="auto") for rank, row in zip(group.ranks, data, strict=True))
        )
    assert (np.stack(sums) == data.sum(axis=0)).all()


@pytest.mark.parametrize(("tokens", "algo"), [(1, Algo.DIRECT), (16, Algo.SWITCH)])
def test_a_layer_goes_through_the_switch_once_that_repays_its_hops(tokens, algo):
    def run(choice):
        with Cluster(preset="400g", engine="model") as cluster:
            return run_moe(cluster, cluster.group(), Routing.random(8, tokens), 7168, choice, seed=1)

    auto, other = run(Algo.AUTO), run(Algo.SWITCH if algo is Algo.DIRECT else Algo.DIRECT)
    assert (auto.algo, auto.wrong) == (algo, 0)
    assert auto.costs.cycles < other.costs.cycles


def test_the_command_says_what_it_chose(upn):
    words = "run", "reduce-scatter", "--engine", "model", "--size", 4096, "--algo", "auto", "--priority", 5
    report = upn(*words, "--json").json
    assert (report["algo"], report["chosen"], report["wrong"]) == ("auto", "direct", 0)
    assert "by direct" in upn(*words).stdout
    refused = upn(*words, "--priority", 8)
    assert refused.status == 2 and "priority" in refused.stderr
