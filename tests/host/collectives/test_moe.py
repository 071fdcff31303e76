"""Dispatch, combine and the whole layer."""

import numpy as np
import pytest

from upn512.bench.moe import run_moe
from upn512.engine import Cluster
from upn512.engine.faults import Direction
from upn512.host.collectives.call import Algo
from upn512.host.moe import Routing
from upn512.host.moe.loads import link_payloads
from upn512.host.moe.reference import reference
from upn512.numerics import convert, count_differing
from upn512.protocol import DType, InputError, RunError

ALGOS = [Algo.SWITCH, Algo.DIRECT]


@pytest.fixture(scope="module")
def rtl():
    with Cluster(ports=4) as cluster:
        yield cluster


@pytest.fixture
def group(rtl):
    group = rtl.group()
    yield group
    group.free()


def bf16(values):
    return convert(np.array(values, np.float64), DType.BF16)


def routed(*ids):
    """Eight experts, two on each of four ranks."""
    tables = [np.array(rank, np.int32).reshape(-1, 2) for rank in ids]
    return Routing(8, tuple(tables), tuple(np.full(table.shape, 0.5) for table in tables))


def test_the_reference_rounds_each_ranks_partial_once_and_their_sum_once():
    # Rank 0's experts give 1792 + 3.5, which BF16 rounds to 1792. Ranks 1 and 2 give 3.5 and 7, and
    # 1802.5 rounds to 1800. Without the first rounding it would be 1808.
    routing = Routing.dealt(4, [[0, 1, 2, 4]], [[1, 1, 1, 1]], experts=8)
    experts = bf16([[4], [2**-7], [2**-7], [0], [2**-6], [0], [0], [0]])
    tokens = [bf16([[448]]), *[bf16(np.zeros((0, 1)))] * 3]
    assert reference(tokens, routing, experts)[0].tolist() == [[1800]]


@pytest.mark.parametrize("algo", ALGOS)
def test_a_layer_in_deepeps_shapes_is_exact_and_the_same_on_the_model(rtl, group, algo):
    routing = Routing.random(4, 2, seed=1)
    run = run_moe(rtl, group, routing, 7168, algo, seed=2)
    assert (run.wrong, run.costs.e2e_retries) == (0, 0)
    assert run.payload_bytes == link_payloads(routing, 7168, in_switch=algo.in_switch)[0].sum()
    assert run.bound_cycles < run.costs.cycles and run.costs.busiest_link <= 1
    with Cluster(ports=4, engine="model") as model:
        outputs = run_moe(model, model.group(), routing, 7168, algo, seed=2).outputs
    assert count_differing(np.stack(outputs), np.stack(run.outputs)) == 0


ROUTINGS = {
    "one token": routed([[2, 7]], [], [], []),
    "no tokens": routed([], [], [], []),
    "all to one expert": routed(*[[[5, -1]] * 3] * 4),
    "two experts on one rank": routed([[2, 3]], [[2, 3]], [[0, 1], [4, 5]], []),
    "the same expert twice": routed([[6, 6]], [], [], []),
    "no expert": routed([[-1, -1], [0, 7]], [], [[-1, -1]], []),
    "many local after a remote": routed([[2, 4]] + [[0, 1]] * 12, [], [], []),
    "skewed": Routing.random(4, 10, experts=8, choices=2, skewed=True),
}


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize("overlap", [True, False])
@pytest.mark.parametrize("routing", ROUTINGS)
def test_every_rank_finishes_with_the_right_rows(rtl, group, algo, overlap, routing):
    run = run_moe(rtl, group, ROUTINGS[routing], 130, algo, seed=3, overlap=overlap)
    assert (run.wrong, run.costs.e2e_retries) == (0, 0)
    assert [len(rows) for rows in run.outputs] == [len(ids) for ids in ROUTINGS[routing].ids]


@pytest.mark.parametrize("algo", ALGOS)
def test_local_tokens_cross_no_link(rtl, group, algo):
    local = routed(*[[[2 * rank, 2 * rank + 1]] * 3 for rank in range(4)])
    run = run_moe(rtl, group, local, 7168, algo, seed=4)
    assert (run.wrong, run.payload_bytes, run.bound_cycles) == (0, 0, 0)
    assert run.costs.wire_bytes < 7168


