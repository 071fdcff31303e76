"""The fault campaign passes, and fails when the hosts are broken."""

import pytest

from upn512.host.interface.request import Piece
from upn512.host.manager.links import Links
from upn512.host.manager.plane import Plane
from upn512.host.xpu.semantics.messages import Messages
from upn512.host.xpu.transport.outbox import Outbox
from upn512.host.xpu.transport.transfer import Transfer
from upn512.protocol import RunError
from upn512.verif.faults import campaign, run, run_campaign
from upn512.verif.faults.plan import KINDS
from upn512.verif.faults.scenario import BrokenRule


def test_a_few_scenarios_on_the_rtl():
    figures = run_campaign(range(3))
    assert figures["right_results"] > 10


@pytest.mark.matrix
def test_a_batch_on_the_rtl():
    figures = run("batch", 0)
    assert figures["scenarios"] == 20
    assert figures["right_results"] > 100


@pytest.mark.matrix
def test_more_scenarios_on_the_model():
    figures = run_campaign(range(20, 60), "model")
    assert all(figures[f"{kind}_faults"] for kind in KINDS)
    for figure in ("named_errors", "e2e_retries", "faultless_scenarios", "results_after_the_timeout"):
        assert figures[figure] > 0


@pytest.mark.parametrize(
    ("seed", "right", "named"),
    [
        pytest.param(12831, 14, 0, id="the oldest of many repairs goes first"),
        pytest.param(12903, 14, 0, id="a late GONE fails no later wait"),
        pytest.param(12920, 6, 3, id="each plane has one end's link held down"),
    ],
)
def test_rare_scenarios(seed, right, named):
    figures = run_campaign([seed], "model")
    assert (figures["right_results"], figures.get("named_errors", 0)) == (right, named)


def test_scenarios_in_two_tiers():
    figures = run_campaign(range(5), "model", tiers=True)
    assert min(figures["spine_faults"], figures["spine_or_trunk_faults"], figures["right_results"]) > 0


@pytest.mark.parametrize(
    ("name", "fabric"),
    [
        ("scenario", ("rtl", False, False)),
        ("tier_scenario", ("rtl", True, False)),
        ("xpu_scenario", ("rtl", False, True)),
        ("model_scenario", ("model", False, False)),
        ("model_tier_scenario", ("model", True, False)),
    ],
)
def test_a_batch_runs_on_its_fabric_and_names_the_check_that_repeats_a_failure(monkeypatch, name, fabric):
    def fail(seed, engine, tiers, rtl_xpus):
        assert (engine, tiers, rtl_xpus) == fabric
        raise RunError("broken")

    monkeypatch.setattr(campaign, "run_scenario", fail)
    assert name in campaign.names()
    with pytest.raises(RunError, match=f"--test faults.{name} --seed 60$"):
        run(name.replace("scenario", "batch"), 3)


def broken_rule(seed):
    try:
        run_campaign([seed], "model")
    except RunError as error:
        return getattr(error.__cause__, "cause", None)


@pytest.mark.parametrize(
    ("owner", "method", "first", "rule"),
    [
        (Piece, "overlaps", 3, "an operation gave wrong bytes"),
        (Outbox, "_repair", 0, "an operation failed needlessly"),
        (Transfer, "finish", 0, "work is left after the repair"),
        (Messages, "_accept", 0, "an operation hangs"),
        (Plane, "unbind", 0, "slots stay bound"),
        (Links, "take_test", 10, "links stay down"),
    ],
)
def test_a_broken_host_is_caught(monkeypatch, owner, method, first, rule):
    monkeypatch.setattr(owner, method, lambda *_, **__: None)
    assert rule in map(broken_rule, range(first, first + 30))


def test_the_regression_groups_failures_by_the_rule_that_was_broken(upn, monkeypatch, tmp_path):
    def broken(seed, engine, **_):
        if seed == 5:
            raise RunError("from a host")
        raise BrokenRule("an operation hangs" if seed % 2 else "links stay down", f"details of {seed}")

    monkeypatch.setattr(campaign, "run_scenario", broken)
    words = ("--test", "faults.scenario", "--seeds", 5, "--jobs", 1, "--out", tmp_path, "--json")
    failures = upn("regress", *words).json["failures"]
    assert {failure["cause"]: len(failure["cases"]) for failure in failures} == {
        "an operation hangs": 2,
        "links stay down": 2,
        "faults.scenario failed in broken": 1,
    }
