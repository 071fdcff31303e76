"""The benchmarks of collectives and MoE, and the cycle counts that they publish."""

import csv

import pytest

from upn512.bench.collectives import run_collective
from upn512.engine import Cluster
from upn512.host.collectives.call import Algo, Call, Collective
from upn512.numerics import random_tensor
from upn512.protocol import DType, SwitchConfig

BENCH = "bench", "collectives"


def cycles_by_algo(run):
    assert run.status == 0
    return {row["algo"]: row["cycles"] for row in run.json["rows"]}


def test_a_large_all_reduce_fills_the_link_and_beats_a_ring_that_does_too(upn):
    size = 1 << 20
    cycles = cycles_by_algo(upn(*BENCH, "--sizes", size, "--algos", "switch,ring", "--json"))
    assert size / 8 / cycles["switch"] >= 0.90
    assert 1.75 * size / 8 / cycles["ring"] >= 0.95
    assert cycles["ring"] / cycles["switch"] >= 1.60


def test_the_chain_that_a_broadcast_is_measured_against_keeps_its_links_busy(upn):
    size = 1 << 20
    words = "--collectives", "broadcast", "--algos", "ring", "--engine", "model", "--json"
    assert size / 8 / cycles_by_algo(upn(*BENCH, "--sizes", size, *words))["ring"] >= 0.87


@pytest.mark.matrix
def test_a_small_all_reduce_on_sixteen_ports(upn):
    cycles = cycles_by_algo(upn(*BENCH, "--ports", 16, "--sizes", 256, "--algos", "switch,direct", "--json"))
    assert cycles["switch"] <= 450 and cycles["switch"] < cycles["direct"]


def test_four_planes_scale(upn):
    one, four = (
        cycles_by_algo(
            upn(*BENCH, "--ports", 4, "--sizes", "256K", "--algos", "switch", "--planes", planes, "--json")
        )
        for planes in (1, 4)
    )
    assert one["switch"] / four["switch"] >= 3.6


