"""After any fault a collective ends with the right bits, or with an error that names the cause."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from upn512.engine import Cluster
from upn512.engine.faults import Burst, Direction, LinkDown, LinkUp, PlaneDown, PlaneUp, Silence, SwitchReset
from upn512.host.collectives.call import SYMMETRIC, Algo, Call, Collective
from upn512.host.collectives.reference import reference
from upn512.host.moe import Routing
from upn512.host.moe.reference import reference as moe_reference
from upn512.numerics import count_differing, random_tensor
from upn512.protocol import DType, RunError
from upn512.protocol.shim import SHIM_ETHERTYPE, Kind, read_fields

ALL_REDUCE = Call(Collective.ALL_REDUCE)
CALLS = [
    Call(kind, algo)
    for kind in SYMMETRIC
    for algo in Algo
    if kind is not Collective.BARRIER and (kind.reduces or algo is not Algo.PULL)
]
TIMEOUT = 40_000
FAULTS = {
    "flush": (1, [(Burst(1, 50_000), 900)]),
    "link down and up": (1, [(LinkDown(2), 900), (LinkUp(2), 6000)]),
    "results lost": (1, [(LinkDown(2, direction=Direction.DOWN), 900), (LinkUp(2), 6000)]),
    "switch reset": (1, [(SwitchReset(0), 900)]),
    "link fails": (2, [(LinkDown(0), 600)]),
    "plane fails": (2, [(PlaneDown(0), 600)]),
}


def start_in_place(group, call, elements, seed=1):
    """The handle, and a function that counts its wrong elements."""
    inputs = random_tensor((len(group), elements), DType.FP32, seed)
    data = inputs.copy()
    handle = group.start(call, data, data if call.kind.output_count(1, len(group)) == 1 else None)
    return handle, lambda: count_differing(handle.wait(), reference(call, inputs))


def start_moe(group, algo, seed=1):
    routing = Routing.random(len(group), 3, experts=8, choices=3, seed=seed)
    tokens, experts = (
        random_tensor((len(group), 3, 1500), DType.BF16, seed),
        random_tensor((8, 1500), DType.BF16, 0),
    )
    handle = group.moe(tokens, routing, experts, algo=algo)
    return handle, lambda: sum(map(count_differing, handle.wait(), moe_reference(tokens, routing, experts)))


def lose(cluster, port, wanted):
    """Lose the frames to one xPU that `wanted` picks, without any link noticing. Returns the list of them."""
    xpu, lost = cluster.hosts.xpus[port], []
    take = xpu.take

    def filtered(arrival):
        fields = read_fields(arrival.frame)
        if fields["ethertype"] == SHIM_ETHERTYPE and wanted(fields, len(lost)):
            lost.append(fields)
        else:
            take(arrival)

    xpu.take = filtered
    return lost


@pytest.mark.parametrize("fault", FAULTS)
def test_everything_in_flight_survives(fault):
    planes, faults = FAULTS[fault]
    with Cluster(ports=4, planes=planes, faults=faults) as cluster:
        group = cluster.group()
        started = [
            start_in_place(group, ALL_REDUCE, 4000),
            start_moe(group, "switch"),
            start_moe(group, "direct"),
        ]
        started += [start_in_place(group, call, 400, seed) for seed, call in enumerate(CALLS)]
        assert [wrong() for _, wrong in started] == [0] * len(started)
        assert cluster.statistics().e2e_retries > 0


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([*CALLS, "switch", "direct"]), min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(0, 5000)), min_size=1, max_size=3),
    st.integers(1, 2),
    st.integers(1, 4),
)
def test_random_faults_in_random_collectives(calls, events, planes, slots):
    faults = []
    for what, port, cycle in events:
        plane = port % planes
        down, up = [
            (SwitchReset(plane), None),
            (PlaneDown(plane), PlaneUp(plane)),
            (LinkDown(port, plane), LinkUp(port, plane)),
            (LinkDown(port, plane, Direction.DOWN), LinkUp(port, plane)),
        ][what]
        faults += [(down, cycle), *([(up, cycle + 3000)] if up else [])]
    with Cluster(ports=3, engine="model", planes=planes, faults=faults) as cluster:
        group = cluster.group(slots=slots)
        started = [
            start_moe(group, call, seed) if isinstance(call, str) else start_in_place(group, call, 1500, seed)
            for seed, call in enumerate(calls)
        ]
        assert [wrong() for _, wrong in started] == [0] * len(started)


def test_ranks_that_already_hold_the_sum_in_place_send_their_copy_after_a_reset():
    with Cluster(ports=4) as cluster:
        group, data = cluster.group(), np.array([[1], [2], [3], [4]], np.int32)
        lose(cluster, 3, lambda fields, count: fields["kind"] == Kind.RESULT and count == 0)
        handles = [rank.all_reduce(row, row) for rank, row in zip(group.ranks, data, strict=True)]
        cluster.wait(*handles[:3])
        assert data.ravel().tolist() == [10, 10, 10, 4]
        cluster.inject(SwitchReset(0))
        handles[3].wait()
        assert data.ravel().tolist() == [10] * 4
        assert cluster.statistics().e2e_retries == 4


def test_a_repeated_contribution_is_not_added():
    with Cluster(ports=4) as cluster:
        group = cluster.group([0, 1, 2])
        handles = [group.ranks[rank].all_reduce(np.array([rank + 1], np.int32)) for rank in (0, 1)]
        cluster.run(20_000)
        assert cluster.manager.read("reduce_repeat", 0) >= 2
        handles.append(group.ranks[2].all_reduce(np.array([3], np.int32)))
        assert [result.tolist() for result in cluster.wait(*handles)] == [[6]] * 3
        assert cluster.manager.read("reduce_added", 0) == 3


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (ALL_REDUCE, Kind.RESULT),
        (Call(Collective.REDUCE_SCATTER), Kind.NOTICE),
        (Call(Collective.ALL_REDUCE, Algo.PULL), Kind.RESULT),
        (Call(Collective.ALL_REDUCE, Algo.PULL), Kind.PULL),
    ],
    ids=str,
)
@pytest.mark.parametrize("losses", [1, 5])
def test_replies_that_vanish_unnoticed_are_asked_for_again(call, kind, losses):
    with Cluster(ports=4, engine="model") as cluster:
        group = cluster.group()
        lost = lose(cluster, 1, lambda fields, count: fields["kind"] == kind and count < losses)
        assert start_in_place(group, call, 4000)[1]() == 0
        assert len(lost) == losses and cluster.statistics().e2e_retries > 0


def test_slots_that_lost_their_binding_unnoticed_are_bound_again():
    with Cluster(ports=4, engine="model") as cluster:
        group = cluster.group()
        epoch = group.binding.epoch
        lose(cluster, 1, lambda fields, _: fields["epoch"] == epoch)
        assert start_in_place(group, ALL_REDUCE, 4000)[1]() == 0
        assert group.binding.epoch != epoch


def test_generations_wrap():
    with Cluster(ports=4) as cluster:
        group = cluster.group(slots=1)
        cluster.manager.rebind(group.binding, generation=(1 << 32) - 2)
        cluster.run(10)
        for call in (ALL_REDUCE._replace(algo=Algo.PULL), ALL_REDUCE):
            assert start_in_place(group, call, 3000)[1]() == 0
        assert cluster.statistics().e2e_retries == 0


def test_a_rank_that_never_sends_is_named_by_the_switch_and_harms_no_other_group():
    with Cluster(ports=4, timeout=TIMEOUT) as cluster:
        group, other = cluster.group(), cluster.group([0, 1, 3])
        data, out = np.ones((4, 3000), np.int32), np.full((4, 3000), -1, np.int32)
        handles = [group.ranks[rank].all_reduce(data[rank], out[rank]) for rank in (0, 1, 3)]
        assert start_in_place(other, ALL_REDUCE, 3000)[1]() == 0
        assert not any(handle.done for handle in handles)
        for handle in handles:
            with pytest.raises(RunError, match=r"the switch reports rank 2 missing$"):
                handle.wait()
            assert handle.cycles < 1.2 * TIMEOUT
        assert (out == -1).all()
        with pytest.raises(RunError, match="rank 2 missing"):
            group.ranks[2].all_reduce(data[2]).wait()
        assert (group.all_reduce(data).wait() == 4).all()


@pytest.mark.parametrize("call", [*CALLS, "switch", "direct"], ids=str)
@pytest.mark.parametrize("fault", [Silence(2), LinkDown(2)], ids=str)
def test_a_rank_that_dies_is_named(call, fault):
    with Cluster(ports=4, engine="model", timeout=TIMEOUT, faults=[(fault, 700)]) as cluster:
        group = cluster.group([0, 2, 1, 3])
        handle, _ = start_moe(group, call) if isinstance(call, str) else start_in_place(group, call, 8000)
        with pytest.raises(RunError, match=r"rank 1 \(xPU 2\)(?!,)"):
            handle.wait()
        assert handle.cycles < 2 * TIMEOUT


def test_a_group_goes_on_after_a_rank_missed_a_collective():
    with Cluster(ports=3, engine="model", timeout=TIMEOUT) as cluster:
        group = cluster.group()
        with pytest.raises(RunError, match="ranks 1, 2 never called it"):
            group.ranks[0].barrier(algo="ring").wait()
        assert start_in_place(group, ALL_REDUCE, 100)[1]() == 0


def test_without_a_common_plane_the_error_says_so():
    faults = [(LinkDown(0, plane=0), 0), (LinkDown(1, plane=1), 0)]
    with Cluster(ports=3, engine="model", planes=2, timeout=TIMEOUT, faults=faults) as cluster:
        with pytest.raises(RunError, match="no plane joins all the ranks"):
            start_in_place(cluster.group(), ALL_REDUCE, 1000)[1]()


def test_a_repaired_plane_is_used_again_in_the_same_collective():
    with Cluster(ports=4, planes=2, faults=[(PlaneDown(1), 1000), (PlaneUp(1), 4000)]) as cluster:
        handle, wrong = start_in_place(cluster.group(), ALL_REDUCE, 48_000)
        cluster.run(4000)
        before = cluster.fabric.usage(1, 0, Direction.UP).wire_bytes
        assert wrong() == 0
        assert cluster.fabric.usage(1, 0, Direction.UP).wire_bytes - before > 50_000
        assert 0 < cluster.statistics().failover_cycles < handle.cycles


def test_noise_costs_link_replays_but_no_retries():
    with Cluster(ports=4, ber=2e-5, seed=3) as cluster:
        group = cluster.group()
        started = [start_in_place(group, call, 2000, seed) for seed, call in enumerate(CALLS)]
        assert [wrong() for _, wrong in [*started, start_moe(group, "switch")]] == [0] * (len(CALLS) + 1)
        counts = cluster.statistics()
        assert counts.llr_replays > 0 and counts.e2e_retries == 0
