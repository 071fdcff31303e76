"""Tenants, groups and quotas, as the switch enforces them."""

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.engine.faults import PlaneDown, PlaneUp, SwitchReset
from upn512.protocol import DType, InputError, RunError
from upn512.protocol.ethernet import ethernet_frame, group_address, port_address
from upn512.protocol.events import SWITCH_EVENTS
from upn512.protocol.shim import Computation, Kind

both_engines = pytest.mark.parametrize("engine", ["model", "rtl"])
DROPS = [name for name in SWITCH_EVENTS if "drop" in name]


def inject(cluster, port, frame, cycles=400):
    frame = frame if isinstance(frame, bytes) else frame.encode(cluster.config.beat_bytes)
    cluster.fabric.send(0, port, 0, frame)
    cluster.run(cycles)


def push(group, source, value, owner=0):
    payload = np.int32(value).tobytes()
    return Computation(
        Kind.PUSH,
        owner,
        source,
        group.number,
        dtype=DType.INT32,
        epoch=group.epoch,
        slot=group.slots[owner][0],
        payload=payload,
    )


def results(heard):
    replies = [(port, Computation.decode(frame)) for port, frame in heard]
    return sorted(
        (port, int.from_bytes(reply.payload, "little"))
        for port, reply in replies
        if reply.kind == Kind.RESULT
    )


def drops(cluster):
    return {(port, name): cluster.manager.read(name, port) for port in range(4) for name in DROPS}


@both_engines
def test_forged_frames_are_dropped_and_counted(overhear, engine):
    with Cluster(ports=4, engine=engine) as cluster:
        cluster.manager.create_tenant([3])
        victim = cluster.manager.create_group([0, 1], number=5)
        cluster.manager.create_group([3], number=5)
        insider = cluster.manager.create_group([0, 2], number=6)
        heard, honest = overhear(cluster), push(victim, 1, 1000)
        request = honest._replace(kind=Kind.REQUEST, target=3, source=3, ports=(0,), length=4, payload=b"")
        dispatch = honest._replace(kind=Kind.DISPATCH, target=5, multicast=True, source=3, ports=(3, 0))
        forgeries = [
            (3, ethernet_frame(port_address(0), 3, 0x1234, b""), (3, "drop_tenant")),
            (0, ethernet_frame(port_address(3), 0, 0x1234, b""), (0, "drop_tenant")),
            (3, ethernet_frame(port_address(0), 1, 0x1234, b""), (3, "drop_source")),
            (3, ethernet_frame(group_address(5), 3, 0x1234, b""), (3, "drop_group")),
            (3, ethernet_frame(group_address(6), 3, 0x1234, b""), (3, "drop_group")),
            (2, ethernet_frame(group_address(5), 2, 0x1234, b""), (2, "drop_group")),
            (3, honest, (3, "drop_source")),
            (3, honest._replace(source=3), (3, "drop_tenant")),
            (3, honest._replace(source=3, kind=Kind.ANSWER), (3, "drop_tenant")),
            (2, honest._replace(source=2), (2, "drop_group")),
            (2, honest._replace(source=2, group=insider.number), (0, "reduce_drop_epoch")),
            (3, request, (3, "drop_group")),
            (3, request._replace(target=0), (3, "drop_malformed")),
            (3, dispatch, (3, "drop_group")),
            (2, dispatch._replace(source=2, ports=(0,)), (2, "drop_group")),
            (2, honest._replace(source=2, kind=Kind.RESULT, group=insider.number), (2, "drop_malformed")),
            (2, honest._replace(source=2, kind=Kind.PULL, group=insider.number), (2, "drop_malformed")),
        ]
        expected = drops(cluster)
        for port, frame, counter in forgeries:
            inject(cluster, port, frame)
            expected[counter] += 1
            assert cluster.manager.read(counter[1], counter[0]) == expected[counter], frame
        assert drops(cluster) == expected
        assert heard == []
        assert {finding.port for finding in cluster.manager.health().of_kind("violation")} == {0, 2, 3}
        inject(cluster, 0, push(victim, 0, 1))
        inject(cluster, 1, push(victim, 1, 2))
        assert results(heard) == [(0, 3), (1, 3)]


@both_engines
def test_a_freed_group_leaves_nothing_to_the_next(overhear, engine):
    with Cluster(ports=4, engine=engine) as cluster:
        manager, heard = cluster.manager, overhear(cluster)
        old = manager.create_group([0, 1], 4, number=9)
        manager.create_group([0, 3], 4)
        with pytest.raises(InputError, match="port 0 has 0 free slots"):
            manager.create_group([0, 1, 2])
        inject(cluster, 0, push(old, 0, 10))
        inject(cluster, 1, push(old, 1, 20))
        inject(cluster, 0, push(old, 0, 100)._replace(generation=1))
        manager.free_group(old)
        new = manager.create_group([0, 1, 2], number=9)
        assert new.slots[0] == old.slots[0]
        heard.clear()
        inject(cluster, 1, push(old, 1, 1000))
        inject(cluster, 2, push(new, 2, 1000)._replace(generation=2**32 - 1))
        assert heard == []
        for port in range(3):
            inject(cluster, port, push(new, port, 1 + port))
        assert results(heard) == [(0, 6), (1, 6), (2, 6)]


