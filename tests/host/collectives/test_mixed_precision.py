"""Means and wider results, by every algorithm."""

import numpy as np
import pytest

from upn512.bench.collectives import make_call, run_collective
from upn512.bench.moe import run_moe
from upn512.engine import Cluster
from upn512.host.collectives.call import Algo, Call, Collective
from upn512.host.collectives.reference import reference
from upn512.host.moe import Routing
from upn512.numerics import convert, count_differing, random_tensor
from upn512.protocol import DType, InputError, Op, RunError, SwitchConfig

BF16, FP16, FP32, E4M3, E5M2, INT32 = DType
CONFIG = SwitchConfig(ports=4, mixed_precision=True)
REDUCTIONS = [Collective.ALL_REDUCE, Collective.REDUCE, Collective.REDUCE_SCATTER]
ARITHMETIC = [(FP32, Op.AVG, None), (FP16, Op.SUM, FP32), (E4M3, Op.AVG, BF16), (E5M2, Op.MAX, FP16)]


@pytest.fixture(scope="module")
def cluster():
    with Cluster(CONFIG, engine="model") as cluster:
        yield cluster


@pytest.fixture
def group(cluster):
    group = cluster.group([3, 0, 2])
    yield group
    group.free()


@pytest.mark.parametrize("algo", Algo)
@pytest.mark.parametrize("kind", REDUCTIONS)
def test_every_reduction_gives_its_reference(cluster, group, kind, algo):
    for (dtype, op, out_dtype), count in zip(ARITHMETIC * 2, [3 * 1501] * 4 + [0, 3, 9, 3], strict=True):
        call = make_call(kind, algo, dtype, count, 3, op, root=2, out_dtype=out_dtype)
        run = run_collective(cluster, group, call, random_tensor((3, count), dtype, count))
        assert (run.wrong, run.costs.e2e_retries) == (0, 0), call
        assert run.inexact == 0 or algo is Algo.RING


@pytest.mark.parametrize("algo", Algo)
def test_what_overflows_as_a_sum_has_a_mean_and_a_wider_sum(group, algo):
    data = convert(np.full((3, 5), 192.0), E4M3)
    assert np.isnan(group.all_reduce(data, algo=algo).wait()).all()
    mean, total = (
        group.all_reduce(data, algo=algo, **how).wait() for how in ({"op": "avg"}, {"out_dtype": "bf16"})
    )
    assert (mean.dtype, set(mean.flat)) == (data.dtype, {192})
    assert (total.dtype.name, set(total.flat)) == ("bfloat16", {576})


def test_a_ring_passes_on_the_mean_so_far():
    # Block 0 starts at rank 1. The mean of 16 and 18 is a tie that E4M3 rounds to 16, which loses the 18.
    inputs = convert(np.array([[18.0] * 3, [16] * 3, [18] * 3]), E4M3)
    call = Call(Collective.ALL_REDUCE, Algo.RING, op=Op.AVG)
    assert reference(call, inputs)[0].tolist() == [16, 18, 16]
    assert reference(call._replace(algo=Algo.DIRECT), inputs)[0].tolist() == [18, 18, 18]


@pytest.mark.parametrize("algo", Algo)
def test_a_wider_result_may_overwrite_its_operands(group, algo):
    inputs, out = random_tensor((3, 3000), FP16, 1), np.zeros((3, 3000), np.float32)
    data = out.view(np.float16)[:, :3000]
    data[:] = inputs
    call = Call(Collective.ALL_REDUCE, algo, out_dtype=FP32)
    assert count_differing(group.start(call, data, out).wait(), reference(call, inputs)) == 0


