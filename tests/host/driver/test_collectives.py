"""Collectives on RTL xPUs, alone and beside Python ones."""

import ml_dtypes
import numpy as np
import pytest

from upn512.bench.collectives import make_call, run_collective
from upn512.bench.moe import run_moe
from upn512.engine.faults import PlaneDown, Resume, Silence, SwitchReset
from upn512.host.collectives.call import SYMMETRIC, Algo, Call, Collective
from upn512.host.collectives.reference import reference, uneven_reference
from upn512.host.driver.dispatch import PlacedDispatch
from upn512.host.moe.routing import Routing
from upn512.protocol import DType, InputError, RunError
from upn512.verif.faults.scenario import run_scenario

both_kinds = pytest.mark.parametrize("kind", ["rtl", "mixed"])
ACROSS_LEAVES = [pytest.param(f"{kind} across leaves", marks=pytest.mark.matrix) for kind in ("rtl", "mixed")]
in_both_fabrics = pytest.mark.parametrize("kind", ["rtl", "mixed", *ACROSS_LEAVES])


def gradients(ranks, elements, seed=0):
    return np.random.default_rng(seed).normal(size=(ranks, elements)).astype(ml_dtypes.bfloat16)


def check(group, call, elements):
    inputs = gradients(len(group), elements, elements)
    outputs = group.start(call, inputs, None).wait()
    if call.kind is not Collective.BARRIER:
        assert outputs.tobytes() == reference(call.of(DType.BF16, elements), inputs).tobytes(), call


@in_both_fabrics
@pytest.mark.parametrize("algo", [Algo.SWITCH, Algo.PULL, Algo.DIRECT, Algo.RING])
def test_every_collective_is_exact(open_cluster, kind, algo):
    cluster = open_cluster(kind)
    group = cluster.group([2, 0, 3], slots=3)
    for collective in SYMMETRIC:
        for elements in (0, 3, 5001) if algo is Algo.SWITCH else (2505,):
            if algo is not Algo.PULL or collective.reduces:
                check(group, Call(collective, algo, root=1 * collective.rooted), elements)
    assert cluster.statistics().e2e_retries == 0


@pytest.mark.parametrize("kind", ACROSS_LEAVES)
def test_hierarchical_reductions_have_their_references_bits(open_cluster, kind):
    cluster = open_cluster(kind)
    group = cluster.group()
    for collective in (Collective.ALL_REDUCE, Collective.REDUCE, Collective.REDUCE_SCATTER):
        call = make_call(collective, Algo.HIERARCHICAL, DType.BF16, 2504, 4)
        outcome = run_collective(cluster, group, call, gradients(4, 2504))
        assert (outcome.algo, outcome.wrong) == (Algo.HIERARCHICAL, 0), collective


def test_each_collective_in_hardware_takes_one_doorbell_a_rank(open_cluster, counted):
    cluster = open_cluster()
    group = cluster.group(slots=4)
    for rung, collective in enumerate(set(SYMMETRIC) - {Collective.ALL_TO_ALL}, 1):
        check(group, Call(collective), 20_000)
        assert [counted(cluster, xpu, "doorbells") for xpu in range(4)] == [rung] * 4


@in_both_fabrics
def test_uneven_collectives_are_exact(open_cluster, kind):
    group, counts = open_cluster(kind).group(), [0, 3001, 1, 700]
    rows = list(gradients(4, sum(counts)))
    blocks = [row[:count] for row, count in zip(rows, counts, strict=True)]
    for collective, inputs in ((Collective.REDUCE_SCATTER, rows), (Collective.ALL_GATHER, blocks)):
        call = Call(collective, dtype=DType.BF16, counts=tuple(counts))
        outputs = group.start(call, inputs, None).wait()
        assert [each.tobytes() for each in outputs] == [
            each.tobytes() for each in uneven_reference(call, inputs, counts)
        ]


