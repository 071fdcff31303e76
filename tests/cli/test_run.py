"""`upn run`."""

import json
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from upn512.bench import testbed
from upn512.numerics import count_differing

GRADIENTS = Path(__file__).parents[2] / "examples/data/gradients-8x16384-bf16.safetensors"
KEYS = {"cycles", "wrong", "algbw", "busbw", "wire_bytes", "llr_replays", "e2e_retries", "engine"}
MODEL = ("--engine", "model")
SMALL_LAYER = ("moe", "--ports", 2, "--hidden", 64, *MODEL)


def nearest_bf16(value):
    """By exact rationals, for a value in the normal range."""
    exponent = 0
    while value and not 128 <= abs(value) * Fraction(2) ** exponent < 256:
        exponent += 1 if abs(value) * Fraction(2) ** exponent < 128 else -1
    return float(round(value * Fraction(2) ** exponent) / Fraction(2) ** exponent)


def test_one_layer_of_a_routing_with_tokens_that_go_nowhere(upn, tmp_path):
    ids = np.array([[[0, 1], [3, -1]], [[2, 3], [-1, -1]]])
    np.save(tmp_path / "layers.npy", ids)
    np.save(tmp_path / "second.npy", ids[:, 1])
    words = "run", "moe", "--ports", 2, "--experts", 4, "--hidden", 128, "--engine", "model", "--json"
    first, second = (upn(*words, "--routing", tmp_path / "layers.npy", "--layer", n).json for n in (0, 1))
    assert second == upn(*words, "--routing", tmp_path / "second.npy").json
    assert (first["wrong"], second["wrong"], first["payload_bytes"]) == (0, 0, 0)
    assert second["payload_bytes"] > 0


def test_real_gradients_over_noisy_links_give_the_correctly_rounded_sum_for_any_seed(upn, tmp_path):
    outputs = []
    for seed in (1, 2):
        path = tmp_path / f"{seed}.safetensors"
        run = upn(
            "run",
            "all-reduce",
            "--input",
            GRADIENTS,
            "--ber",
            1e-5,
            "--output",
            path,
            "--seed",
            seed,
            "--json",
        )
        assert run.status == 0 and run.json.keys() >= KEYS
        assert (run.json["engine"], run.json["wrong"], run.json["e2e_retries"]) == ("rtl", 0, 0)
        assert run.json["llr_replays"] > 0
        outputs.append(safetensors.numpy.load_file(path)["grad"])
    assert count_differing(outputs[0], np.broadcast_to(outputs[1][0], (8, 16384))) == 0
    columns = safetensors.numpy.load_file(GRADIENTS)["grad"].astype(float).T[::37].tolist()
    assert outputs[0][0, ::37].tolist() == [nearest_bf16(sum(map(Fraction, column))) for column in columns]


def test_bandwidths_follow_from_size_cycles_and_clock(upn):
    data = upn("run", "all-reduce", "--ports", 4, "--size", 4096, "--clock-mhz", 100, "--json").json
    assert data["algbw"] == pytest.approx(4096 / (data["cycles"] / 100e6) / 1e9)
    assert data["busbw"] == pytest.approx(data["algbw"] * 2 * 3 / 4)
    assert 4096 / 8 < data["cycles"] < 1000 and 8 * 4096 < data["wire_bytes"] < 12 * 4096


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["all-reduce", "--op", "max"], [[5, 6, 7, 8]] * 2),
        (["reduce", "--root", 1, "--algo", "pull"], [[1, 2, 3, 4], [6, 8, 10, 12]]),
        (["reduce-scatter", "--algo", "ring"], [[6, 8], [10, 12]]),
        (["all-gather", "--ports", 5], [[1, 2, 3, 4, 5, 6, 7, 8]] * 2),
        (["broadcast", "--root", 1, "--algo", "direct"], [[5, 6, 7, 8]] * 2),
        (["all-to-all"], [[1, 2, 5, 6], [3, 4, 7, 8]]),
    ],
)
def test_each_collectives_output(upn, tmp_path, words, expected):
    np.save(tmp_path / "in.npy", np.arange(1, 9, dtype=np.int32).reshape(2, 4))
    run = upn("run", *words, "--input", tmp_path / "in.npy", "--output", tmp_path / "out.npy", *MODEL)
    assert run.status == 0 and "match the reference" in run.stdout
    assert np.load(tmp_path / "out.npy").tolist() == expected


