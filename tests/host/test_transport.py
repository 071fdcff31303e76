"""The transport's rules, as in docs/transport.md."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from upn512.engine import Cluster
from upn512.engine.faults import (
    Burst,
    Direction,
    Flap,
    LinkDown,
    LinkUp,
    PlaneDown,
    PlaneUp,
    Resume,
    Silence,
    SwitchReset,
)
from upn512.protocol import RunError
from upn512.protocol.routes import Route
from upn512.protocol.transport import Opcode, Segment

DATA = np.random.default_rng(0).integers(0, 256, 1 << 20, np.uint8)
TIMEOUT = 40_000


def deliveries(cluster, port, key):
    """A buffer for `key`, and how often each (source, offset) was delivered."""
    buffer, times = np.zeros_like(DATA), Counter()

    def land(source, offset, payload):
        buffer[offset : offset + len(payload)] = np.frombuffer(payload, np.uint8)
        times[source, offset] += 1

    cluster.hosts.xpus[port].transport.expect(key, land)
    return buffer, times


def send_every_way(cluster, size):
    """Unicast, a group's address and a list, all to port 1. Checks that each segment lands once."""
    group, xpus = cluster.manager.create_group(range(4), 0).info, cluster.hosts.xpus
    landed = [deliveries(cluster, 1, group.key(n)) for n in range(3)] + [deliveries(cluster, 3, group.key(1))]
    cluster.wait(
        xpus[0].transport.send(1, group.key(0), DATA[:size]),
        xpus[2].transport.multicast(group, group.key(1), DATA[:size]),
        xpus[3].transport.multicast(group, group.key(2), DATA[:size], xpus=[1, 2, 1]),
    )
    for buffer, times in landed:
        assert np.array_equal(buffer[:size], DATA[:size])
        assert set(times.values()) == {1}


def lose_frames(cluster, share, seed):
    """Drop frames above the links, where nothing but the transport can notice."""
    rng, send = np.random.default_rng(seed), cluster.fabric.send
    cluster.fabric.send = lambda *frame: None if rng.random() < share else send(*frame)


