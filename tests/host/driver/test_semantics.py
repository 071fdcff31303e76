"""Memory, message and tensor semantics, between each two kinds of xPU."""

from itertools import pairwise, permutations

import ml_dtypes
import numpy as np
import pytest

from upn512.engine.faults import LinkDown, LinkUp, PlaneDown
from upn512.engine.rtl.accelerator import RtlAccelerator
from upn512.protocol import InputError, RunError

PAIRS = {
    "python to python": ("python", 0, 1),
    "rtl to rtl": ("mixed", 0, 2),
    "rtl to python": ("mixed", 0, 1),
    "python to rtl": ("mixed", 1, 2),
    "rtl to itself": ("mixed", 2, 2),
    "rtl to rtl across leaves": ("mixed across leaves", 0, 2),
    "rtl to python across leaves": ("mixed across leaves", 0, 1),
    "python to rtl across leaves": ("mixed across leaves", 1, 2),
}


@pytest.fixture(params=[pytest.param(key, marks=[pytest.mark.matrix] * ("leaves" in key)) for key in PAIRS])
def pair(request, open_cluster):
    kind, first, second = PAIRS[request.param]
    cluster = open_cluster(kind, 3)
    return cluster, cluster.xpus[first], cluster.xpus[second]


def random_bytes(size, seed=0):
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