@in_both_fabrics
@pytest.mark.parametrize("algo", [Algo.SWITCH, Algo.DIRECT])
def test_a_layer_of_experts_is_exact(open_cluster, kind, algo):
    cluster = open_cluster(kind)
    group, routing = cluster.group([3, 1, 0, 2]), Routing.random(4, 7, experts=8, choices=3, seed=2)
    for hidden in (128, 4224):
        assert not run_moe(cluster, group, routing, hidden, algo, seed=1).wrong


def test_a_multicast_that_waits_in_the_switch_is_probed_but_not_sent_again(open_cluster, counted):
    cluster = open_cluster(planes=2)
    everyone_to_rank_0 = Routing.dealt(4, [[0, 2]] * 24, experts=8)
    assert not run_moe(cluster, cluster.group(), everyone_to_rank_0, 7168, Algo.SWITCH, seed=1).wrong
    assert sum(counted(cluster, xpu, "probes") for xpu in range(4)) > 0
    assert sum(counted(cluster, xpu, "duplicates") for xpu in range(4)) == 0


@both_kinds
def test_groups_run_side_by_side_and_ranks_call_in_their_own_time(open_cluster, kind):
    cluster = open_cluster(kind)
    groups, data = (
        [cluster.group([0, 1, 2]), cluster.group([2, 3, 0]), cluster.group([0, 2])],
        gradients(3, 3000),
    )

    async def rank(group, number, pause):
        await cluster.sleep(pause)
        own = group.ranks[number]
        return await cluster.loop.gather(
            [own.all_reduce(data[number]), own.all_gather(data[number]), own.barrier()]
        )

    programs = [
        (group, cluster.spawn(rank(group, number, 11_000 * ((number + place) % 3))))
        for place, group in enumerate(groups)
        for number in range(len(group))
    ]
    for group, program in programs:
        total, gathered, _ = program.wait()
        inputs = data[: len(group)]
        assert (
            total.tobytes() == reference(Call(Collective.ALL_REDUCE, dtype=DType.BF16), inputs)[0].tobytes()
        )
        assert gathered.tobytes() == inputs.tobytes()


@both_kinds
@pytest.mark.parametrize("fault", [PlaneDown(1), SwitchReset(0)])
@pytest.mark.parametrize(
    "collective", [Collective.ALL_REDUCE, Collective.REDUCE_SCATTER, Collective.ALL_GATHER]
)
def test_a_collective_outlives_a_plane(open_cluster, kind, fault, collective):
    cluster = open_cluster(kind, ber=1e-6, faults={fault: 3000})
    group = cluster.group()
    check(group, Call(collective), 12_000 if collective is Collective.ALL_GATHER else 40_000)
    assert cluster.manager.links.outages
    check(group, Call(Collective.ALL_REDUCE), 100)


@both_kinds
def test_ranks_that_disagree_all_fail_and_the_group_goes_on(open_cluster, kind):
    group = open_cluster(kind).group()
    data = gradients(4, 3000)
    for handle in [
        rank.all_reduce(row[: 3000 - (number == 2)])
        for number, (rank, row) in enumerate(zip(group.ranks, data, strict=True))
    ]:
        with pytest.raises(RunError, match="2999"):
            handle.wait()
    check(group, Call(Collective.ALL_GATHER), 100)


@pytest.mark.parametrize("kind", [pytest.param("rtl", marks=pytest.mark.matrix), "mixed"])
def test_a_rank_that_stops_is_named_and_queued_collectives_fail_at_once(open_cluster, kind):
    cluster = open_cluster(kind, timeout=20_000, faults={Silence(2): 1500})
    group, routing = cluster.group(), Routing.random(4, 1, experts=8, choices=2)
    tokens = [gradients(1, 128)] * 4
    stalled = group.all_reduce(gradients(4, 40_000))
    queued = [group.moe(tokens, routing, gradients(8, 128)), *(group.barrier() for _ in range(400))]
    with pytest.raises(RunError, match="rank 2"):
        stalled.wait()
    cluster.run(cluster.timing.timeout)
    assert all("rank 2" in str(handle.error) for handle in queued)
    cluster.inject(Resume(2))
    check(group, Call(Collective.ALL_REDUCE), 1000)