@pytest.mark.parametrize("planes", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_exactly_once_when_any_frame_may_be_lost(planes, seed):
    with Cluster(ports=4, planes=planes, engine="model", timeout=400_000) as cluster:
        lose_frames(cluster, 0.15, seed)
        send_every_way(cluster, 100_001)
        assert cluster.statistics().e2e_retries > 0
        if planes == 1:
            assert not any(xpu.counters.duplicates for xpu in cluster.hosts.xpus)


FAULTS = {
    "flap": [(Flap(1, down=4000, period=7000, count=2), 2000)],
    "one way": [(LinkDown(0, direction=Direction.UP), 1000), (LinkUp(0), 9000)],
    "reset": [(SwitchReset(), 3000)],
    "power": [(PlaneDown(0), 3000), (PlaneUp(0), 9000)],
    "silence": [(Silence(1), 2000), (Resume(1), 6000)],
}


@pytest.mark.parametrize("engine", ["model", "rtl"])
@pytest.mark.parametrize("name", FAULTS)
def test_exactly_once_through_a_fault_on_the_only_plane(engine, name):
    with Cluster(ports=4, engine=engine, faults=FAULTS[name], timeout=TIMEOUT) as cluster:
        send_every_way(cluster, 20_000)
        assert cluster.statistics().e2e_retries > 0


def test_exactly_once_through_a_flush_at_the_replay_limit():
    with Cluster(ports=4, engine="model", faults=[(Burst(1, 60_000), 2000)]) as cluster:
        send_every_way(cluster, 50_000)
        assert cluster.manager.read("flush_replay_limit", 1) > 0


def test_multicast_needs_no_plane_that_joins_everyone():
    with Cluster(
        ports=4, planes=2, engine="model", faults=[(LinkDown(1, 0), 500), (LinkDown(0, 1), 500)]
    ) as cluster:
        group = cluster.manager.create_group(range(4), 0).info
        landed = [deliveries(cluster, port, group.key(0))[0] for port in (0, 1, 3)]
        cluster.hosts.xpus[2].transport.multicast(group, group.key(0), DATA[:200_000]).wait()
        assert all(np.array_equal(buffer[:200_000], DATA[:200_000]) for buffer in landed)


@pytest.mark.parametrize(
    ("ports", "options"), [(64, {}), (8, {"ber": 2e-5}), (8, {"planes": 2, "ber": 1e-5})]
)
def test_nothing_is_sent_twice_in_an_incast_however_slow(ports, options):
    with Cluster(ports=ports, engine="model", **options) as cluster:
        cluster.wait(*(xpu.transport.send(0, 1, DATA[:30_000]) for xpu in cluster.hosts.xpus[1:]))
        assert any(xpu.counters.probes for xpu in cluster.hosts.xpus)
        assert cluster.statistics().e2e_retries == 0


@pytest.mark.parametrize("engine", ["model", "rtl"])
@pytest.mark.parametrize("fault", [PlaneDown(1), LinkDown(1, plane=1)])
def test_failover_and_return(engine, fault):
    with Cluster(ports=4, planes=2, engine=engine, faults=[(fault, 2000)]) as cluster:
        send_every_way(cluster, 40_000)
        assert 0 < cluster.statistics().failover_cycles < 4 * cluster.timing.round_trip
        cluster.inject(PlaneUp(1) if isinstance(fault, PlaneDown) else LinkUp(1, plane=1))
        cluster.run(cluster.timing.round_trip)
        cluster.restart_statistics()
        send_every_way(cluster, 20_000)
        assert cluster.fabric.usage(1, 1, Direction.DOWN).wire_bytes > 20_000
        assert cluster.statistics().e2e_retries == 0


@pytest.mark.parametrize(("balance", "planes_used"), [("packet", 4), ("flowlet", 1)])
def test_balancing(balance, planes_used):
    with Cluster(ports=4, planes=4, engine="model", balance=balance) as cluster:
        _, times = deliveries(cluster, 1, 5)
        cluster.hosts.xpus[0].transport.send(1, 5, DATA).wait()
        carried = [cluster.fabric.usage(plane, 0, Direction.UP).wire_bytes for plane in range(4)]
        assert sum(share > 0.95 * len(DATA) / planes_used for share in carried) == planes_used
        assert cluster.statistics().cycles < 1.1 * len(DATA) / 8 / planes_used
        assert balance == "packet" or list(times) == sorted(times)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Silence(1), f"xPU 1 has not answered for {TIMEOUT} cycles"),
        (Silence(0), "xPU 0 has stopped"),
        (LinkDown(1), "the link of xPU 1 to plane 0 is down"),
        (LinkDown(0), "the link of xPU 0 to plane 0 is down"),
        (PlaneDown(0), "plane 0 is down"),
    ],
)
@pytest.mark.parametrize("cycle", [0, 1500])
def test_every_semantic_fails_in_bounded_time_with_the_cause(fault, cause, cycle):
    with Cluster(ports=4, engine="model", timeout=TIMEOUT, faults=[(fault, cycle)]) as cluster:
        xpu, region = cluster.xpus[0], cluster.xpus[1].register(200_000)
        cluster.xpus[1].recv()
        handles = [xpu.push(region, DATA[:100_000]), xpu.pull(region.at(100_000), 100_000, np.uint8)]
        handles += [xpu.send(1, DATA), [xpu.store(region, b"\0") for _ in range(50)][-1]]
        for handle in handles:
            with pytest.raises(RunError, match=cause):
                handle.wait()
        assert cluster.statistics().cycles < 2.5 * TIMEOUT
        assert not region.array.any()