def test_a_freed_groups_segments_are_discarded():
    with Cluster(ports=4, engine="model") as cluster:
        group, xpus, landed = cluster.manager.create_group([0, 1]), cluster.hosts.xpus, []
        transfer = xpus[0].transport.multicast(group.info, group.info.key(0), bytes(200_000))
        cluster.run(3000)
        cluster.manager.free_group(group)
        new = cluster.manager.create_group([0, 1, 2], number=group.number)
        for xpu in xpus:
            xpu.transport.expect(new.info.key(0), lambda *segment: landed.append(segment))
        with pytest.raises(RunError, match="freed"):
            transfer.wait()
        cluster.run(100_000)
        assert landed == []
        assert xpus[0].transport.outbox.idle


def test_group_tables_and_quotas():
    with Cluster(ports=4, engine="model") as cluster:
        manager = cluster.manager
        tenant = manager.create_tenant([2, 3], slots=5, groups=2)
        first, second = manager.create_group([2, 3]), manager.create_group([3, 2])
        assert (len(first.slots[2]), len(second.slots[2])) == (3, 2)
        with pytest.raises(InputError, match="quota of 2 groups"):
            manager.create_group([2], 0)
        manager.free_group(second)
        with pytest.raises(InputError, match="4 free slots within its tenant's quota of 5"):
            manager.create_group([2], 5)
        full = [manager.create_group([0, 1], 0) for _ in range(16)]
        with pytest.raises(InputError, match="none of the 16 group table entries"):
            manager.create_group([1], 0)
        manager.free_group(full[3])
        assert manager.create_group([1], 0).number % 16 == full[3].number % 16
        for call, cause in (
            (lambda: manager.create_group([1, 2]), "different tenants"),
            (lambda: manager.create_group([2, 2]), "only once"),
            (lambda: manager.create_group([4]), "from 0 to 3"),
            (lambda: manager.create_group([2], 0, first.number + 16), "needs the table entry"),
            (lambda: manager.create_tenant([3]), "already belongs"),
            (lambda: manager.create_tenant([0]), "is in group"),
            (lambda: manager.remove_tenant(tenant), "still has group"),
            (lambda: manager.free_group(second), "has been freed"),
            (lambda: manager.set_class_weights([1, 2]), "4 traffic classes"),
            (lambda: manager.disable_link(0, plane=1), "there is no plane 1"),
            (lambda: manager.read("slot_bind", 0), "no readable register"),
        ):
            with pytest.raises(InputError, match=cause):
                call()
        assert manager.read("slots_bound", 2) == 0b111


@both_engines
def test_tenants_and_groups_come_and_go_under_traffic(engine):
    with Cluster(ports=4, engine=engine, timeout=16_000) as cluster:
        data, manager = np.arange(40_000, dtype=np.int32), cluster.manager
        target, near = (
            cluster.xpus[1].register(np.zeros_like(data)),
            cluster.xpus[2].register(np.ones(1, np.uint8)),
        )
        pushed = cluster.xpus[0].push(target, data)
        cluster.run(1000)
        tenant = manager.create_tenant([2, 3])
        refused = cluster.xpus[1].load(near, 1)
        group = cluster.group([2, 3])
        assert group.all_reduce(np.ones((2, 8), np.int32)).wait().tolist() == [[2] * 8] * 2
        group.free()
        assert not pushed.done
        with pytest.raises(RunError, match="xPU 2 belongs to another tenant"):
            refused.wait()
        manager.remove_tenant(tenant)
        assert cluster.wait(cluster.xpus[1].load(near, 1), pushed)[0] == b"\1"
        assert np.array_equal(target.array, data)
        assert pushed.cycles < 1.15 * data.nbytes / 8


@both_engines
@pytest.mark.parametrize("power", [False, True])
def test_a_switch_is_restored_with_what_changed_meanwhile(overhear, engine, power):
    with Cluster(ports=4, engine=engine) as cluster:
        manager, heard = cluster.manager, overhear(cluster)
        kept, freed = manager.create_group([0, 1], 1), manager.create_group([0, 1], 2)
        stale = push(kept, 1, 1000)
        manager.set_class_weights([1, 2, 3, 4], [1])
        cluster.inject(PlaneDown(0) if power else SwitchReset())
        manager.free_group(freed)
        manager.create_tenant([2, 3])
        manager.disable_link(3)
        cluster.inject(PlaneUp(0), after=100)
        cluster.run(2 * cluster.timing.round_trip)
        assert [link.up for link in manager.links.of_plane[0]] == [True, True, True, False]
        names = ("reach", "slots_bound", "class_weight2", "check_source")
        assert [manager.read(name, 1) for name in names] == [0b0011, 0b1, 3, 1]
        for port, frame in ((1, stale), (0, push(kept, 0, 1)), (1, push(kept, 1, 2))):
            inject(cluster, port, frame)
        assert results(heard) == [(0, 3), (1, 3)]
        assert [finding.kind for finding in manager.health().findings][:1] == ["switch_reset"]
