"""`upn bench tiers`, and two tiers in `upn plan`, `upn replay` and the estimate."""

from pathlib import Path

import pytest

WORKLOAD = Path(__file__).parents[2] / "examples/data/transformer.txt"


def means(upn, *words):
    outcome = upn("bench", "tiers", "--json", *words)
    assert outcome.status == 0, outcome.stderr
    return {(row["measure"], row["case"]): row["mean"] for row in outcome.json["rows"]}


@pytest.mark.matrix
def test_hashing_loses_to_plans_and_a_culprit_is_named(upn):
    found = means(
        upn,
        "--engine",
        "model",
        "--width",
        512,
        "--size",
        "128KiB",
        "--ports",
        6,
        "--leaves",
        3,
        "--spines",
        3,
        "--measures",
        "permutation,jobs,diagnosis",
    )
    assert found["permutation", "planned"] > 1.3 * found["permutation", "hash"]
    assert found["jobs", "planned"] < 0.75 * found["jobs", "hash"]
    assert (found["diagnosis", "named"], found["diagnosis", "false alarm"]) == (1, 0)
    assert "an incast needs" in upn("bench", "tiers", "--measures", "incast", "--ports", 5).stderr


def test_the_measures_run_on_a_small_fabric(upn):
    small = ["--engine", "model", "--ports", 4, "--leaves", 2, "--spines", 2, "--size", "32KiB"]
    found = means(upn, *small, "--measures", "permutation,jobs,diagnosis")
    assert 0 < found["permutation", "hash"] <= found["permutation", "hash: mean flow"] < 1
    assert (found["diagnosis", "named"], found["diagnosis", "false alarm"]) == (1, 0)


@pytest.mark.matrix
def test_the_rtl_reaches_its_rates_across_leaves(upn):
    found = means(upn, "--measures", "permutation,incast")
    assert (
        min(
            found["permutation", "packet: mean flow"],
            found["permutation", "planned"],
            found["incast", "marks"],
        )
        > 0.9
    )
    report = upn("run", "all-reduce", "--size", "1MiB", "--leaves", 4, "--spines", 4, "--json").json
    assert (report["wrong"], report["algbw"] > 0.8 * report["link_gbps"] / 8) == (0, True)


@pytest.mark.parametrize(
    ("words", "shape", "xpus"),
    [
        (["--xpus", 16384], [182, 181, 91], 16384),
        (["--xpus", 15360, "--ports", 188, "--spines", 60], [188, 120, 60], 15360),
        (["--ports", 64, "--leaves", 32], [64, 32, 32], 1024),
    ],
)
def test_a_plan_of_two_tiers_counts_every_switch_and_link(upn, words, shape, xpus):
    plan = upn("plan", "--planes", 2, "--json", *words).json
    ports, leaves, spines = shape
    assert [plan[key] for key in ("ports", "leaves", "spines", "xpus")] == [*shape, xpus]
    copper, retimed, *_ = plan["designs"]
    counts = [retimed[key] for key in ("tiers", "switches", "switch_ports", "links")]
    assert counts == [2, 2 * (leaves + spines), 2 * (leaves + spines) * ports, 2 * (xpus + leaves * spines)]
    assert copper["relative_cost"] == pytest.approx(0.5 + leaves * spines / xpus)


def test_a_plan_that_does_not_fit_its_switches_is_refused(upn):
    assert (
        "64 leaves and 32 spines of 64 ports cannot hold 4096"
        in upn("plan", "--xpus", 4096, "--ports", 64, "--leaves", 64).stderr
    )


def test_a_replay_on_two_tiers_needs_no_scale_out_and_pays_for_few_spines(upn):
    def replayed(*words):
        return upn("replay", WORKLOAD, "--preset", "100g", "--xpus", 64, "--json", *words).json

    assert any(row["scale_out_bytes"] for row in replayed("--ports", 16)["by_collective"])
    full, thin = (replayed("--leaves", 4, "--ports", 16 + n, "--spines", n) for n in (16, 2))
    assert not any(row["scale_out_bytes"] for row in full["by_collective"])
    assert replayed()["step_us"]["switch"] <= full["step_us"]["switch"] < thin["step_us"]["switch"]


@pytest.mark.matrix
@pytest.mark.parametrize("spines", [1, 3])
def test_the_estimate_follows_the_model_across_leaves(upn, spines):
    words = [
        "--engine",
        "model",
        "--ports",
        3 + spines,
        "--leaves",
        3,
        "--spines",
        spines,
        "--sizes",
        "1KiB,64KiB",
    ]
    rows = upn("bench", "collectives", *words, "--compare", "estimate", "--json").json["rows"]
    assert max(abs(row["estimate_error"]) for row in rows) < 0.3, [row["estimate_error"] for row in rows]
