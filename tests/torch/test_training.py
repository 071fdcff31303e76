"""The example, on the RTL."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.torch
EXAMPLE = Path(__file__).parents[2] / "examples" / "training" / "train.py"


def losses(job):
    return [float(loss) for loss in re.findall(r"loss (\S+)", job.stdout)]


def weights(job):
    return re.search(r"weights (\w{64})", job.stdout)[1]


@pytest.fixture(scope="module")
def clean(torchrun):
    return torchrun(EXAMPLE)


def test_the_rtl_sums_the_gradients(clean):
    print(clean.stderr)
    assert (clean.report["engine"], clean.report["llr_replays"], clean.report["raced"]) == ("rtl", 0, 0)
    # A contribution holds 2,048 bytes at most, and there is one from each rank.
    assert (
        clean.report["reduce_added"] >= 4 * clean.report["collectives"]["all-reduce"]["bytes"] / 2048 > 1000
    )
    assert f"simulated communication time {clean.report['communication_us']:,.1f} us" in clean.stderr


def test_link_errors_cost_time_and_change_no_bit(torchrun, clean):
    noisy = torchrun(EXAMPLE, ber=1e-5)
    print(noisy.stderr)
    assert noisy.report["llr_replays"] > 100
    assert noisy.report["cycles"] > clean.report["cycles"]
    assert weights(noisy) == weights(clean)


@pytest.fixture(scope="module")
def gloo(torchrun):
    return losses(torchrun(EXAMPLE, "--backend", "gloo"))


def test_the_loss_follows_gloo(clean, gloo):
    print("largest difference", max(abs(a - b) for a, b in zip(losses(clean), gloo, strict=True)), gloo)
    assert len(gloo) == 20 and gloo[-1] < gloo[0] / 2
    assert losses(clean) == pytest.approx(gloo, abs=1e-4)


def test_sharded_training_follows_gloo_too(torchrun, gloo):
    sharded = torchrun(EXAMPLE, "--fsdp", "--steps", "5")
    assert sharded.report["collectives"]["reduce-scatter"]["count"] == 5 * 3
    assert losses(sharded) == pytest.approx(gloo[:5], abs=1e-4)
