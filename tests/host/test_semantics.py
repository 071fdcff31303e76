"""Memory, message and tensor semantics."""

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.numerics import compress, decompress, random_tensor
from upn512.protocol import DType, InputError, RunError

both_engines = pytest.mark.parametrize("cluster", ["model", "rtl"], indirect=True)


@pytest.fixture
def cluster(request):
    with Cluster(ports=4, planes=2, engine=getattr(request, "param", "model")) as made:
        yield made
        made.run(made.timing.retry)
        assert not made.loop.pending


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


@both_engines
def test_loads_and_stores_touch_exactly_their_bytes(cluster):
    region, expected = cluster.xpus[2].register(noise(1024)), noise(1024)
    for offset, size in ((0, 1), (3, 7), (100, 256), (1023, 1), (768, 256)):
        data = noise(size, seed=size)
        expected[offset : offset + size] = data
        cluster.xpus[0].store(region.at(offset), data).wait()
        assert cluster.xpus[1].load(region.at(offset), size).wait() == data.tobytes()
    assert np.array_equal(region.array, expected)


def test_overlapping_accesses_keep_their_order_on_noisy_planes():
    with Cluster(ports=4, planes=3, engine="model", ber=2e-4) as cluster:
        region, shadow, rng, loads = cluster.xpus[1].register(64), bytearray(64), np.random.default_rng(1), []
        for step in range(300):
            offset, size = rng.integers(0, 56), rng.integers(1, 9)
            if rng.random() < 0.5:
                shadow[offset : offset + size] = data = bytes([step % 256] * size)
                cluster.xpus[0].store(region.at(offset), data)
            else:
                loads.append((cluster.xpus[0].load(region.at(offset), size), bytes(shadow[offset:][:size])))
        cluster.xpus[0].fence().wait()
        assert [handle.wait() for handle, _ in loads] == [expected for _, expected in loads]
        assert region.array.tobytes() == shadow


@pytest.mark.parametrize("fenced", [True, False])
def test_a_flag_overtakes_its_data_unless_a_fence_stands_between(cluster, fenced):
    writer, target = cluster.xpus[:2]
    data, flag = target.register(60_000), target.register(1)
    pushed = writer.push(data, noise(60_000), confirm="implicit")
    if fenced:
        writer.fence()
    writer.store(flag, b"\1").wait()
    assert np.array_equal(data.array, noise(60_000)) == fenced
    pushed.wait()


def test_a_failed_fence_keeps_the_flag_down(cluster):
    writer, flag = cluster.xpus[0], cluster.xpus[1].register(1)
    writer.store(flag.at(1), b"\1")
    writer.fence()
    with pytest.raises(RunError, match=r"fence before it failed.*outside every registered region"):
        writer.store(flag, b"\1").wait()
    assert flag.array[0] == 0
    with pytest.raises(RunError, match="not started"):
        writer.fence().wait()
    cluster.wait(writer.fence(), writer.store(flag, b"\2"))
    assert flag.array[0] == 2


@both_engines
def test_access_outside_a_region_is_an_error_and_changes_nothing(cluster):
    xpu, region = cluster.xpus[0], cluster.xpus[3].register(noise(5000))
    for handle in (
        xpu.load(region.at(4999), 2),
        xpu.store(region.at(-1), b"ab"),
        xpu.push(region.at(1), noise(5000, 1)),
        xpu.push_batch([(region, noise(10, 1)), (region.at(4995), noise(10, 1))]),
        xpu.pull(region, 5001),
    ):
        with pytest.raises(RunError, match="on xPU 3: the access is outside every registered region"):
            handle.wait()
    assert np.array_equal(region.array, noise(5000))


def test_read_only_and_deregistered_regions(cluster):
    xpu, owner = cluster.xpus[:2]
    constant = noise(8)
    constant.flags.writeable = False
    region, doomed = owner.register(constant, writable=False), owner.register(50_000)
    assert xpu.load(region, 8).wait() == constant.tobytes()
    with pytest.raises(RunError, match="read-only"):
        xpu.store(region, b"x").wait()
    pushed = xpu.push(doomed, noise(50_000))
    cluster.run(2000)
    owner.deregister(doomed)
    with pytest.raises(RunError, match="outside every registered region"):
        pushed.wait()
    assert not doomed.array.any()


