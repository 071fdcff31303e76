"""`hierarchical`: its own reference's bits on every run, less on the trunks, and errors that name a cause."""

from dataclasses import replace

import numpy as np
import pytest

from upn512.bench.collectives import make_call, run_collective
from upn512.engine import Cluster
from upn512.engine.faults import Resume, Silence, SpineDown
from upn512.host.collectives.call import Algo, Collective
from upn512.numerics import convert, random_tensor
from upn512.protocol import DType, InputError, Op, RunError, SwitchConfig

CONFIG = SwitchConfig(ports=5, leaves=3, spines=2, width=256, slot_bytes=256, mixed_precision=True)
ONES = np.ones((9, 3000), np.float32)


def run(cluster, group, kind, dtype, count, **arguments):
    call = make_call(kind, Algo.HIERARCHICAL, dtype, count, len(group), **arguments)
    return run_collective(cluster, group, call, random_tensor((len(group), count), dtype, count))


@pytest.mark.parametrize("mixed_precision", [True, False])
def test_every_reduction_has_the_references_bits_on_uneven_leaves(mixed_precision):
    with Cluster(replace(CONFIG, mixed_precision=mixed_precision), engine="model") as cluster:
        group = cluster.group([8, 0, 3, 1, 6, 4, 5])
        assert group.leaves == ((0, 4), (1, 3), (2, 5, 6))
        for kind, dtype, count, arguments in (
            (Collective.ALL_REDUCE, DType.BF16, 3001, {}),
            (Collective.ALL_REDUCE, DType.FP16, 0, {}),
            (Collective.ALL_REDUCE, DType.FP8E4M3, 1, {"saturate": True}),
            (Collective.ALL_REDUCE, DType.FP16, 300, {"op": Op.AVG, "out_dtype": DType.FP32}),
            (Collective.ALL_REDUCE, DType.BF16, 300, {"op": Op.MIN}),
            (Collective.REDUCE, DType.INT32, 500, {"root": 5}),
            (Collective.REDUCE_SCATTER, DType.FP32, 700, {}),
        ):
            outcome = run(cluster, group, kind, dtype, count, **arguments)
            assert (outcome.algo, outcome.wrong) == (Algo.HIERARCHICAL, 0), (kind, dtype)


def test_it_rounds_within_each_leaf_and_auto_does_not():
    data = convert(np.array([[1], [2.0**-8], [2.0**-60], [0]]), DType.BF16)
    with Cluster(CONFIG, engine="model") as cluster:
        group = cluster.group([0, 1, 2, 3])
        bits = [
            group.all_reduce(data, algo=algo).wait().view(np.uint16)[3, 0]
            for algo in ("hierarchical", "auto")
        ]
        assert bits == [0x3F80, 0x3F81]
        assert run(cluster, cluster.group([3, 4]), Collective.ALL_REDUCE, DType.BF16, 9).algo is Algo.SWITCH


def test_on_the_rtl_it_keeps_its_bits_when_a_spine_is_lost():
    config = SwitchConfig(ports=4, leaves=3, spines=2, width=128, dtypes=("bf16", "fp32", "int32"))
    with Cluster(config, faults={SpineDown(0): 3000}) as cluster:
        outcome = run(cluster, cluster.group(), Collective.ALL_REDUCE, DType.BF16, 20_000)
        assert outcome.wrong == 0
        assert outcome.costs.failover_cycles


@pytest.mark.matrix
def test_it_halves_what_an_oversubscribed_trunk_carries():
    with Cluster(ports=8, leaves=2, spines=1, width=256, engine="model") as cluster:
        group, loads = cluster.group(), []
        for algo in ("switch", "hierarchical"):
            cluster.restart_statistics()
            group.all_reduce(np.ones((14, 20_000), np.float32), algo=algo).wait()
            loads.append(cluster.fabric.usage(0, cluster.topology.trunk(0, 0), 1).wire_bytes)
        assert loads[1] < loads[0] / 2


def test_calls_in_flight_and_in_place_keep_their_order():
    with Cluster(CONFIG, engine="model") as cluster:
        group, data = cluster.group(), ONES.copy()
        first = group.all_reduce(data, data, algo="hierarchical")
        second = group.reduce_scatter(2 * ONES, counts=[2992, *[1] * 8], algo="hierarchical")
        cluster.wait(first, second)
        assert (data == 9).all()
        assert [(len(block), block[0]) for block in second.wait()] == [(2992, 18), *[(1, 18)] * 8]
        group.free()
        assert not any(cluster.manager.read("slots_bound", port) for port in range(9))


def test_after_a_mismatch_or_a_stopped_rank_the_next_call_works():
    with Cluster(CONFIG, engine="model") as cluster:
        group = cluster.group()
        ops = ["sum"] * 8 + ["avg"]
        for handle in [
            r.all_reduce(ONES[0], op=op, algo="hierarchical") for r, op in zip(group.ranks, ops, strict=True)
        ]:
            with pytest.raises(RunError, match="the ranks disagree"):
                handle.wait()
        handle = group.all_reduce(ONES, algo="hierarchical")
        cluster.inject(Silence(4), 1500)
        with pytest.raises(RunError, match=r"failed in its stages: .*xPU 4"):
            handle.wait()
        cluster.inject(Resume(4))
        assert (group.all_reduce(ONES, algo="hierarchical").wait() == 9).all()


@pytest.mark.parametrize(
    ("changes", "words"), [({"dtypes": ("bf16",)}, "without fp32"), ({"groups": 2}, "groups of its own")]
)
def test_a_switch_that_cannot_serve_it_is_refused(changes, words):
    with Cluster(replace(CONFIG, **changes), engine="model") as cluster:
        group, data = cluster.group(), convert(ONES, DType.BF16)
        with pytest.raises(InputError, match=words):
            group.all_reduce(data, algo="hierarchical")
        assert (group.all_reduce(data).wait() == 9).all()
