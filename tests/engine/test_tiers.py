"""Two tiers of switches: the same bits as one, tenants, paths, marks, and lost trunks and spines."""

from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from upn512.bench.collectives import make_call
from upn512.bench.moe import run_moe
from upn512.engine import Cluster, open_fabric
from upn512.engine.faults import Direction, ErrorRate, Flap, LinkDown, LinkUp, SpineDown, SpineUp, SwitchReset
from upn512.engine.tap import FrameSeen
from upn512.host.collectives.call import SYMMETRIC, Algo
from upn512.host.collectives.reference import reference
from upn512.host.moe.routing import Routing
from upn512.host.xpu.transport import inbox
from upn512.numerics import random_tensor, reduce
from upn512.protocol import DType, InputError, Op, RunError, SwitchConfig
from upn512.protocol.ethernet import ethernet_frame, group_address, port_address
from upn512.protocol.shim import Computation, Kind
from upn512.protocol.topology import End, Topology

SMALL = SwitchConfig(ports=4, leaves=3, spines=2, width=128, dtypes=("bf16", "fp32", "int32"))
"""Six xPUs. A port of each spine is unused."""
FULL = SwitchConfig.preset("10g", leaves=4, spines=4)
ENGINES = ["model", pytest.param("rtl", marks=pytest.mark.matrix)]


def summed(group, count, seed=0, **arguments):
    """Whether an all-reduce of wide-ranging data has the exact bits."""
    data = random_tensor((len(group), count), DType.BF16, seed)
    return group.all_reduce(data, **arguments).wait().tobytes() == reduce(data, Op.SUM).tobytes() * len(group)


def trunk_frames(cluster, direction=Direction.UP):
    topology = cluster.topology
    return {topology.joined_by(t): cluster.fabric.usage(0, t, direction).frames for t in topology.trunks}


def test_ports_are_numbered_leaf_by_leaf_and_then_trunk_by_trunk():
    topology = Topology.of(SwitchConfig(ports=7, leaves=3, spines=2))
    assert (topology.xpus, topology.switches, topology.trunks) == (15, 5, range(15, 21))
    assert (topology.end(11), topology.leaf_of(11), topology.trunk(2, 1)) == (End(2, 1), 2, 20)
    assert (topology.end(20), topology.spine_end(20)) == (End(2, 6), End(4, 2))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"leaves": 4}, "both leaves and spines"),
        ({"leaves": 9, "spines": 2}, "leaves must be from 2 to 8"),
        ({"leaves": 2, "spines": 8}, "spines must be from 1 to 7"),
        ({"leaves": 40, "spines": 8, "ports": 40}, "make 1280"),
        ({"leaves": 2, "spines": 2, "uplink": "any"}, "uplink must be"),
        ({"leaves": 2, "spines": 2, "faults": {SpineDown(2): 0}}, "there is no spine 2"),
        ({"leaves": 2, "spines": 2, "faults": {LinkDown(16): 0}}, "there is no port 16"),
        ({"faults": {SpineDown(0): 0}}, "two tiers need leaves and spines"),
    ],
)
def test_impossible_fabrics_are_refused(arguments, words):
    with pytest.raises(InputError, match=words):
        Cluster(engine="model", **arguments)


@pytest.mark.parametrize("engine", ["rtl", pytest.param("model", marks=pytest.mark.matrix)])
def test_every_collective_has_its_reference_bits_across_leaves(engine):
    with Cluster(SMALL, engine=engine, ber=1e-6, cut_through=True) as cluster:
        group = cluster.group([5, 0, 3, 2, 1])
        for kind in SYMMETRIC[:-1]:
            for algo in (Algo.SWITCH, Algo.RING, Algo.DIRECT, Algo.AUTO, *[Algo.PULL] * kind.reduces):
                call = make_call(kind, algo, DType.BF16, 2505, 5, root=2)
                data = random_tensor((5, 2505), DType.BF16, 3)
                assert group.start(call, data, None).wait().tobytes() == reference(call, data).tobytes(), call
        group.barrier().wait()
        for algo in (Algo.SWITCH, Algo.DIRECT):
            assert not run_moe(
                cluster, group, Routing.random(5, 6, experts=10, choices=3, seed=1), 256, algo, seed=1
            ).wrong
        assert cluster.statistics().e2e_retries == 0