@both_engines
def test_messages_of_any_size_arrive_in_order(cluster):
    sizes = [20_000, 0, 1, 4096, 4097]
    sends = [cluster.xpus[0].send(1, noise(size, size)) for size in sizes]
    for size in sizes:
        buffer = np.full(20_001, 0xEE, np.uint8)
        message = cluster.xpus[1].recv(0, buffer).wait()
        assert (message.source, message.data.tobytes()) == (0, noise(size, size).tobytes())
        assert (buffer[size:] == 0xEE).all()
    cluster.wait(*sends)


def test_messages_match_by_tag_and_source(cluster):
    receiver = cluster.xpus[3]
    posted = [receiver.recv(1, tag=7), receiver.recv(tag=7), receiver.recv(0)]
    cluster.wait(cluster.xpus[0].send(3, b"tagged", tag=7), cluster.xpus[0].send(3, b"plain"))
    cluster.xpus[1].send(3, b"one", tag=7)
    found = [(message.source, message.data.tobytes()) for message in cluster.wait(*posted)]
    assert found == [(1, b"one"), (0, b"tagged"), (0, b"plain")]


def test_a_message_waits_at_its_sender_for_a_buffer(cluster):
    sent = cluster.xpus[0].send(1, noise(100_000))
    with pytest.raises(
        RunError, match="xPU 0 sends 100000 bytes with tag 0 to xPU 1, which has not taken them"
    ):
        sent.wait()
    assert cluster.statistics().wire_bytes < 5000
    assert np.array_equal(cluster.wait(cluster.xpus[1].recv(), sent)[0].data, noise(100_000))


def test_a_buffer_that_is_too_small_fails_both_sides_and_stays_untouched(cluster):
    buffer = np.zeros(99, np.uint8)
    received, sent = cluster.xpus[1].recv(0, buffer), cluster.xpus[0].send(1, noise(100))
    with pytest.raises(RunError, match="100 bytes do not fit in a buffer of 99"):
        received.wait()
    with pytest.raises(RunError, match="too small"):
        sent.wait()
    assert not buffer.any()


@both_engines
@pytest.mark.parametrize("compressed", [False, True])
def test_push_and_pull(cluster, compressed):
    tensor = random_tensor((7, 1001), DType.BF16, 3)
    expected = decompress(*compress(tensor.reshape(-1)), DType.BF16) if compressed else tensor
    empty, full = cluster.xpus[1].register(np.zeros_like(tensor)), cluster.xpus[2].register(tensor)
    xpu = cluster.xpus[0]
    _, pulled = cluster.wait(
        xpu.push(empty, tensor, compress=compressed), xpu.pull(full, compress=compressed)
    )
    assert (pulled.shape, pulled.dtype) == (tensor.shape, tensor.dtype)
    assert empty.array.tobytes() == pulled.tobytes() == expected.tobytes()
    share = cluster.statistics().wire_bytes / (4 * tensor.nbytes)
    assert 0.51 < share < 0.58 if compressed else 1 < share < 1.07


@pytest.mark.parametrize("dtype", [DType.BF16, DType.FP16, DType.FP32])
def test_compression_keeps_its_error_bound(cluster, dtype):
    tensor = random_tensor((40, 128), dtype, 5)
    got = cluster.xpus[0].pull(cluster.xpus[1].register(tensor), compress=True).wait().astype(np.float64)
    exact = tensor.astype(np.float64)
    bound = np.maximum(np.abs(exact) / 14, np.abs(exact).max(axis=1, keepdims=True) / 200_000)
    assert (np.abs(got - exact) <= bound).all()
    assert (got != exact).any()


def test_batches(cluster):
    region = cluster.xpus[1].register(10_000)
    tensors = [np.arange(5, dtype=">i4"), np.zeros(0), np.asfortranarray(np.arange(1200.0).reshape(30, 40))]
    places = [region.at(1), region.at(50), region.at(101)]
    cluster.xpus[0].push_batch(zip(places, tensors, strict=True)).wait()
    wanted = [(place, tensor.shape, tensor.dtype) for place, tensor in zip(places, tensors, strict=True)]
    for got, tensor in zip(cluster.xpus[2].pull_batch(wanted).wait(), tensors, strict=True):
        assert np.array_equal(got, tensor)