def test_a_freed_group_gives_its_context_to_the_next(open_cluster):
    cluster = open_cluster()
    group = cluster.group(number=5)
    unfinished = group.ranks[0].all_gather(gradients(1, 10)[0])
    cluster.run(3000)
    group.free()
    with pytest.raises(RunError, match="freed"):
        unfinished.wait()
    check(cluster.group([3, 0, 1], number=21), Call(Collective.ALL_GATHER), 1000)


def test_what_cannot_be_simulated_is_refused(open_cluster):
    for options, cause in (
        ({"engine": "model"}, "needs the rtl engine"),
        ({"xpu": "verilog"}, "xpu must be python or rtl"),
        ({"xpu": ["rtl"]}, "xpu must be a list of 4"),
        ({"memory_latency": 0}, "memory_latency"),
        ({"phy": "10gbase-r"}, "without a PHY"),
        ({"planes": 9}, "planes"),
    ):
        with pytest.raises(InputError, match=cause):
            open_cluster(**options)


@pytest.mark.matrix
def test_an_xpus_waves_go_beside_the_switchs(open_cluster, tmp_path):
    cluster = open_cluster("mixed", 2, planes=1, waves=tmp_path / "run.fst")
    cluster.group().barrier().wait()
    cluster.close()
    assert (tmp_path / "run.xpu.fst").stat().st_size > 10_000


@pytest.mark.matrix
@pytest.mark.parametrize(
    "options",
    [{"preset": "100g"}, {"preset": "400g"}, {"leaves": 4, "spines": 4, "xpu_ports": [0, 5, 10, 15]}],
)
def test_everything_works_on_wide_ports_long_links_and_two_tiers(open_cluster, options):
    cluster = open_cluster("mixed", planes=1, ber=1e-6, memory_latency=300, **options)
    group = cluster.group()
    for collective in SYMMETRIC:
        check(group, Call(collective), 30_004)
    routing = Routing.random(4, 5, experts=8, choices=3, seed=2)
    assert not run_moe(cluster, group, routing, 7168, Algo.SWITCH, seed=1).wrong
    for first, second in ((0, 2), (1, 2), (0, 3)):
        one, region, data = (
            cluster.xpus[first],
            cluster.xpus[second].register(60_003),
            gradients(1, 30_000)[0],
        )
        cluster.wait(
            one.push(region.at(3), data), *(one.store(region.at(at % 3), bytes([at])) for at in range(90))
        )
        assert one.pull(region).wait().tobytes() == bytes([87, 88, 89]) + data.tobytes()
        assert one.load(region.at(777), 256).wait() == region.data[777:1033].tobytes()


def test_tokens_may_overtake_their_ranks_count(open_cluster, monkeypatch):
    cluster, receive = open_cluster("mixed", 2), PlacedDispatch.receive
    monkeypatch.setattr(
        PlacedDispatch, "receive", lambda *given: cluster.loop.call_later(5000, lambda: receive(*given))
    )
    tokens = [np.full((1, 8), 7, np.int32), np.arange(40, dtype=np.int32).reshape(5, 8)]
    got = cluster.group().dispatch(tokens, [[[1]], [[0]] * 5]).wait()
    assert [sorted(each.tokens.tolist()) for each in got] == [tokens[1].tolist(), tokens[0].tolist()]


@pytest.mark.matrix
def test_no_pull_overtakes_the_agreement_of_a_layer(open_cluster, counted):
    cluster = open_cluster("rtl", 8, planes=1)
    assert not run_moe(
        cluster, cluster.group(), Routing.random(8, 8, seed=1), 7168, Algo.SWITCH, seed=1
    ).wrong
    assert [counted(cluster, xpu, "strays") for xpu in range(8)] == [0] * 8


@pytest.mark.matrix
def test_repeated_pulls_do_not_fill_a_link():
    assert run_scenario(2113, rtl_xpus=True)["right_results"] == 17