def test_size_is_the_larger_buffer_and_a_barrier_has_none(upn):
    gathered = upn("run", "all-gather", "--ports", 3, "--size", 4096, "--dtype", "fp32", *MODEL, "--json")
    assert (gathered.json["count"], gathered.json["size"]) == (
        341,
        4092,
    ) and "rounded down" in gathered.stderr
    barrier = upn("run", "barrier", *MODEL, "--json").json
    assert barrier.keys() >= KEYS and barrier["cycles"] > 0 and barrier["algbw"] == 0


def test_one_rank_runs_on_two_ports(upn, tmp_path):
    np.save(tmp_path / "in.npy", np.ones((1, 3), np.float16))
    for algo in ("switch", "ring"):
        data = upn("run", "all-reduce", "--input", tmp_path / "in.npy", "--algo", algo, *MODEL, "--json").json
        assert (data["ports"], data["ranks"], data["wrong"]) == (2, 1, 0)


def test_a_ring_is_right_by_its_own_reference_and_counts_what_its_rounding_costs(upn):
    data = upn("run", "all-reduce", "--size", 4096, "--algo", "ring", *MODEL, "--json").json
    assert data["wrong"] == 0 and 0.2 < data["inexact"] / (8 * 2048) < 0.8


def test_wrong_bits_fail_the_run_and_leave_the_output_alone(upn, tmp_path, monkeypatch):
    from upn512.host.xpu.collectives.operation import Symmetric

    store = Symmetric.store
    monkeypatch.setattr(Symmetric, "store", lambda self, span, data: store(self, span, bytes(data)[::-1]))
    (tmp_path / "out.safetensors").write_text("old")
    run = upn("run", "all-reduce", "--size", 64, "--output", tmp_path / "out.safetensors", *MODEL, "--json")
    assert run.status == 1 and run.json["wrong"] > 0 and "differ from the reference" in run.stderr
    assert (tmp_path / "out.safetensors").read_text() == "old"


@pytest.mark.parametrize("fault", ["link:1@700", "plane:1@700"])
def test_failover_gives_the_same_bits_and_reports_its_time(upn, tmp_path, fault):
    common = "run", "all-reduce", "--ports", 4, "--size", "32KiB", "--dtype", "fp32", "--planes", 2, "--json"
    clean = upn(*common, "--output", tmp_path / "clean.npy").json
    failed = upn(*common, "--output", tmp_path / "failed.npy", "--fail", fault).json
    assert (tmp_path / "clean.npy").read_bytes() == (tmp_path / "failed.npy").read_bytes()
    assert (clean["failover_cycles"], clean["e2e_retries"]) == (None, 0)
    assert 0 < failed["failover_cycles"] < failed["cycles"] and failed["e2e_retries"] > 0


def test_a_dead_rank_is_named_and_nothing_is_written(upn, tmp_path):
    output = tmp_path / "out.safetensors"
    run = upn("run", "all-reduce", "--ports", 4, "--fail", "rank:2@500", "--output", output, *MODEL)
    assert run.status == 1 and "rank 2 missing" in run.stderr and not output.exists()


def test_a_repaired_link_lets_a_single_plane_finish(upn):
    run = upn(
        "run", "all-reduce", "--ports", 4, "--fail", "link:0@500", "--repair", "link:0@5000", *MODEL, "--json"
    )
    assert (run.status, run.json["wrong"]) == (0, 0) and run.json["cycles"] > 5000


def test_moe_deals_a_files_tokens_in_turn_and_writes_them_in_its_order(upn, tmp_path):
    lines = [{"model": "x"}, *({"topk_ids": [0, 3], "topk_weights": [weight, 0]} for weight in (1, 0, 1))]
    (tmp_path / "routing.jsonl").write_text("\n".join(map(json.dumps, lines)))
    output = tmp_path / "out.safetensors"
    data = upn(
        "run",
        *SMALL_LAYER,
        "--routing",
        tmp_path / "routing.jsonl",
        "--experts",
        4,
        "--output",
        output,
        "--json",
    ).json
    assert data.keys() >= KEYS and (data["tokens"], data["wrong"]) == (3, 0)
    rows = safetensors.numpy.load_file(output)["tensor"]
    assert rows.dtype == ml_dtypes.bfloat16 and (rows != 0).any(axis=1).tolist() == [True, False, True]


