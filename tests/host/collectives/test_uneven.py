"""All-gather, reduce-scatter and all-to-all with a count for each rank."""

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.engine.faults import PlaneDown
from upn512.host.collectives.call import Algo, Call, Collective
from upn512.host.collectives.reference import uneven_reference
from upn512.numerics import count_differing, random_tensor
from upn512.protocol import DType, InputError, Op, RunError, SwitchConfig

GATHER, SCATTER, EXCHANGE = Collective.ALL_GATHER, Collective.REDUCE_SCATTER, Collective.ALL_TO_ALL
CALLS = [
    Call(kind, algo)
    for kind in (GATHER, SCATTER, EXCHANGE)
    for algo in Algo
    if kind.reduces or algo is not Algo.PULL
]
COUNTS = [[0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 9001, 0], [7, 7, 7, 7], [3, 12_000, 0, 2049]]


def name(call):
    return f"{call.kind}-{call.algo}"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(SwitchConfig(ports=5, mixed_precision=True), engine="model") as cluster:
        yield cluster


@pytest.fixture
def group(cluster):
    group = cluster.group([4, 1, 0, 3])
    yield group
    group.free()


def start(group, call, counts, dtype=DType.BF16, **more):
    """A handle, and the outputs that it must give. An all-to-all's rows are rotations of `counts`."""
    if call.kind is EXCHANGE:
        counts = [np.roll(counts, 2 * rank) for rank in range(len(counts))]
    sizes = {GATHER: counts, SCATTER: [np.sum(counts)] * len(counts), EXCHANGE: np.sum(counts, axis=-1)}
    inputs = [random_tensor(int(size), dtype, rank) for rank, size in enumerate(sizes[call.kind])]
    method = getattr(group, call.kind.replace("-", "_"))
    return method(inputs, counts=counts, algo=call.algo, **more), uneven_reference(call, inputs, counts)


def wrong(handle, expected):
    return sum(count_differing(*pair) for pair in zip(handle.wait(), expected, strict=True))


def test_the_reference_by_hand():
    rows = [np.array(row, np.int32) for row in ([1, 2, 3], [10, 20, 30])]

    def outputs(kind, inputs, counts):
        return [row.tolist() for row in uneven_reference(Call(kind), inputs, counts)]

    assert outputs(GATHER, [rows[0][:1], rows[1]], [1, 3]) == [[1, 10, 20, 30]] * 2
    assert outputs(SCATTER, rows, [1, 2]) == [[11], [22, 33]]
    assert outputs(EXCHANGE, rows, [[0, 3], [2, 1]]) == [[10, 20], [1, 2, 3, 30]]


@pytest.mark.parametrize("call", CALLS, ids=name)
def test_several_in_flight_give_their_references(cluster, group, call):
    retries = cluster.statistics().e2e_retries
    started = [start(group, call, counts) for counts in COUNTS]
    assert [wrong(*each) for each in started] == [0] * len(COUNTS)
    assert cluster.statistics().e2e_retries == retries


@pytest.mark.parametrize("call", CALLS, ids=name)
def test_a_plane_may_fail_meanwhile(call):
    with Cluster(ports=3, planes=2, engine="model", faults={PlaneDown(0): 600}) as cluster:
        assert wrong(*start(cluster.group(), call, [20_000, 0, 5000])) == 0


@pytest.mark.parametrize("call", CALLS, ids=name)
def test_one_rank_alone(cluster, call):
    group = cluster.group([2])
    assert wrong(*start(group, call, [5])) == 0
    group.free()


@pytest.mark.parametrize("algo", Algo)
def test_a_reduce_scatter_takes_a_mean_and_a_wider_result(group, algo):
    call = Call(SCATTER, algo, op=Op.AVG, out_dtype=DType.FP16)
    assert wrong(*start(group, call, [3001, 0, 1, 500], DType.FP8E4M3, op="avg", out_dtype="fp16")) == 0


@pytest.mark.parametrize("algo", Algo)
def test_a_reduce_scatter_in_place_leaves_the_other_blocks_alone(group, algo):
    counts, data = [5, 0, 2000, 995], random_tensor((4, 3000), DType.INT32, 1)
    expected, total = data.copy(), data.sum(axis=0, dtype=np.int32)
    spans = [slice(0, 5), slice(5, 5), slice(5, 2005), slice(2005, 3000)]
    for row, span in zip(expected, spans, strict=True):
        row[span] = total[span]
    group.reduce_scatter(
        data, [row[span] for row, span in zip(data, spans, strict=True)], counts=counts, algo=algo
    ).wait()
    assert np.array_equal(data, expected)


