"""Every symmetric collective by every algorithm."""

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.host.collectives.call import SYMMETRIC, Algo, Call, Collective
from upn512.host.collectives.reference import reference
from upn512.numerics import count_differing, random_tensor
from upn512.protocol import DType, InputError, Op, RunError, SwitchConfig

CALLS = [
    Call(kind, algo)
    for kind in SYMMETRIC
    for algo in Algo
    if kind is not Collective.BARRIER and (kind.reduces or algo is not Algo.PULL)
]


def name(call):
    return f"{call.kind}-{call.algo}"


@pytest.fixture(scope="module")
def rtl():
    with Cluster(ports=8) as cluster:
        yield cluster


@pytest.fixture
def model():
    with Cluster(ports=4, engine="model") as cluster:
        yield cluster


@pytest.fixture
def group_on(rtl):
    groups = []
    yield lambda ports: groups.append(rtl.group(ports)) or groups[-1]
    for group in groups:
        group.free()


@pytest.mark.parametrize("call", CALLS, ids=name)
def test_rtl_and_model_give_the_reference_on_a_subset_of_ports(rtl, group_on, call):
    call = call._replace(root=2 * call.kind.rooted)
    inputs = random_tensor((3, 3 * 1501), DType.BF16, 1)
    retries = rtl.statistics().e2e_retries
    with Cluster(ports=8, engine="model") as model:
        for group in (group_on([6, 1, 4]), model.group([6, 1, 4])):
            assert count_differing(group.start(call, inputs, None).wait(), reference(call, inputs)) == 0
    assert rtl.statistics().e2e_retries == retries


@pytest.mark.parametrize("call", CALLS, ids=name)
@pytest.mark.parametrize(("ranks", "elements"), [(1, 0), (1, 5), (2, 2), (4, 0), (4, 4), (4, 4 * 700)])
def test_in_place_and_at_the_smallest_sizes(model, call, ranks, elements):
    inputs = random_tensor((ranks, elements), DType.FP32, 2)
    count = call.kind.output_count(elements, ranks)
    memory = np.zeros((ranks, max(elements, count)), np.float32)

    def views(size):
        return [row[rank * size :][:size] if size < len(row) else row for rank, row in enumerate(memory)]

    for view, row in zip(views(elements), inputs, strict=True):
        view[:] = row
    outputs = model.group(range(ranks)).start(call, views(elements), views(count)).wait()
    assert count_differing(np.stack(outputs), reference(call, inputs)) == 0


@pytest.mark.parametrize("ranks", [1, 3, 7])
@pytest.mark.parametrize("dtype", [DType.FP8E5M2, DType.BF16, DType.INT32], ids=lambda dtype: dtype.label)
def test_awkward_lengths_are_exact_and_leave_their_neighbours_alone(rtl, group_on, ranks, dtype):
    group = group_on(range(ranks))
    lanes, chunk = rtl.config.beat_bytes // dtype.itemsize, rtl.config.slot_bytes // dtype.itemsize
    for elements in (0, 1, lanes - 1, lanes + 1, chunk + 1):
        # Padding is zero, so it would win a Max of these.
        inputs = -np.abs(random_tensor((ranks, elements), dtype, elements))
        for op in (Op.SUM, Op.MAX):
            memory = random_tensor((ranks, elements + 16), dtype, 3)
            expected = memory.copy()
            expected[:, 8 : 8 + elements] = reference(Call(Collective.ALL_REDUCE, op=op), inputs)
            group.all_reduce(inputs, [row[8 : 8 + elements] for row in memory], op=op).wait()
            assert count_differing(memory, expected) == 0


def test_each_rank_maps_the_group_to_its_own_addresses(rtl, group_on):
    group = group_on([5, 2])
    rtl.xpus[5].register(100)
    regions = group.map(300, "int32")
    assert regions[0].address != regions[1].address
    regions[0].array[:], regions[1].array[:] = 1, 2
    group.all_reduce(regions, regions).wait()
    assert [set(region.array.tolist()) for region in regions] == [{3}, {3}]
    with pytest.raises(InputError, match="rank 0 is xPU 5"):
        group.all_reduce(regions[::-1])


