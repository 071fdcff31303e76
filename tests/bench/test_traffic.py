import csv

import pytest

from upn512.bench.traffic import idle_latency, run_traffic
from upn512.engine import Cluster
from upn512.engine.faults import Flap


def traffic(upn, pattern, frame_bytes, *more):
    done = upn("bench", "traffic", "--pattern", pattern, "--frame-bytes", str(frame_bytes), "--json", *more)
    assert done.status == 0, done.stderr
    return done.json


@pytest.mark.parametrize(
    ("pattern", "frame_bytes", "cycles", "least"),
    [
        ("uniform", 256, 20000, 0.93),
        ("uniform", 1024, 78000, 0.93),
        ("permutation", 1024, 10000, 0.98),
        ("permutation", 64, 5000, 0.95),
        ("incast", 1024, 10000, 0.98),
    ],
)
def test_the_rtl_carries_line_rate_and_loses_nothing(upn, pattern, frame_bytes, cycles, least):
    result = traffic(upn, pattern, frame_bytes, "--cycles", str(cycles))
    assert (result["engine"], result["ports"], result["lost"]) == ("rtl", 8, 0)
    assert least <= result["throughput"] <= 1
    assert result["latency_min_cycles"] <= 32


@pytest.mark.parametrize(("frame_bytes", "throughput"), [(64, 0.19), (1024, 1044 / 1088)])
def test_padding_to_a_beat_is_a_loss(upn, frame_bytes, throughput):
    words = "--width", 512, "--ports", 3, "--engine", "model", "--cycles", 1500
    assert traffic(upn, "permutation", frame_bytes, *words)["throughput"] == pytest.approx(
        throughput, abs=0.01
    )


def test_only_cut_through_makes_latency_independent_of_length():
    sizes = (64, 65, 1024, 4224)
    with Cluster(ports=4, cut_through=True) as cluster:
        assert max(idle_latency(cluster.fabric, size) for size in sizes) <= 32
    with Cluster(ports=4) as cluster:
        assert all(idle_latency(cluster.fabric, size) > size // 8 for size in sizes)


def test_frames_that_a_flush_discards_count_as_lost():
    with Cluster(ports=4, engine="model") as cluster:
        cluster.inject(Flap(1, down=4000, period=5000, count=1), after=500)
        assert run_traffic(cluster.fabric, "permutation", 1024, cycles=4000).lost > 0


def test_a_sweep_writes_its_table_and_plot(upn, tmp_path):
    table, plot = tmp_path / "traffic.csv", tmp_path / "traffic.svg"
    files = ("--csv", str(table), "--plot", str(plot))
    result = traffic(
        upn, "permutation", "1K,4K", "--engine", "model", "--ports", "3", "--cycles", "6000", *files
    )
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [(row["engine"], row["frame_bytes"]) for row in rows] == [("model", "1024"), ("model", "4096")]
    assert result["throughput"] == min(float(row["throughput"]) for row in rows)
    assert "<svg" in plot.read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--frame-bytes", "63"), "from 64 to 4224 bytes"),
        (("--frame-bytes", "4225"), "from 64 to 4224 bytes"),
        (("--cycles", "10"), "ten frames"),
        (("--planes", "2"), "one switch"),
        (("--pattern", "tornado"), "tornado"),
    ],
)
def test_an_impossible_load_is_refused(upn, words, cause):
    done = upn("bench", "traffic", *words)
    assert done.status == 2
    assert cause in done.stderr