def test_the_model_and_the_estimate_follow_the_rtl(upn, tmp_path):
    run = upn(
        *BENCH,
        *(
            "--ports",
            4,
            "--collectives",
            "all-reduce,reduce-scatter,all-gather,broadcast",
            "--sizes",
            "256,16K",
        ),
        *("--compare", "model,estimate", "--csv", tmp_path / "sweep.csv", "--plot", tmp_path / "sweep.png"),
    )
    assert run.status == 0 and "busbw (GB/s)" in run.stdout and run.stdout.startswith("rtl")
    assert "The switch does not win at 256 B (direct" in run.stdout.split("reduce-scatter")[1]
    with (tmp_path / "sweep.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 24 and {(row["engine"], row["wrong"]) for row in rows} == {("rtl", "0")}
    assert max(abs(float(row["model_error"])) for row in rows) < 0.10
    assert max(abs(float(row["estimate_error"])) for row in rows) < 0.15
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


def test_the_group_has_the_slots_of_the_configuration_or_of_the_flag(upn):
    words = *BENCH, "--preset", "400g", "--ports", 3, "--engine", "model", "--sizes", "256K", "--json"
    few, every, more = (
        upn(*words, "--algos", "switch", *flag) for flag in (("--slots", 2), (), ("--slots", 40))
    )
    assert [run.json["slots"] for run in (few, every, more)] == [2, SwitchConfig.preset("400g").slots, 40]
    assert few.json["rows"][0]["bottleneck"] == "slots"
    assert cycles_by_algo(few)["switch"] > 2 * cycles_by_algo(every)["switch"]


def test_a_gain_above_the_bandwidth_limit_is_put_down_to_latency(upn):
    words = *BENCH, "--preset", "100g", "--engine", "estimate", "--sizes", "256,1GiB"
    rows = upn(*words, "--json").json["rows"]
    for switch, ring, direct in (rows[:3], rows[3:]):
        best = min(ring, direct, key=lambda row: row["cycles"])
        assert switch["speedup_vs_best"] == best["cycles"] / switch["cycles"]
        assert (switch["best_baseline"], switch["bandwidth_limit"]) == (best["algo"], 1.75)
    assert rows[1]["speedup"] > 1.75 > rows[4]["speedup"]
    assert (rows[1]["above_limit"], rows[4]["above_limit"]) == ("latency", None)
    assert "above the bandwidth limit over ring at 256 B.\nThere, latency is the reason" in upn(*words).stdout


@pytest.mark.parametrize(
    "words",
    [
        "collectives --sizes 256",
        "moe --tokens 1 --hidden 128",
        "link --ber 0 --frames 20",
        "traffic --cycles 700",
    ],
)
def test_every_figure_states_its_rate_and_link(upn, tmp_path, words):
    words = "bench", *words.split(), "--preset", "100g", "--ports", 2, "--engine", "model"
    run = upn(*words, "--csv", tmp_path / "a.csv")
    assert run.stdout.startswith("model: 2 ports of 102.4 Gb/s (128 bits at 800 MHz), link delay 200")
    assert not run.stderr
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert {(row["link_gbps"], row["link_delay"]) for row in rows} == {("102.4", "200")}
    report = upn(*words, "--link-delay", 30, "--clock-mhz", 500, "--json").json
    assert (report["link_gbps"], report["link_delay"]) == (64, 30)


def test_the_estimate_takes_sizes_beyond_any_engine(upn):
    rows = upn(*BENCH, "--engine", "estimate", "--ports", 512, "--sizes", "1GiB", "--json").json["rows"]
    assert {(row["engine"], row["wrong"], row["bottleneck"]) for row in rows} == {("estimate", None, "link")}
    assert 1.9 < rows[1]["speedup"] < 2


@pytest.mark.parametrize(
    ("kind", "algo", "elements", "slots", "link_delay", "bottleneck"),
    [
        (Collective.ALL_REDUCE, Algo.SWITCH, 32768, 4, 16, "link"),
        (Collective.ALL_REDUCE, Algo.SWITCH, 32768, 1, 1000, "slots"),
        (Collective.ALL_REDUCE, Algo.SWITCH, 4096, 4, 16, "crossbar"),
        (Collective.ALL_REDUCE, Algo.SWITCH, 4, 4, 16, "latency"),
        (Collective.REDUCE, Algo.DIRECT, 8192, 4, 16, "straggler"),
    ],
)
def test_the_bottleneck_is_named(kind, algo, elements, slots, link_delay, bottleneck):
    with Cluster(ports=8, engine="model", link_delay=link_delay) as cluster:
        inputs = random_tensor((8, elements), DType.FP32, 1)
        costs = run_collective(cluster, cluster.group(slots=slots), Call(kind, algo), inputs).costs
    assert costs.bottleneck == bottleneck and costs.busiest_link <= 1


def test_noisy_links_are_blamed_for_their_replays(upn):
    run = upn("run", "all-reduce", "--size", "32K", "--ber", 1e-5, "--json").json
    assert run["llr_replays"] > 0 and run["bottleneck"] == "replays"


def test_moe_stands_beside_its_baseline_and_its_bound(upn, tmp_path):
    words = "bench", "moe", "--ports", 4, "--tokens", "1,3", "--hidden", 1024, "--compare", "model"
    run = upn(*words, "--csv", tmp_path / "moe.csv", "--plot", tmp_path / "moe.svg", "--json")
    rows = run.json["rows"]
    assert [(row["routing"], row["tokens"], row["algo"]) for row in rows[:4]] == [
        ("uniform", tokens, algo) for tokens in (1, 3) for algo in ("switch", "direct")
    ]
    assert len(rows) == 8 and all(row["wrong"] == 0 and 0 < row["of_bound"] < 1 for row in rows)
    assert rows[1]["speedup"] == rows[1]["cycles"] / rows[0]["cycles"]
    assert len((tmp_path / "moe.csv").read_text().splitlines()) == 9 and (tmp_path / "moe.svg").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["collectives", "--plot", "x.bmp"], "must end in"),
        (["collectives", "--csv", "absent/x.csv"], "does not exist"),
        (["collectives", "--engine", "estimate", "--ber", 1e-6], "does not cover bit errors"),
        (["collectives", "--collectives", "broadcast", "--algos", "pull"], "pull algorithm"),
        (["collectives", "--ports", 512, "--sizes", "1GiB"], "of memory"),
        (["collectives", "--slots", 0], "slots must be from 1 to 64"),
        (["collectives", "--slots", 65], "slots must be from 1 to 64"),
        (["moe", "--routing", "absent.npy"], "no such file"),
    ],
)
def test_refusals(upn, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    run = upn("bench", *words)
    assert run.status == 2 and message in run.stderr