@pytest.mark.parametrize("engine", ENGINES)
def test_every_semantic_works_across_leaves(engine):
    with Cluster(SMALL, engine=engine, planes=2, uplink="hash") as cluster:
        near, far = cluster.xpus[0], cluster.xpus[5]
        data = np.arange(20_000, dtype=np.int32)
        region = far.register(np.zeros_like(data))
        near.push(region, data).wait()
        assert (near.pull(region).wait() == data).all()
        near.store(region, data[7:11]).wait()
        assert near.load(region, 16).wait() == data[7:11].tobytes()
        into = np.zeros_like(data)
        cluster.wait(far.send(0, data), near.recv(buffer=into))
        assert (into == data).all()


def test_a_sum_has_the_same_bits_wherever_the_ranks_are():
    random = Random(4)
    config = SwitchConfig(ports=7, leaves=5, spines=2, width=128, tile_ports=4, mixed_precision=True)
    with Cluster(config, engine="model") as cluster:
        for ranks in (1, 2, 7, 25):
            group = cluster.group(random.sample(range(25), ranks))
            data = random_tensor((ranks, 700), DType.BF16, ranks)
            mean = group.all_reduce(data, op="avg", out_dtype="fp32").wait()
            assert mean[-1].tobytes() == reduce(data, Op.AVG, out_dtype=DType.FP32).tobytes()


@pytest.mark.parametrize("engine", ENGINES)
def test_the_accumulators_have_guard_bits_for_all_leaves(engine):
    with Cluster(SMALL, engine=engine) as cluster:
        data = np.full((6, 64), 0x7F7F, np.uint16).view(random_tensor((1,), DType.BF16, 0).dtype)
        assert (cluster.group().all_reduce(data, saturate=True).wait().view(np.uint16) == 0x7F7F).all()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_multicast_puts_one_copy_on_each_trunk(engine):
    with Cluster(SMALL, engine=engine) as cluster:
        group, seen = cluster.group([0, 1, 2, 3, 4]), []
        cluster.fabric.tap(lambda event: isinstance(event, FrameSeen) and seen.append(event))
        cluster.fabric.send(0, 0, 0, ethernet_frame(group_address(group.binding.number), 0, 0x0800, b"once"))
        cluster.run(1000)
        trunk, (spine,) = cluster.topology.trunk, {e.port % 2 for e in seen if e.port >= 6}
        up, down = ([e.port for e in seen if e.direction == way] for way in (Direction.UP, Direction.DOWN))
        assert (up, sorted(down)) == ([0, trunk(0, spine)], [1, 2, 3, 4, trunk(1, spine), trunk(2, spine)])


@pytest.mark.parametrize("engine", ["model", "rtl"])
def test_tenants_hold_across_leaves_and_no_xpu_poses_as_another(engine):
    with Cluster(SMALL, engine=engine) as cluster:
        manager = cluster.manager
        manager.create_tenant([0, 3, 4])
        group = cluster.group([0, 3, 4])
        cluster.restart_statistics()
        cluster.fabric.send(0, 1, 0, ethernet_frame(port_address(4), 1, 0x0800, b"across"))
        forged = Computation(Kind.PUSH, 4, 3, group.binding.number, epoch=group.binding.epoch)
        for kind in (Kind.PUSH, Kind.RESULT):
            cluster.fabric.send(0, 0, 0, forged._replace(kind=kind).encode(32))
        cluster.fabric.send(0, 3, 0, forged._replace(kind=Kind.RESULT).encode(32))
        cluster.run(1000)
        drops = (
            manager.read("drop_tenant", 1),
            manager.read("drop_source", 0),
            manager.read("drop_malformed", 3),
        )
        assert (drops, sum(trunk_frames(cluster).values())) == ((1, 2, 1), 0)
        assert summed(group, 1000)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_leaf_forwards_nothing_until_it_has_its_place(engine):
    with open_fabric(SMALL, engine=engine) as fabric:
        fabric.send(0, 4, 0, ethernet_frame(port_address(1), 4, 0x0800, b"not for port 1 of leaf 2"))
        assert fabric.run(500) == []


def test_groups_that_share_trunks_need_different_table_entries():
    with Cluster(replace(SMALL, groups=2), engine="model") as cluster:
        groups = [cluster.group([0, 2]), cluster.group([1, 4]), cluster.group([4, 5])]
        with pytest.raises(InputError, match="their leaves' trunks"):
            cluster.group([3, 0, 5])
        assert all(summed(group, 500) for group in groups)


