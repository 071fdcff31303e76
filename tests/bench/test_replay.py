"""The times of a replay: alone, on shared links, across domains, and against an engine."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest

from upn512.bench.replay import Xpu, replay
from upn512.bench.replay.accuracy import compare_step, sample_step
from upn512.bench.replay.schedule import fair_rates
from upn512.bench.sweep import plan_calls, sweep_collectives
from upn512.bench.testbed import Testbed
from upn512.host.collectives.call import Collective
from upn512.workloads.jobs import Group, Job, Program, Transfer
from upn512.workloads.jobs.job import Scale
from upn512.workloads.jobs.simai import read_simai

EXAMPLE = Path(__file__).parents[2] / "examples/data/transformer.txt"
GB = 10**9


def fabric(ports=8, **changes):
    return Testbed.preset("100g", ports=ports, engine="estimate", **changes)


def together(*names, size=GB, ranks=8, compute_us=0.0, **fields):
    """Collectives that start at once, each in its own group of all ranks, beside some compute."""
    program = Program()
    program.compute("compute", compute_us, ())
    for number, name in enumerate(names):
        group = Group.strided(f"group {number}", ranks, 1, ranks)
        program.communicate(name, Transfer(name, size, group, size, **fields), ())
    return Job("test", ranks, [program])


def steps(result):
    return {str(algo): step.us for algo, step in result.algorithms.items()}


@pytest.mark.parametrize("planes", [1, 4])
@pytest.mark.parametrize("name", ["all-reduce", "reduce-scatter", "all-gather", "broadcast", "reduce"])
def test_a_collective_alone_takes_the_estimates_time(name, planes):
    testbed = fabric(planes=planes)
    for size in (256, 1 << 20):
        rows = sweep_collectives(testbed, plan_calls(8, kinds=[Collective(name)], sizes=[size]))
        expected = {row["algo"]: row["time_us"] for row in rows}
        assert steps(replay(together(name, size=size), testbed)) == pytest.approx(expected)


def test_flows_speed_up_alike_until_their_own_resources_are_full():
    assert fair_rates([(1, 0), (1, 0), (0, 1)]) == pytest.approx([0.5, 0.5, 1])
    assert fair_rates([(1, 0.25, 0), (1, 0.25, 0), (0, 1, 1)]) == pytest.approx([0.5, 0.5, 0.75])
    assert fair_rates([(0.25, 0), (0.5, 0.5)]) == pytest.approx([1, 1])


def test_collectives_in_flight_together_share_each_direction_of_the_links():
    one, two = (steps(replay(together(*["all-reduce"] * n), fabric())) for n in (1, 2))
    assert 1.99 < two["ring"] / one["ring"] < 2.01 and 1.99 < two["switch"] / one["switch"] < 2.4
    assert replay(together("reduce-scatter"), fabric()).speedup == 1
    assert 1.3 < replay(together("reduce-scatter", "all-gather"), fabric()).speedup < 14 / 9


def test_groups_in_the_switch_hold_equal_shares_of_its_slots():
    testbed = Testbed.preset("400g", engine="estimate")
    shared = replay(together(*["all-reduce"] * 3, ranks=2), testbed).algorithms["switch"]
    held = replace(testbed, slots=testbed.config.slots // 3)
    alone, starved = (steps(replay(together("all-reduce", ranks=2), each)) for each in (testbed, held))
    # Each has too few slots for a third of the links, so none waits for another.
    assert shared.us == pytest.approx(starved["switch"]) and shared.us > 3 * alone["switch"]


def test_only_what_compute_does_not_cover_is_exposed():
    alone = replay(together("all-reduce"), fabric()).summary()["step_us"]
    compute = (alone["switch"] + alone["unicast"]) / 2
    summary = replay(together("all-reduce", compute_us=compute), fabric()).summary()
    assert summary["step_us"] == pytest.approx({"switch": compute, "unicast": alone["unicast"]})
    assert summary["exposed_us"] == pytest.approx({"switch": 0, "unicast": alone["unicast"] - compute})


def test_a_type_that_the_switch_lacks_is_reduced_by_unicast():
    (row,) = replay(together("all-reduce", dtype=None), fabric()).by_collective()
    assert row["switch_algo"] == row["unicast_algo"] != "switch"


@pytest.mark.parametrize(
    ("name", "switch", "unicast"),
    [
        ("all-reduce", (8, 8, 0), (22, 15, 7)),
        ("reduce-scatter", (8, 1, 0), (15, 8, 7)),
        ("all-gather", (1, 7, 0), (7, 7, 0)),
        ("all-to-all", (7, 7, 0), (7, 7, 0)),
    ],
)
def test_the_xpus_own_work_in_eighths_of_the_buffer(name, switch, unicast):
    rows = replay(together(name, size=8 * GB), fabric(), Xpu(memory_bandwidth=1000)).by_algorithm()
    for row, expected in zip(rows, (switch, unicast, unicast), strict=True):
        assert tuple(row[f"{key}_bytes"] / GB for key in ("read", "written", "added")) == expected
        assert row["memory_us"] == pytest.approx(1000 * sum(expected[:2]))


def test_slow_memory_holds_a_collective_back():
    result = replay(together("all-reduce", size=8 * GB), fabric(), Xpu(memory_bandwidth=1))
    assert result.summary()["step_us"] == pytest.approx({"switch": 16e6, "unicast": 37e6}, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "ranks", "leaving"),
    [
        ("all-reduce", 32, 2 * 3 / 4 / 8),
        ("all-gather", 32, 3 / 4 / 8),
        ("all-to-all", 32, 3 / 4),
        ("reduce-scatter", 10, 1 / 2 / 2),
    ],
)
def test_what_leaves_a_domain_goes_at_the_scale_out_rate(name, ranks, leaving):
    result = replay(together(name, size=40 * GB, ranks=ranks), fabric(), Xpu(scale_out_gbps=0.8))
    (row,) = result.by_collective()
    assert row["domains"] == -(-ranks // 8) and row["scale_out_bytes"] == pytest.approx(leaving * 40 * GB)
    assert row["switch_us"] == pytest.approx(leaving * 40 * GB / 100, rel=1e-3)


def test_9216_xpus_in_pipeline_stages():
    head = "HYBRID_TRANSFORMER model_parallel_NPU_group: 2 ep: 16 pp: 12 vpp: 2 ga: 4 all_gpus: 9216"
    rows = [f"grads -1 0 NONE 0 0 NONE 0 0 REDUCESCATTER_DP_EP {40 * GB} 0"]
    rows += ["layer -1 1000000 ALLTOALL_EP 1000000 1000000 ALLREDUCE 1000000 0 NONE 0 0"] * 8
    job = read_simai("\n".join([f"{head} pp_comm 1000000", "9", *rows]), Scale(None, 8))
    summary = replay(job, fabric(512)).summary()
    rows = {(row["collective"], row["group"]): row for row in summary["by_collective"]}
    assert {kind: (row["ranks"], row["domains"], row["count"]) for kind, row in rows.items()} == {
        ("all-to-all", "ep"): (16, 1, 8),
        ("all-reduce", "tp"): (2, 1, 8),
        ("reduce-scatter", "dp_ep"): (24, 2, 1),
        ("send", "pp"): (2, 2, 16),
        ("receive", "pp"): (2, 2, 16),
    }
    layers = 16_000 + rows["all-to-all", "ep"]["unicast_us"] + rows["all-reduce", "tp"]["unicast_us"]
    assert summary["bubble_us"]["unicast"] == pytest.approx(11 / 8 * layers)
    parts = summary["compute_us"] + summary["exposed_us"]["unicast"] + summary["bubble_us"]["unicast"]
    assert summary["step_us"]["unicast"] == pytest.approx(parts)


def test_a_step_with_overlapping_groups_takes_its_replays_time_on_the_model():
    testbed = Testbed(engine="model")
    rows = compare_step(testbed, sample_step(testbed, layers=1))
    assert [row["wrong"] for row in rows] == [0, 0, 0]
    assert max(abs(row["replay_error"]) for row in rows) < 0.1


@pytest.mark.matrix
@pytest.mark.parametrize("preset", ["100g", "400g"])
def test_that_step_is_within_five_percent_of_the_rtl(preset):
    testbed = Testbed.preset(preset)
    rows = compare_step(testbed, sample_step(testbed))
    assert [(row["wrong"], abs(row["replay_error"]) <= 0.05) for row in rows] == [(0, True)] * 3, rows


def test_the_command_and_its_files(upn, tmp_path):
    files = "--plot", tmp_path / "a.svg", "--trace", tmp_path / "a.json", "--csv", tmp_path / "a.csv"
    summary = upn("replay", EXAMPLE, "--preset", "100g", *files, "--json").json
    assert summary["collectives"] == {"all-reduce": {"count": 24, "bytes": 22 << 25}}
    assert (summary["xpus"], summary["ports"], summary["compute_us"]) == (64, 64, pytest.approx(13200.8))
    events = json.loads((tmp_path / "a.json").read_text())["traceEvents"]
    for process, side in enumerate(("switch", "unicast"), 1):
        ends = [each["ts"] + each["dur"] for each in events if each["ph"] == "X" and each["pid"] == process]
        assert max(ends) == pytest.approx(summary["step_us"][side])
    with (tmp_path / "a.csv").open() as table:
        assert [(row["group"], row["count"]) for row in csv.DictReader(table)] == [("tp", "16"), ("dp", "8")]
    assert "all-reduce, tp of 8" in (tmp_path / "a.svg").read_text()
    assert f"{summary['speedup']:.2f} times as fast" in upn("replay", EXAMPLE, "--preset", "100g").stdout
    assert "gains no time" in upn("replay", EXAMPLE, "--ports", 2, "--scale-out-gbps", 1).stdout


def test_the_benchmark_runs_a_shrunk_file(upn, tmp_path):
    (path := tmp_path / "step").write_text(
        "MODEL\n1\nlayer -1 6400000 ALLREDUCE 4000000 0 REDUCESCATTER 9 0 NONE 0 0"
    )
    rows = upn("bench", "replay", path, "--ports", 3, "--shrink", 1000, "--engine", "model", "--json").json[
        "rows"
    ]
    assert [(row["wrong"], row["compute_cycles"]) for row in rows] == [(0, 1000)] * 3
    assert all(1500 < row["cycles"] < 3000 for row in rows)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("replay", EXAMPLE, "--trace", EXAMPLE), "it is an input"),
        (("replay", EXAMPLE, "--plot", "step.gif"), "must end in"),
        (("replay", EXAMPLE, "--memory-bandwidth", 0), "memory_bandwidth must be"),
        (("replay", EXAMPLE, "--xpus", 12), "12 xPUs do not divide"),
        (("bench", "replay", EXAMPLE), "the job has 64 xPUs"),
        (("bench", "replay", EXAMPLE, "--xpus", 8), "shrink it at least 22 times"),
        (("bench", "replay", "--ports", 3), "an even number of ports"),
    ],
)
def test_refusals(upn, words, cause):
    run = upn(*words)
    assert run.status == 2 and cause in run.stderr
