"""Any argument is taken as it was meant, or refused with `InputError`."""

import contextlib
import inspect

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.engine.faults import LinkDown
from upn512.protocol import InputError, RunError

JUNK = [None, -1, 1.5, float("nan"), "7", b"7", 1 << 70, [None], {}, object(), np.array(["a"]), LinkDown(1)]
DATA = np.ones((2, 8), np.int32)


def each_spoilt(function, good):
    """`good`, with each parameter of the function in turn replaced by each piece of junk."""
    for name in inspect.signature(function).parameters:
        for junk in JUNK:
            yield good | {name: junk}


def test_a_cluster_refuses_junk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    refused = 0
    for arguments in each_spoilt(Cluster, {"ports": 2, "engine": "model"}):
        try:
            Cluster(**arguments).close()
        except InputError:
            refused += 1
    assert refused > 150


def calls(cluster):
    group, xpu, region = cluster.group(), cluster.xpus[0], cluster.xpus[1].register(DATA.copy())
    for name in ("all_reduce", "reduce", "reduce_scatter", "all_gather", "broadcast", "all_to_all"):
        yield getattr(group, name), {"data": DATA}
    yield group.barrier, {}
    yield group.map, {"shape": 4, "dtype": "int32"}
    yield group.dispatch, {"tokens": [DATA, DATA], "destinations": [[[0], [1]]] * 2}
    yield xpu.load, {"source": region, "size": 4}
    yield xpu.store, {"target": region, "data": b"abcd"}
    yield xpu.push, {"target": region, "tensor": DATA}
    yield xpu.pull, {"source": region}
    yield xpu.send, {"port": 1, "data": b"abcd"}
    yield xpu.register, {"array": 8}
    yield cluster.inject, {"fault": LinkDown(0), "after": 1 << 40}
    yield cluster.manager.read, {"name": "rx_frames", "port": 0}
    yield cluster.manager.set_class_weights, {"weights": [1, 1, 1, 1]}
    yield cluster.manager.health, {}
    yield cluster.sleep, {"cycles": 1}


def test_every_call_refuses_junk():
    with Cluster(ports=2, engine="model") as cluster:
        for function, good in calls(cluster):
            function(**good)
            for arguments in each_spoilt(function, good):
                if arguments.get("fault") != LinkDown(1):
                    with contextlib.suppress(InputError):
                        function(**arguments)
        assert (cluster.group().all_reduce(DATA).wait() == 2).all()


def test_numpy_integers_are_integers():
    two = np.int64(2)
    with Cluster(
        ports=two, planes=two, timeout=np.int32(10**6), seed=two, link_delay=two, engine="model"
    ) as cluster:
        group = cluster.group(np.arange(2), slots=two, number=two)
        assert (group.reduce(DATA, root=np.uint8(1), priority=two).wait()[1] == 2).all()


@pytest.mark.parametrize("name", ["all_reduce", "all_gather", "all_to_all"])
def test_a_buffer_past_the_limit_is_refused_before_anything_is_allocated(name):
    huge = np.broadcast_to(np.int32(1), (8, 1 << 31))
    with Cluster(engine="model") as cluster, pytest.raises(InputError, match="under 4 GiB"):
        getattr(cluster.group(), name)(huge)


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, bool, np.float64, np.complex64])
@pytest.mark.parametrize("algo", ["switch", "ring", "direct"])
def test_collectives_that_only_copy_carry_any_type(dtype, algo):
    data = (np.arange(27).reshape(3, 9) % 5).astype(dtype)
    with Cluster(ports=3, engine="model") as cluster:
        group = cluster.group()
        assert (group.all_gather(data, algo=algo).wait() == data.ravel()).all()
        assert (group.broadcast(data, root=2, algo=algo).wait() == data[2]).all()
        swapped = data.reshape(3, 3, 3).swapaxes(0, 1).reshape(3, 9)
        assert (group.all_to_all(data, algo=algo).wait() == swapped).all()


def test_a_strided_view_is_reduced_in_place():
    whole = np.ones((3, 12), np.float32)
    with Cluster(ports=3, engine="model") as cluster:
        cluster.group().all_reduce(whole[:, ::3], out=whole[:, ::3]).wait()
    assert (whole == np.tile([3, 1, 1], 4)).all()


def test_minus_one_is_no_destination():
    tokens = np.arange(16, dtype=np.int32).reshape(2, 2, 4)
    destinations = np.array([[[1, -1], [-1, -1]], [[-1, 0], [1, 0]]])
    with Cluster(ports=2, engine="model") as cluster:
        received = cluster.group().dispatch(tokens, destinations).wait()
    assert [sorted(each.tokens[:, 0]) for each in received] == [[8, 12], [0, 12]]


def test_a_programs_exception_belongs_to_its_own_handle():
    with Cluster(ports=2, engine="model") as cluster:

        async def program():
            await cluster.sleep(5)
            raise KeyError("its own")

        handle = cluster.spawn(program())
        assert (cluster.group().all_reduce(DATA).wait() == 2).all()
        with pytest.raises(KeyError, match="its own"):
            handle.wait()


def test_a_long_sleep_does_not_hide_a_deadlock():
    with Cluster(ports=2, engine="model") as cluster:
        cluster.sleep(10**8)
        with pytest.raises(RunError):
            cluster.xpus[0].recv(1).wait()
        assert cluster.now < 4 * cluster.timing.timeout