def test_overlapping_groups_with_several_collectives_in_flight(rtl, group_on):
    groups = group_on([0, 1, 2, 3]), group_on([7, 3, 2, 5])
    retries, started = rtl.statistics().e2e_retries, []
    order = np.random.default_rng(4).permutation(2 * len(CALLS))
    for seed, index in enumerate(order):
        call, inputs = CALLS[index // 2], random_tensor((4, 4 * (1 + 37 * seed % 300)), DType(seed % 6), seed)
        started.append((groups[index % 2].start(call, inputs, None), reference(call, inputs)))
    assert [count_differing(handle.wait(), expected) for handle, expected in started] == [0] * len(order)
    assert rtl.statistics().e2e_retries == retries


@pytest.mark.parametrize("call", CALLS, ids=name)
def test_a_late_rank_is_waited_for_without_retries(model, call):
    group, inputs = model.group(), random_tensor((4, 4000), DType.FP16, 5)
    handles = [group.ranks[rank].start(call, inputs[rank], None) for rank in (0, 1, 2)]
    model.run(40_000)
    handles.append(group.ranks[3].start(call, inputs[3], None))
    assert count_differing(np.stack(model.wait(*handles)), reference(call, inputs)) == 0
    assert model.statistics().e2e_retries == 0


@pytest.mark.parametrize("algo", ["switch", "ring", "direct"])
def test_nobody_leaves_a_barrier_before_all_have_entered(rtl, group_on, algo):
    group = group_on([0, 2, 3, 7])
    handles = [rank.barrier(algo=algo) for rank in group.ranks[1:]]
    rtl.run(2000)
    assert not any(handle.done for handle in handles)
    assert rtl.wait(*handles, group.ranks[0].barrier(algo=algo)) == [None] * 4


DIFFERENCES = {
    "type": (lambda rank, data, algo: rank.all_reduce(data.view(np.float32), algo=algo), "3000 fp32"),
    "operation": (lambda rank, data, algo: rank.all_reduce(data, op="max", algo=algo), r"\(max\)"),
    "saturation": (lambda rank, data, algo: rank.all_reduce(data, saturate=True, algo=algo), "saturating"),
    "one element": (lambda rank, data, algo: rank.all_reduce(data[1:], algo=algo), "2999 int32"),
    "whole chunks": (lambda rank, data, algo: rank.all_reduce(data[1024:], algo=algo), "1976 int32"),
    "empty": (lambda rank, data, algo: rank.all_reduce(data[:0], algo=algo), "0 int32"),
    "collective": (lambda rank, data, algo: rank.broadcast(data), "broadcast"),
}


@pytest.mark.parametrize("algo", list(Algo))
@pytest.mark.parametrize("difference", DIFFERENCES)
def test_one_rank_differs_so_all_fail_and_the_collectives_around_it_work(rtl, group_on, algo, difference):
    group, inputs = group_on([0, 1, 2]), random_tensor((3, 3000), DType.INT32, 6)
    call, words = DIFFERENCES[difference]
    before = group.all_reduce(inputs[:, :700], algo=algo)
    handles = [
        call(rank, data, algo) if number == 1 else rank.all_reduce(data, algo=algo)
        for number, (rank, data) in enumerate(zip(group.ranks, inputs, strict=True))
    ]
    after = group.all_reduce(inputs[:, :900], algo=algo)
    for handle in handles:
        with pytest.raises(RunError, match=f"rank 1 called .*{words}.*, but ranks 0, 2 called"):
            handle.wait()
        assert handle.cycles < rtl.timing.retry
    for handle, elements in ((before, 700), (after, 900)):
        assert (
            count_differing(handle.wait(), reference(Call(Collective.ALL_REDUCE), inputs[:, :elements])) == 0
        )


@pytest.mark.parametrize("call", CALLS, ids=name)
@pytest.mark.parametrize("odd", [0, 3])
def test_every_collective_tells_every_rank_of_another_type_even_a_late_one(model, call, odd):
    group, inputs = model.group(), random_tensor((4, 400), DType.INT32, 7)
    rows = [row.view(np.float32) if rank == odd else row for rank, row in enumerate(inputs)]
    handles = [group.ranks[rank].start(call, rows[rank], None) for rank in (0, 1, 3)]
    model.run(3000)
    for handle in [*handles, group.ranks[2].start(call, rows[2], None)]:
        with pytest.raises(RunError, match="the ranks disagree"):
            handle.wait()
    assert count_differing(group.start(call, inputs, None).wait(), reference(call, inputs)) == 0


def test_arrays_in_any_layout_keep_their_shape(model):
    inputs = np.arange(4 * 6, dtype=np.float32).reshape(4, 2, 3)
    group = model.group()
    for data in (np.asfortranarray(inputs), inputs.astype(">f4"), list(inputs)):
        assert np.array_equal(
            group.all_reduce(data).wait(), np.broadcast_to(inputs.sum(axis=0), inputs.shape)
        )
    assert group.all_reduce(np.arange(4, dtype=np.int32)).wait().tolist() == [6] * 4


def test_a_switch_without_a_type_moves_it_but_does_not_reduce_it():
    inputs = random_tensor((2, 100), DType.INT32, 8)
    with Cluster(
        SwitchConfig(ports=2, dtypes=(DType.FP16,), slot_bytes=64, max_frame_bytes=256), engine="model"
    ) as cluster:
        group = cluster.group()
        assert np.array_equal(group.broadcast(inputs).wait()[1], inputs[0])
        assert np.array_equal(group.all_reduce(inputs, algo="direct").wait()[0], inputs[0] + inputs[1])
        with pytest.raises(InputError, match="without int32"):
            group.all_reduce(inputs)


DATA = np.zeros((4, 6), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda group: group.all_reduce(DATA[:3]), "a row for each of the 4 ranks, not 3"),
        (lambda group: group.all_reduce(DATA.astype(np.float64)), "float64 is not one of"),
        (lambda group: group.all_reduce(DATA.tolist()), "expected a NumPy array"),
        (lambda group: group.all_reduce([*DATA[:3], DATA[3, 1:]]), "same size and type"),
        (lambda group: group.all_reduce(DATA, [*DATA[:3], DATA[3, 1:]]), "out must hold 6 fp32"),
        (lambda group: group.all_reduce(DATA, np.broadcast_to(DATA[0], (4, 6))), "writable"),
        (lambda group: group.all_reduce(DATA, op="mean"), "sum, min, max, avg"),
        (lambda group: group.all_reduce(DATA, algo="tree"), "switch, pull, ring, direct"),
        (lambda group: group.reduce_scatter(DATA), "that 4 divides, not 6"),
        (lambda group: group.all_to_all(DATA), "that 4 divides, not 6"),
        (lambda group: group.broadcast(DATA, root=4), "from 0 to 3, not 4"),
        (lambda group: group.all_gather(DATA, algo="pull"), "no pull algorithm"),
        (lambda group: group.map(-1, "bf16"), "a dimension must be"),
        (lambda group: group.map(4, "bf17"), "'bf17' is not a type"),
    ],
)
def test_a_refused_call_starts_on_no_rank(model, call, message):
    group = model.group()
    with pytest.raises(InputError, match=message):
        call(group)
    assert group.all_reduce(DATA + 1).wait().tolist() == [[4] * 6] * 4


def test_freeing_a_group_fails_its_collectives_and_refuses_more(model):
    group = model.group()
    handle = group.all_reduce(np.ones((4, 5000), np.float32))
    model.run(500)
    group.free()
    with pytest.raises(RunError, match="freed during a collective"):
        handle.wait()
    with pytest.raises(InputError, match="has been freed"):
        group.barrier()
    assert model.group().all_reduce(DATA + 2).wait().tolist() == [[8] * 6] * 4


def test_a_group_without_slots_has_only_unicast(model):
    group = model.group(slots=0)
    with pytest.raises(InputError, match="has no slots"):
        group.all_reduce(DATA)
    assert group.all_reduce(DATA + 1, algo="ring").wait().tolist() == [[4] * 6] * 4