def test_overlapping_accesses_of_any_size_and_alignment_keep_their_order(pair):
    cluster, one, other = pair
    random, expected = np.random.default_rng(1), random_bytes(5003)
    region, loads = other.register(expected.copy()), []
    for _ in range(120):
        size = int(random.choice([1, 3, 8, 64, 255, 256, random.integers(1, 257)]))
        start = int(random.choice([0, 5003 - size, 4096 - size // 2, random.integers(5003 - size)]))
        data, enables = random.integers(0, 256, size, np.uint8), random.random(size) < random.choice([0.5, 2])
        if random.random() < 0.5:
            loads.append((one.load(region.at(start), size), expected[start : start + size].tobytes()))
        else:
            one.store(region.at(start), data, enables=enables)
            expected[start : start + size][enables] = data[enables]
    one.fence().wait()
    assert [handle.wait() for handle, _ in loads] == [value for _, value in loads]
    assert region.data.tobytes() == expected.tobytes()
    # Over several spines a frame can overtake the one that it must follow (U14).
    assert cluster.statistics().e2e_retries <= (8 if cluster.config.spines else 0)


@pytest.mark.parametrize(("size", "offset"), [(4, 0), (4, 4), (8, 8)])
def test_atomics_give_the_old_value_and_touch_only_their_bytes(pair, size, offset):
    _, one, other = pair
    region, top = other.register(np.full(16, 0xFF, np.uint8)), (1 << 8 * size) - 1
    place = region.at(offset)
    assert one.fetch_add(place, 3, size=size).wait() == top
    assert one.swap(place, 77, size=size).wait() == 2
    assert one.compare_swap(place, 76, 5, size=size).wait() == 77
    assert one.compare_swap(place, 77, 9, size=size).wait() == 77
    assert one.fetch_add(place, -10, size=size).wait() == 9
    assert region.data.tobytes() == b"\xff" * 16


def test_a_refused_access_names_its_cause_and_changes_nothing(pair):
    _, one, other = pair
    region, fixed = other.register(4096), other.register(np.zeros(16, np.uint8), writable=False)
    gone = other.register(64)
    other.deregister(gone)
    ones = np.ones(64, np.uint8)
    refused = {
        "outside every registered region": [
            one.store(region.at(4090), ones),
            one.load(region.at(4095), 2),
            one.load(gone, 1),
            one.load(region.at(1 << 50), 8),
            one.push(region.at(4033), ones),
            one.push_batch([(region, ones), (gone, ones)]),
            one.pull(region.at(1), 4096, np.uint8),
        ],
        "read-only": [one.store(fixed, b"x"), one.fetch_add(fixed, 1), one.push(fixed, ones[:4])],
    }
    good = one.load(region.at(4088), 8)
    for cause, handles in refused.items():
        for handle in handles:
            with pytest.raises(RunError, match=cause):
                handle.wait()
    assert good.wait() == bytes(8)
    assert not region.data.any() and not fixed.data.any()


def test_atomics_refuse_odd_sizes_and_addresses(open_cluster):
    one, other, _ = open_cluster("python", 3).xpus
    region = other.register(16)
    with pytest.raises(InputError, match="4 or 8"):
        one.swap(region, 1, size=6)
    with pytest.raises(InputError, match="an address that 8 divides"):
        one.fetch_add(region.at(4), 1)
    with pytest.raises(InputError, match="operand"):
        one.fetch_add(region, 1 << 32, size=4)
    with pytest.raises(InputError, match="enables must be a list of 2"):
        one.store(region, b"ab", enables=[True])


def test_tensors_land_at_any_alignment_alone_and_in_batches(pair):
    cluster, one, other = pair
    region, data = other.register(40_000), random_bytes(40_000)
    cuts = [0, 1, 1, 10, 4107, 4200, 20_001, 40_000]
    spans = list(pairwise(cuts))
    pushed = one.push_batch([(region.at(a), data[a:b]) for a, b in reversed(spans)], signal=7)
    assert tuple(other.signal(7).wait()) == (one.number, region.address + 20_001, 19_999)
    assert region.data.tobytes() == data.tobytes()
    pushed.wait()
    pulled = one.pull_batch([(region.at(a), b - a, np.uint8) for a, b in spans]).wait()
    assert np.concatenate(pulled).tobytes() == data.tobytes()
    assert cluster.wait(one.push(region, data[:0]), one.pull(region, 0, np.uint8))[1].size == 0


def test_more_transfers_than_landings_all_end(pair):
    cluster, one, other = pair
    region, data = other.register(100 * 300), random_bytes((100, 300))
    stream = one.stream(region, signal=1)
    for row in data:
        stream.push(row)
    stream.close().wait()
    assert region.data.tobytes() == data.tobytes()
    assert len({signal.address for signal in cluster.wait(*(other.signal(1) for _ in data))}) == 100
    pulled = cluster.wait(*(one.pull(region.at(300 * row), 300, np.uint8) for row in range(100)))
    assert np.array_equal(pulled, data)


@pytest.mark.parametrize("compress", [False, True])
def test_a_fence_reports_the_refusal_of_an_implicit_push_once(pair, compress):
    _, one, other = pair
    region = other.register(64)
    one.push(region, np.ones(64, np.float32), confirm="implicit", compress=compress)
    with pytest.raises(RunError, match="outside every registered region"):
        one.fence().wait()
    one.push(region, np.ones(16, np.float32), confirm="implicit", compress=compress)
    one.fence().wait()
    assert (region.data.view(np.float32) == 1).all()


def test_compressed_tensors_travel_both_ways(pair):
    _, one, other = pair
    tensor = np.tile(np.array([448, 1, -2, 0.5], ml_dtypes.bfloat16), 3000)
    region = other.register(np.zeros_like(tensor))
    one.push(region, tensor, compress=True).wait()
    assert np.array_equal(region.array, tensor)
    assert np.array_equal(one.pull(region, compress=True).wait(), tensor)


def test_messages_match_in_order_whatever_their_number_and_size(pair):
    cluster, one, other = pair
    messages = [random_bytes(size, size) for size in [0, 1, 30_001, *range(100, 140)]]
    sends = [one.send(other.number, message, tag=3) for message in messages]
    received = cluster.wait(*(other.recv(tag=3) for _ in messages))
    assert [each.data.tobytes() for each in received] == [message.tobytes() for message in messages]
    cluster.wait(*sends)
    too_large = one.send(other.number, b"long"), other.recv(buffer=bytearray(3))
    for handle in too_large:
        with pytest.raises(RunError, match=r"too small|do not fit"):
            handle.wait()


@pytest.mark.parametrize("kind", ["python", "rtl", "mixed"])
def test_atomics_count_exactly_once_through_noise_and_a_lost_plane(open_cluster, kind):
    cluster = open_cluster(kind, ber=2e-5, faults={PlaneDown(0): 1200}, seed=3)
    counter = cluster.xpus[0].register(8)

    async def count(xpu):
        return [value for _ in range(6) for value in await cluster.loop.gather([xpu.fetch_add(counter, 1)])]

    olds = cluster.wait(*(cluster.spawn(count(xpu)) for xpu in cluster.xpus[1:] for _ in range(3)))
    assert sorted(value for each in olds for value in each) == list(range(54))
    assert cluster.statistics().e2e_retries > 0


def test_a_transfer_spreads_over_the_planes_and_outlives_one(open_cluster):
    cluster = open_cluster("rtl", 2, faults={LinkDown(1, 1): 9000})
    region, data = cluster.xpus[1].register(200_000), random_bytes(200_000)
    cluster.xpus[0].push(region, data).wait()
    assert region.data.tobytes() == data.tobytes()
    assert 0 < cluster.statistics().e2e_retries < 20


def test_an_unreachable_peer_fails_only_its_own_work(open_cluster):
    cluster = open_cluster("rtl", 3, timeout=20_000)
    one, lost, other = cluster.xpus
    regions = lost.register(9000), other.register(9000)
    for plane in range(2):
        cluster.inject(LinkDown(1, plane))
    failing = one.load(regions[0], 8), one.push(regions[0], np.ones(9000, np.uint8)), one.send(1, b"x")
    for handle in failing:
        with pytest.raises(RunError, match="link"):
            handle.wait()
    cluster.wait(one.push(regions[1], np.ones(9000, np.uint8)), one.store(regions[1], b"\1"))
    assert regions[1].data.all()


def test_a_cut_off_xpu_gives_up_all_its_peers_and_reaches_them_again(open_cluster):
    cluster = open_cluster("rtl", timeout=20_000)
    one, *others = cluster.xpus
    regions = [other.register(8) for other in others]
    for plane in range(2):
        cluster.inject(LinkDown(0, plane))
    failing = [one.send(other.number, b"x") for other in others * 2] + [one.load(regions[-1], 8)]
    cluster.run(3 * cluster.timing.timeout)
    assert all("link of xPU 0" in str(handle.error) for handle in failing)
    for plane in range(2):
        cluster.inject(LinkUp(0, plane))
    cluster.run(cluster.timing.timeout)
    assert cluster.wait(*(one.load(region, 8) for region in regions)) == [bytes(8)] * 3


def test_an_error_of_memory_ends_only_that_operation(open_cluster, counted):
    cluster = open_cluster("rtl", 2)
    one, other = cluster.xpus
    broken, good = other.register(10_000), other.register(np.arange(64, dtype=np.uint8))
    memory = cluster.hosts.xpus[1].memory
    cluster.hosts.xpus[1].rings.space.unmap(memory._bases[broken.address >> 32])
    failing = (
        one.load(broken, 64),
        one.store(broken.at(64), b"x"),
        one.swap(broken.at(72), 1),
        one.push(broken, np.ones(10_000, np.uint8)),
    )
    for handle in failing:
        with pytest.raises(RunError, match="the memory of xPU 1 reported an error"):
            handle.wait()
    assert one.load(good, 64).wait() == one.pull(good).wait().tobytes() == good.data.tobytes()
    assert counted(cluster, 1, "memory_errors") > 0


@pytest.mark.parametrize("kind", ["rtl", "mixed"])
def test_transfers_find_their_landings_when_an_xpus_number_is_not_its_port(open_cluster, kind):
    cluster, data = open_cluster(kind, 3, xpu_ports=[3, 0, 1]), random_bytes(5000)
    for one, other in permutations(cluster.xpus, 2):
        region = other.register(5000)
        one.push(region, data).wait()
        assert one.pull(region).wait().tobytes() == data.tobytes()
        assert cluster.wait(one.send(other.number, data), other.recv())[1].data.tobytes() == data.tobytes()


@pytest.mark.parametrize("empty", [slice(0, 8), slice(16, 24)], ids=["first", "last"])
def test_a_store_across_pages_may_leave_out_an_outer_word(open_cluster, monkeypatch, empty):
    cluster, data, enables = open_cluster("rtl", 2), random_bytes(24), np.ones(24, bool)
    region, enables[empty] = cluster.xpus[1].register(4104), False
    bursts, access = [], RtlAccelerator.access
    monkeypatch.setattr(RtlAccelerator, "access", lambda *given: (bursts.append(given[1]), access(*given)))
    cluster.xpus[0].store(region.at(4080), data, enables=enables).wait()
    assert region.data[4080:].tobytes() == (data * enables).tobytes()
    loads = [(burst.address % 8192, burst.beats, burst.user) for burst in bursts if burst.data is None]
    assert loads == [(4080, 2, 0), (4096, 1, 0)][: 1 if empty.start else 2]