def test_moe_with_local_tokens_reports_no_payload(upn, tmp_path):
    np.save(tmp_path / "routing.npy", np.array([[0, 1], [2, 3]] * 2))
    data = upn("run", *SMALL_LAYER, "--routing", tmp_path / "routing.npy", "--experts", 4, "--json").json
    assert (data["wrong"], data["payload_bytes"]) == (0, 0) and data["busiest_link"] <= 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["all-redcue"], "did you mean 'all-reduce'"),
        (["all-reduce", "--size", 3], "whole number of bf16"),
        (["all-reduce", "--size", "4GiB"], "under 4 GiB"),
        (["all-reduce", "--size", "3GiB", "--ports", 1024], "of memory"),
        (["all-reduce", "--size", 4, "--input", GRADIENTS], "not allowed with"),
        (["all-reduce", "--input", GRADIENTS, "--ports", 4], "8 ranks, but the switch has only 4"),
        (["all-reduce", "--input", GRADIENTS, "--output", "out.npy"], "use .safetensors"),
        (["all-reduce", "--input", "absent.npy"], "no such file"),
        (["all-reduce", "--tensor", "grad"], "needs --input"),
        (["all-reduce", "--tokens", 2], "is for moe"),
        (["all-reduce", "--planes", 0], "planes must be"),
        (["all-reduce", "--ber", 2], "bit error rate"),
        (["all-reduce", "--clock-mhz", 0], "clock"),
        (["all-reduce", "--fail", "link:8@5"], "no link 8"),
        (["all-reduce", "--fail", "plane:1@5"], "no plane 1"),
        (["all-reduce", "--fail", "rank:2"], "is not link:PORT@CYCLE"),
        (["all-reduce", "--output", "x.safetensors", "--pcap", "x.safetensors"], "the same file"),
        (["all-reduce", "--trace", "absent/x.json"], "does not exist"),
        (["all-reduce", "--config", "fp16.toml", "--dtype", "fp32"], "reduces only fp16"),
        (["reduce-scatter", "--ports", 3, "--size", 4096], "that 3 divides"),
        (["all-to-all", "--ports", 3, "--size", 4096], "that 3 divides"),
        (["broadcast", "--root", 8], "from 0 to 7"),
        (["broadcast", "--algo", "pull"], "no pull algorithm"),
        (["barrier", "--output", "x.npy"], "no output"),
        (["moe", "--algo", "ring"], "switch, direct and auto"),
        (["moe", "--experts", 0], "experts"),
        (["moe", "--experts", 4, "--top-k", 5], "from 1 to 4"),
        (["moe", "--tokens", "1e9"], "at most"),
        (["moe", "--hidden", 0], "--hidden"),
        (["moe", "--routing", "absent.jsonl"], "no such file"),
        (["moe", "--dtype", "fp32"], "do not apply"),
        (["moe", "--config", "fp16.toml"], "does not reduce"),
        (["moe", "--fail", "rank:8@0"], "no rank 8"),
    ],
    ids=lambda value: " ".join(Path(str(word)).name for word in value) if isinstance(value, list) else "",
)
def test_refusals_come_before_any_simulation(upn, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(testbed, "Cluster", None)
    (tmp_path / "fp16.toml").write_text('dtypes = ["fp16"]')
    run = upn("run", *words)
    assert run.status == 2 and message in run.stderr and "Traceback" not in run.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["fp16.toml"]


def test_the_management_delay_lengthens_a_failover(upn):
    words = "run", "all-reduce", "--engine", "model", "--ports", 4, "--planes", 2, "--fail", "plane:1@1000"
    quick, slow = (upn(*words, "--management-delay", delay, "--json").json for delay in (0, 5000))
    assert quick["failover_cycles"] < 3 * 5000 < slow["failover_cycles"]
    assert (quick["wrong"], slow["wrong"]) == (0, 0)