@pytest.mark.parametrize("algo", ALGOS)
def test_receivers_count_their_tokens_and_combine_sums_them(rtl, group, algo):
    tokens = [np.arange(3 * 1300, dtype=np.int32).reshape(3, 1300) + 10_000 * rank for rank in range(4)]
    destinations = [[[1, 2, 1], [0], []], [[0, 1, 2], [2], [2]], [[], [], []], [[2], [0, 3], [1]]]
    got = group.dispatch(tokens, destinations, algo=algo).wait()
    assert [len(each.tokens) for each in got] == [3, 3, 5, 1]
    for rank, each in enumerate(got):
        assert sorted(each.origins) == [
            (s, t) for s in range(4) for t in range(3) if rank in destinations[s][t]
        ]
        assert np.array_equal(each.tokens, [tokens[source][token] for source, token in each.origins])
    sums = group.combine(got, [each.tokens * (rank + 1) for rank, each in enumerate(got)], algo=algo).wait()
    for rows, lists, total in zip(tokens, destinations, sums, strict=True):
        assert np.array_equal(
            total, [row * sum(r + 1 for r in set(ranks)) for row, ranks in zip(rows, lists, strict=True)]
        )
    assert (group.all_reduce(np.ones((4, 3000), np.int32)).wait() == 4).all()


def test_a_token_goes_up_once_however_many_ranks_get_it(rtl, group):
    tokens = [np.zeros((int(rank == 0), 4000), np.uint8) for rank in range(4)]
    sent = {}
    for algo in ALGOS:
        rtl.restart_statistics()
        group.dispatch(tokens, [[[1, 2, 3]], [], [], []], algo=algo).wait()
        sent[algo] = rtl.fabric.usage(0, 0, Direction.UP).wire_bytes // 4000
    assert sent == {Algo.SWITCH: 1, Algo.DIRECT: 3}


@pytest.mark.parametrize("algo", ALGOS)
def test_ranks_that_disagree_on_the_token_size_all_fail(group, algo):
    handles = [
        rank.dispatch(np.zeros((1, 8 + (number == 2)), np.uint8), [[0]], algo=algo)
        for number, rank in enumerate(group.ranks)
    ]
    for handle in handles:
        with pytest.raises(RunError, match="rank 2 called dispatch of 9-byte tokens"):
            handle.wait()


def test_tokens_are_dealt_to_ranks_in_turn():
    routing = Routing.dealt(2, [[0, 3], [1, -1], [2, 2]], experts=4)
    assert [ids.tolist() for ids in routing.ids] == [[[0, 3], [2, 2]], [[1, -1]]]
    assert routing.weights[1].tolist() == [[1, 0]]
    assert routing.destinations(0) == [[0, 1], [1]]


def test_skewed_routing_loads_some_experts_far_more():
    def spread(skewed):
        routing = Routing.random(4, 500, experts=32, choices=4, skewed=skewed)
        assert all(len(set(row)) == 4 for row in routing.ids[0].tolist())
        counts = np.bincount(np.ravel(routing.ids))
        return counts.max() / counts.mean()

    assert spread(False) < 1.3 and spread(True) > 3


ROW = np.zeros((1, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda group: Routing.dealt(2, [[4]], experts=4), "expert 4, but there are only 4"),
        (lambda group: Routing.dealt(17, [range(17)], experts=17), "on 17 ranks; the limit is 16"),
        (lambda group: Routing.random(2, 1, experts=4), "from 1 to 4"),
        (lambda group: group.ranks[0].dispatch(ROW, [[4]]), "from -1 to 3, not 4"),
        (lambda group: group.ranks[0].dispatch(ROW, []), "1 tokens but 0 lists"),
        (lambda group: group.ranks[0].dispatch(ROW, [3]), "destinations must be a list"),
        (lambda group: group.ranks[0].dispatch(ROW, [[0]], algo="ring"), "switch, direct and auto"),
        (lambda group: group.ranks[0].combine(None, ROW), "its own dispatch"),
        (lambda group: group.moe([ROW] * 4, Routing.random(3, 1), ROW), "for 3 ranks"),
        (lambda group: group.moe([ROW] * 4, Routing.random(4, 2), ROW), "routing for 2 tokens"),
        (lambda group: group.moe([ROW] * 4, Routing.random(4, 1), ROW), "256 vectors of 4"),
    ],
)
def test_refusals(group, call, message):
    with pytest.raises(InputError, match=message):
        call(group)