# Paths


def test_a_plan_gives_each_flow_of_any_permutation_its_own_trunks():
    with Cluster(FULL, engine="model") as cluster:
        for seed in range(40):
            flows = [flow for flow in enumerate(Random(seed).sample(range(16), 16)) if flow[0] != flow[1]]
            cluster.manager.plan_paths(flows[:7])
            plan = cluster.manager.plan_paths(flows)
            assert plan.keys() == {flow for flow in flows if flow[0] // 4 != flow[1] // 4}
            for end in (0, 1):
                assert max(Counter((flow[end] // 4, spine) for flow, spine in plan.items()).values()) == 1
            cluster.manager.forget_paths(flows)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_planned_flow_keeps_its_spine_through_a_reset_and_leaves_a_lost_one(engine):
    with Cluster(SMALL, engine=engine) as cluster:
        data = np.ones(60_000, np.uint8)
        region = cluster.xpus[4].register(np.zeros_like(data))

        def spines_taken():
            cluster.run(cluster.timing.retry)
            cluster.restart_statistics()
            cluster.xpus[0].push(region, data).wait()
            return {spine for (leaf, spine), frames in trunk_frames(cluster).items() if frames and not leaf}

        planned = cluster.manager.plan_paths([(1, 5), (0, 4)])[0, 4]
        assert spines_taken() == {planned}
        cluster.inject(SwitchReset())
        assert spines_taken() == {planned}
        cluster.manager.disable_link(cluster.topology.trunk(2, planned))
        assert spines_taken() == {1 - planned}
        cluster.manager.enable_link(cluster.topology.trunk(2, planned))
        cluster.manager.forget_paths([(0, 4)])
        cluster.run(cluster.timing.retry)
        assert spines_taken() == {0, 1}


# Marks


def beside_an_incast(**arguments):
    """The share of line rate that a flow to an idle xPU gets, and the frames that were marked."""
    with Cluster(FULL, engine="model", **arguments) as cluster:
        data = np.ones(1 << 20, np.uint8)
        crowded, idle = (cluster.xpus[xpu].register(np.zeros_like(data)) for xpu in (0, 1))
        for sender in range(4, 11):
            cluster.xpus[sender].push(crowded, data)
        cluster.run(100_000)
        pushed = cluster.xpus[11].push(idle, data)
        pushed.wait()
        assert idle.array.all()
        return data.size / 8 / pushed.cycles, cluster.manager.switch_count("marked_frames")


@pytest.mark.matrix
def test_marks_keep_an_incast_out_of_the_trunks():
    assert beside_an_incast()[0] > 0.9
    with_marks, marked = beside_an_incast(ports=6, spines=2)
    without, unmarked = beside_an_incast(ports=6, spines=2, congestion_control=False)
    assert with_marks > 1.3 * without
    assert marked > unmarked == 0


def test_an_xpu_that_ignores_marks_still_works(monkeypatch):
    def marks_in_an_incast():
        with Cluster(SMALL, engine="model") as cluster:
            data = np.ones(1 << 19, np.uint8)
            regions = [cluster.xpus[0].register(np.zeros_like(data)) for _ in range(4)]
            cluster.wait(*(cluster.xpus[2 + n].push(region, data) for n, region in enumerate(regions)))
            assert all(region.array.all() for region in regions)
            return cluster.manager.switch_count("marked_frames")

    heeded = marks_in_an_incast()
    monkeypatch.setattr(inbox, "is_marked", lambda frame: False)
    assert 0 < heeded < marks_in_an_incast()


# Faults


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("fault", "repair", "finding"),
    [
        (SpineDown(1), SpineUp(1), "plane 0: spine 1 does not answer"),
        (
            LinkDown(9, direction=Direction.DOWN),
            LinkUp(9),
            "plane 0, port 9: the trunk from leaf 1 to spine 1 is down",
        ),
    ],
)
def test_a_lost_spine_or_trunk_is_routed_around_and_used_again(engine, fault, repair, finding):
    with Cluster(SMALL, engine=engine, faults={fault: 600}) as cluster:
        group = cluster.group()
        region = cluster.xpus[2].register(np.zeros(100_000, np.uint8))
        pushed = cluster.xpus[5].push(region, np.ones_like(region.array))
        assert summed(group, 40_000)
        pushed.wait()
        counts = cluster.statistics()
        assert region.array.all()
        assert counts.e2e_retries
        assert 0 < counts.failover_cycles < cluster.timing.timeout
        assert finding in str(cluster.manager.health()).splitlines()
        cluster.inject(repair)
        cluster.run(2 * cluster.timing.retry)
        cluster.restart_statistics()
        assert summed(group, 20_000, 1)
        assert all(trunk_frames(cluster).values())
        assert cluster.statistics().e2e_retries == 0


def test_without_a_common_spine_a_leaf_still_works_and_the_rest_names_the_cause():
    with Cluster(SMALL, engine="model", faults={SpineDown(0): 0, LinkDown(7): 0}) as cluster:
        with pytest.raises(
            RunError, match=r"no spine .* \(down: spine 0, the trunk from leaf 0 to spine 1\)"
        ):
            summed(cluster.group(), 1000)
        assert summed(cluster.group([0, 1]), 1000)
        assert summed(cluster.group([2, 5]), 1000)


def test_a_plane_without_spines_gives_way_to_another():
    with Cluster(SMALL, engine="model", planes=2, faults={SpineDown(0): 500, SpineDown(1): 900}) as cluster:
        group = cluster.group()
        assert summed(group, 50_000)
        assert summed(group, 5000, algo="direct")


@pytest.mark.parametrize(
    ("way", "words"), [(Direction.UP, "from leaf 1 to spine 0"), (Direction.DOWN, "from spine 0 to leaf 1")]
)
def test_the_health_report_names_a_noisy_trunk(way, words):
    with Cluster(SMALL, engine="model", faults={ErrorRate(8, 1e-5, direction=way): 0}) as cluster:
        assert summed(cluster.group(), 60_000)
        (finding,) = cluster.manager.health().findings
        assert (finding.kind, finding.port, finding.direction) == ("degrading", 8, way.name.lower())
        assert words in finding.text


@pytest.mark.parametrize("way", [Direction.UP, Direction.DOWN])
def test_a_trunk_that_damages_most_frames_is_held_down(way):
    with Cluster(SMALL, engine="model", faults={ErrorRate(8, 2e-4, direction=way): 0}) as cluster:
        assert summed(cluster.group(), 100_000)
        assert cluster.statistics().cycles < cluster.timing.timeout
        assert cluster.manager.read("flush_replay_limit", 8) == 0
        assert cluster.statistics().failover_cycles


@pytest.mark.parametrize("way", [Direction.UP, Direction.DOWN])
@pytest.mark.parametrize("work", ["load", "all-reduce"])
def test_a_trunk_that_flaps_too_fast_to_pass_a_frame_is_routed_around(way, work):
    flap = Flap(8, down=500, period=900, count=500, direction=way)
    with Cluster(SMALL, engine="model", link_delay=200, timeout=34_000, faults={flap: 0}) as cluster:
        region = cluster.xpus[2].register(8)
        for _ in range(4):
            if work == "load":
                assert cluster.xpus[0].load(region, 8).wait() == bytes(8)
            else:
                assert summed(cluster.group(), 100)
        assert cluster.manager.read("signal_loss", 8) > 3


def test_the_command_line_runs_two_tiers(upn, tmp_path):
    words = ["run", "all-reduce", "--engine", "model", "--ports", 5, "--json", "--trace", tmp_path / "t.json"]
    outcome = upn(*words, "--leaves", 3, "--spines", 2, "--uplink", "hash", "--fail", "spine:1@1000")
    assert [outcome.json[key] for key in ("ranks", "wrong", "leaves", "spines")] == [9, 0, 3, 2]
    assert outcome.json["failover_cycles"] > 0
    assert "there is no spine" in upn(*words, "--fail", "spine:0@5").stderr
    (tmp_path / "tiers.toml").write_text("leaves = 2\nspines = 2\n")
    assert "for one switch" in upn("bench", "link", "--config", tmp_path / "tiers.toml").stderr


@pytest.mark.matrix
@pytest.mark.parametrize("arguments", [{"preset": "100g"}, {"phy": "10gbase-r", "ppm": 100}])
def test_two_tiers_of_other_switches(arguments):
    with Cluster(ports=3, leaves=2, spines=1, **arguments) as cluster:
        assert summed(cluster.group(), 20_000)
        assert summed(cluster.group(), 5000, algo="pull")