@pytest.mark.parametrize("fault", [LinkDown(1), Silence(0)])
def test_later_operations_do_not_put_off_the_failure_of_one_without_a_path(fault):
    with Cluster(ports=4, engine="model", timeout=TIMEOUT) as cluster:
        xpu, region = cluster.xpus[0], cluster.xpus[1].register(64)
        cluster.inject(fault)
        cluster.run(TIMEOUT // 4)
        loads = []
        for _ in range(6):
            loads.append(xpu.load(region, 8))
            cluster.run(TIMEOUT // 4)
        assert "xPU" in str(loads[0].error or "")


def test_a_send_fails_when_its_receiver_stops_before_posting_a_buffer():
    with Cluster(ports=4, engine="model", timeout=TIMEOUT, faults=[(Silence(1), 1000)]) as cluster:
        with pytest.raises(RunError, match="xPU 1 has not answered"):
            cluster.xpus[0].send(1, b"late").wait()
        assert cluster.statistics().cycles < 1.7 * TIMEOUT


@pytest.mark.parametrize("semantic", ["load", "pull", "push", "send"])
def test_an_answer_that_was_given_up_fails_its_operation_among_healthy_traffic(semantic):
    with Cluster(ports=4, engine="model", timeout=TIMEOUT) as cluster:
        (xpu, other), transport = cluster.xpus[:2], cluster.hosts.xpus[1].transport
        region, send = other.register(64), transport.send

        def give_up(*arguments, **options):
            transport.send = send
            transfer = send(*arguments, **options)
            transfer.cancel()
            return transfer

        transport.send, received = give_up, other.recv()
        handle = {
            "load": lambda: xpu.load(region, 64),
            "pull": lambda: xpu.pull(region),
            "push": lambda: xpu.push(region, DATA[:64]),
            "send": lambda: xpu.send(1, b"x"),
        }[semantic]()
        cluster.run(1000)
        busy = other.push(xpu.register(len(DATA)), DATA)
        with pytest.raises(RunError, match="xPU 1 has given it up"):
            handle.wait()
        if semantic == "send":
            with pytest.raises(RunError, match="xPU 0 has given it up"):
                received.wait()
        assert not busy.done


@pytest.mark.parametrize("semantic", ["send", "implicit push"])
def test_data_that_its_receiver_gave_up_is_not_reported_delivered(semantic):
    with Cluster(ports=4, engine="model") as cluster:
        xpu, other = cluster.xpus[:2]
        other.recv()
        if semantic == "send":
            handle = xpu.send(1, DATA[:50_000])
        else:
            xpu.push(other.register(50_000), DATA[:50_000], confirm="implicit")
            handle = xpu.fence()
        cluster.run(2000)
        (landing,) = cluster.hosts.xpus[1].semantics.calls.liveness._waits
        landing.fail(RunError("the sender seemed dead"))
        with pytest.raises(RunError, match="xPU 1 has given it up"):
            handle.wait()


def test_a_freed_groups_floor_hides_no_later_segment():
    with Cluster(ports=4, engine="model") as cluster:
        old = cluster.manager.create_group([0, 2])
        cluster.manager.free_group(old)
        cluster.manager.create_group([0, 1], number=old.number)
        late = Segment(Opcode.DATA, sequence=50, floor=50, key=old.info.key(0))
        cluster.fabric.send(
            0, 0, 0, Route((2,), old.number).frame(cluster.config, cluster.topology, 0, 0, late)
        )
        cluster.run(500)
        _, times = deliveries(cluster, 1, 5)
        cluster.hosts.xpus[0].transport.send(1, 5, b"x").wait()
        assert times == {(0, 0): 1}


def test_a_stream_sends_only_what_is_released():
    with Cluster(ports=4, engine="model") as cluster:
        transfer = cluster.hosts.xpus[0].transport.send(1, 5, DATA[:9000], offset=100, ready=10)
        cluster.run(5000)
        _, times = deliveries(cluster, 1, 5)
        assert list(times) == [(0, 100)]
        transfer.release(9000)
        transfer.wait()
        assert list(times) == [(0, 100), (0, 110), (0, 4206), (0, 8302)]


def test_a_receiver_remembers_a_window_and_not_a_history():
    with Cluster(ports=4, engine="model") as cluster:
        deliveries(cluster, 1, 5)
        cluster.wait(*(cluster.hosts.xpus[0].transport.send(1, 5, b"x") for _ in range(3000)))
        assert len(cluster.hosts.xpus[1].transport._inbox._senders[0].seen) < 1000


@pytest.mark.parametrize(("engine", "size", "share"), [("model", 1 << 20, 0.95), ("rtl", 1 << 19, 0.94)])
def test_payload_fills_links_that_are_busy_both_ways(engine, size, share):
    with Cluster(ports=4, engine=engine) as cluster:
        cluster.wait(
            *(xpu.transport.send((xpu.number + 1) % 4, 1, DATA[:size]) for xpu in cluster.hosts.xpus)
        )
        assert size / 8 / cluster.statistics().cycles > share


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from([*Opcode, 0, 200]), st.binary(max_size=40)), max_size=8))
def test_nonsense_from_one_xpu_harms_no_other(segments):
    with Cluster(ports=4, engine="model") as cluster:
        region = cluster.xpus[1].register(DATA[:64].copy(), writable=False)
        for sequence, (opcode, payload) in enumerate(segments):
            segment = Segment(opcode, sequence=sequence, payload=payload)
            cluster.fabric.send(0, 3, 0, Route((1,)).frame(cluster.config, cluster.topology, 3, 0, segment))
        cluster.run(1000)
        assert cluster.xpus[0].load(region, 64).wait() == DATA[:64].tobytes()