@pytest.mark.parametrize("algo", ["switch", "direct"])
def test_a_combine_divides_by_each_tokens_own_ranks(group, algo):
    tokens = [np.zeros((4, 1), np.uint8), *[np.zeros((0, 1), np.uint8)] * 2]
    dispatched = group.dispatch(tokens, [[[0, 1, 2], [1, 2], [0], []], [], []], algo=algo).wait()
    partials = [
        np.full((len(each.tokens), 1500), 4**rank, np.float16) for rank, each in enumerate(dispatched)
    ]
    means = group.combine(dispatched, partials, op="avg", out_dtype=np.float32, algo=algo).wait()[0]
    assert (means.dtype, [set(row) for row in means.tolist()]) == (np.float32, [{7}, {10}, {1}, {0}])


@pytest.mark.parametrize("algo", [Algo.SWITCH, Algo.DIRECT])
def test_a_layer_takes_both(cluster, group, algo):
    routing = Routing.random(3, 3, experts=6, choices=3, seed=1)
    run = run_moe(cluster, group, routing, 1100, algo, seed=2, op=Op.AVG, out_dtype=FP32)
    assert (run.wrong, run.outputs[0].dtype) == (0, np.float32)


@pytest.mark.parametrize("algo", Algo)
@pytest.mark.parametrize(("odd", "words"), [({"op": "avg"}, r"\(avg\)"), ({"out_dtype": "fp32"}, "to fp32")])
def test_ranks_that_differ_in_either_all_fail(group, algo, odd, words):
    data = random_tensor(600, FP16, 2)
    handles = [
        rank.all_reduce(data, algo=algo, **(odd if n == 1 else {})) for n, rank in enumerate(group.ranks)
    ]
    for handle in handles:
        with pytest.raises(RunError, match=f"rank 1 .* called .*{words}.*, but ranks 0"):
            handle.wait()


def test_a_mean_takes_a_sums_time_and_a_wider_result_that_of_its_bytes():
    def cycles(dtype, op, out_dtype=None):
        with Cluster(CONFIG, engine="model") as cluster:
            call = make_call(Collective.ALL_REDUCE, Algo.SWITCH, dtype, 32768, 4, op, out_dtype=out_dtype)
            return run_collective(
                cluster, cluster.group(), call, random_tensor((4, 32768), dtype, 1)
            ).costs.cycles

    assert cycles(BF16, Op.AVG) == cycles(BF16, Op.SUM)
    assert cycles(BF16, Op.SUM, FP32) <= cycles(FP32, Op.SUM)


@pytest.mark.parametrize(
    ("dtype", "arguments", "message"),
    [
        (INT32, {"op": "avg"}, "avg is for floating-point types, not for int32"),
        (FP32, {"out_dtype": "bf16"}, "a reduction of fp32 gives fp32, not bf16"),
        (E4M3, {"out_dtype": FP32}, "gives fp8e4m3 or bf16 or fp16, not fp32"),
        (BF16, {"out_dtype": np.float64}, "float64 is not one of"),
        (BF16, {"out_dtype": "wide"}, "'wide' is not a type"),
        (FP16, {"out_dtype": "fp32", "out": np.zeros((3, 4), np.float16)}, "out must hold 4 fp32"),
    ],
)
def test_what_the_arithmetic_lacks_is_refused(group, dtype, arguments, message):
    with pytest.raises(InputError, match=message):
        group.all_reduce(random_tensor((3, 4), dtype, 1), **arguments)


@pytest.mark.parametrize(
    ("arguments", "needs", "expected"),
    [({"op": "avg"}, "avg", 1), ({"out_dtype": "fp32"}, "a wider result", 2)],
)
def test_a_switch_without_the_option_leaves_both_to_the_hosts(arguments, needs, expected):
    data = np.ones((2, 3000), np.float16)
    with Cluster(ports=2, engine="model") as cluster:
        group = cluster.group()
        with pytest.raises(InputError, match=f"generated without mixed_precision, which {needs} needs"):
            group.all_reduce(data, **arguments)
        assert set(group.all_reduce(data, algo="auto", **arguments).wait().flat) == {expected}
        assert set(group.all_reduce(data, out_dtype="fp16").wait().flat) == {2}