def exchange(group, sent, expected, algo):
    """Rank r sends copies of r, of a type that no engine has."""
    return [
        rank.all_to_all(np.full(sum(row), number, np.int64), counts=row, out_counts=column, algo=algo)
        for number, (rank, row, column) in enumerate(zip(group.ranks, sent, expected, strict=True))
    ]


MATRIX = np.array([[1, 0, 2, 0], [0, 0, 0, 0], [3, 900, 1, 0], [0, 1, 0, 0]])


@pytest.mark.parametrize("algo", ["switch", "direct"])
def test_each_rank_of_an_all_to_all_knows_only_its_own_counts(cluster, group, algo):
    outputs = cluster.wait(*exchange(group, MATRIX, MATRIX.T, algo))
    assert [row.tolist() for row in outputs] == [[0, 2, 2, 2], [2] * 900 + [3], [0, 0, 2], []]


@pytest.mark.parametrize("algo", ["switch", "direct"])
@pytest.mark.parametrize("expected", [0, 899, 901])
def test_one_wrong_count_fails_an_all_to_all_on_every_rank(cluster, group, algo, expected):
    columns = MATRIX.T.copy()
    columns[1, 2] = expected
    for handle in exchange(group, MATRIX, columns, algo):
        with pytest.raises(
            RunError, match=f"rank 2 .* sends 900 elements to rank 1, which expects {expected}"
        ):
            handle.wait()
        assert handle.cycles < cluster.timing.retry
    assert wrong(*start(group, Call(EXCHANGE, Algo(algo)), [1, 2, 3, 0])) == 0


@pytest.mark.parametrize("call", [call for call in CALLS if call.kind is not EXCHANGE], ids=name)
@pytest.mark.parametrize("odd", [[2, 2, 2, 2], [2, 2, 3, 1]])
def test_ranks_with_other_counts_all_fail(group, call, odd):
    handles = []
    for number, rank in enumerate(group.ranks):
        counts = odd if number == 1 else [2, 2, 1, 3]
        data = np.ones(counts[number] if call.kind is GATHER else 8, np.float32)
        handles.append(getattr(rank, call.kind.replace("-", "_"))(data, counts=counts, algo=call.algo))
    for handle in handles:
        with pytest.raises(RunError, match=r"rank 1 called .*, but ranks 0.* in blocks of 2, 2, 1, 3"):
            handle.wait()


DATA = np.zeros((4, 6), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda group: group.reduce_scatter(DATA, counts=[3, 3]), "each of the 4 ranks, not 2"),
        (lambda group: group.reduce_scatter(DATA, counts=6), "counts must be a list"),
        (lambda group: group.reduce_scatter(DATA, counts=[7, 0, 0, -1]), "a count must be a whole number"),
        (
            lambda group: group.reduce_scatter(DATA, counts=[1, 1, 1, 1]),
            "gives 4 elements, but its data has 6",
        ),
        (lambda group: group.reduce_scatter(DATA, DATA, counts=[6, 0, 0, 0]), "out must hold 0 fp32"),
        (lambda group: group.all_gather(DATA, counts=[6, 6, 6, 5]), "rank 3 gives 5 elements"),
        (
            lambda group: group.all_gather([*DATA[:3], np.zeros(1)], counts=[6, 6, 6, 1]),
            "float32 and float64",
        ),
        (lambda group: group.ranks[0].all_gather(DATA[0], counts=[6, 0, 0, 1 << 30]), "under 4 GiB"),
        (lambda group: group.all_to_all(DATA, counts=[6, 0, 0, 0]), "each rank's counts must be a list"),
        (lambda group: group.all_to_all(DATA, counts=MATRIX, out_counts=MATRIX), "must equal counts"),
        (lambda group: group.ranks[0].all_to_all(DATA[0], counts=[6, 0, 0, 0]), "both counts and out_counts"),
        (
            lambda group: group.ranks[0].all_to_all(DATA[0], counts=[6, 0, 0, 0], out_counts=[5, 0, 0, 0]),
            "sends itself 6 elements, but expects 5",
        ),
    ],
)
def test_counts_that_do_not_fit_are_refused(group, call, message):
    with pytest.raises(InputError, match=message):
        call(group)
    assert group.all_reduce(DATA + 1).wait().tolist() == [[4] * 6] * 4