@both_engines
def test_a_stream_is_consumed_while_it_is_produced(cluster):
    rows = noise((4, 5000))
    region = cluster.xpus[1].register(np.zeros_like(rows))
    stream = cluster.xpus[0].stream(region, signal=9)
    for index, row in enumerate(rows):
        stream.push(row)
        assert cluster.xpus[1].signal(9).wait() == (0, region.at(5000 * index).address, 5000)
        assert np.array_equal(region.array[index], row)
    stream.close().wait()
    reader = cluster.xpus[2].stream(region)
    assert np.array_equal(cluster.wait(*(reader.pull(5000, np.uint8) for _ in rows)), rows)


def test_implicit_confirmation_saves_the_reply_and_reports_at_the_fence(cluster):
    xpu, region, used = cluster.xpus[0], cluster.xpus[1].register(1000), {}
    for confirm in ("explicit", "implicit"):
        cluster.restart_statistics()
        xpu.push(region, noise(1000), confirm=confirm).wait()
        cluster.run(1000)
        used[confirm] = cluster.statistics().wire_bytes
    assert used["implicit"] < used["explicit"]
    xpu.push(region, noise(1001), confirm="implicit").wait()
    with pytest.raises(RunError, match=r"implicitly confirmed push.*outside every registered region"):
        xpu.fence().wait()
    xpu.fence().wait()


def test_data_is_copied_at_the_call(cluster):
    data, region = noise(30_000), cluster.xpus[1].register(30_000)
    handles = cluster.xpus[0].push(region, data), cluster.xpus[0].send(1, data), cluster.xpus[1].recv()
    data[:] = 0
    assert np.array_equal(cluster.wait(*handles)[2].data, noise(30_000))
    assert np.array_equal(region.array, noise(30_000))


def test_an_xpu_reaches_itself_without_a_link(cluster):
    xpu = cluster.xpus[2]
    region = xpu.register(9000)
    xpu.push(region, noise(9000))
    xpu.send(2, xpu.pull(region).wait())
    assert np.array_equal(xpu.recv().wait().data, noise(9000))
    assert cluster.statistics().wire_bytes == 0


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda xpu, region: xpu.load(region, 0), "from 1 to 256, not 0"),
        (lambda xpu, region: xpu.store(region, bytes(257)), "from 1 to 256, not 257"),
        (lambda xpu, region: xpu.store(region, "text"), "not str"),
        (lambda xpu, region: xpu.load(4096, 1), "expected a region"),
        (lambda xpu, region: xpu.load(region, 1, priority=8), "priority"),
        (lambda xpu, region: xpu.send(4, b""), "xPU must be a whole number from 0 to 3"),
        (lambda xpu, region: xpu.recv(0, b"constant"), "writable"),
        (lambda xpu, region: xpu.recv(0, np.zeros((4, 4)).T), "C-contiguous"),
        (lambda xpu, region: xpu.push(region, noise(4), confirm="never"), "explicit or implicit"),
        (lambda xpu, region: xpu.push(region, np.zeros(4, np.int32), compress=True), "only floats"),
        (lambda xpu, region: xpu.push_batch([]), "at least one"),
        (lambda xpu, region: xpu.push_batch([(region, noise(1))] * 315), "at most 314"),
        (lambda xpu, region: xpu.pull(region.at(0)), "needs a shape"),
        (lambda xpu, region: xpu.pull(region, 1 << 31, np.float32), "size must be"),
        (lambda xpu, region: xpu.pull(region, 1, "bogus"), "not a type"),
        (lambda xpu, region: xpu.register(-1), "a region is"),
        (lambda xpu, region: xpu.deregister(region), "not registered on xPU 0"),
    ],
)
def test_bad_arguments_are_refused_at_once(cluster, call, cause):
    with pytest.raises(InputError, match=cause):
        call(cluster.xpus[0], cluster.xpus[1].register(64))
