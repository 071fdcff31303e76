"""The test plan covers the specification, and names only tests that exist."""

import re
from collections import Counter
from pathlib import Path

import pytest

from upn512.verif import plan
from upn512.verif.regression import catalog, lines
from upn512.verif.regression.job import Case, Options, Outcome
from upn512.verif.regression.runner import Results
from upn512.verif.report.coverage import Coverage

ROOT = Path(__file__).parents[2]


def pytest_names():
    return [
        f"{path.relative_to(ROOT).as_posix()}::{name}"
        for path in (ROOT / "tests").rglob("test_*.py")
        for name in re.findall(r"^def (test_\w+)", path.read_text(), re.MULTILINE)
    ]


def test_every_rule_of_the_manual_has_tests_that_exist_and_bins():
    rules = set().union(*(plan.rules_in(page.read_text()) for page in (ROOT / "docs").glob("*.md")))
    assert {"F1", "S1", "S15", "L1", "A1", "R1"} <= rules
    checks = [name for suite in catalog.CHECK_SUITES for name in catalog.checks(suite)]
    assert plan.faults(plan.entries(), rules, [*catalog.tests(), *checks, *pytest_names()]) == []


def test_every_bench_test_says_what_it_checks():
    assert [name for name, test in catalog.tests().items() if not test.summary] == []


@pytest.mark.parametrize(
    ("document", "fault"),
    [
        ({}, "rule F1 is not in the plan"),
        ({"F1": {"title": "", "bins": ["a"]}}, "F1 has no test"),
        ({"F1": {"title": "", "tests": ["switch.*"]}}, "F1 has no coverage bin"),
        (
            {"F1": {"title": "", "tests": ["switch.gone"], "bins": ["a"]}},
            "F1 names switch.gone, which does not exist",
        ),
        (
            {rule: {"title": "", "tests": ["switch.here"], "bins": ["a"]} for rule in ("F1", "F9")},
            "the plan's F9 is no rule of the specification",
        ),
    ],
)
def test_a_gap_in_a_plan_is_found(document, fault):
    assert plan.faults(plan.parse(document), {"F1"}, ["switch.here"]) == [fault]


def test_rules_are_read_where_they_are_defined():
    assert plan.rules_in("such as **F9**\n- **F1** text\n| **S10** | text |\n- **Bold** text") == {
        "F1",
        "S10",
    }


def test_braces_cross():
    (entry,) = plan.parse({"F1": {"title": "", "bins": ["a.{x,y}.{1,2}", "b{,c}"]}}).values()
    assert entry.bins == ("a.x.1", "a.x.2", "a.y.1", "a.y.2", "b", "bc")


def results_with(bins, hits, cause=""):
    results = Results(Options(Path()), [Outcome(Case("switch.x", 1), cause, bins=Counter(bins))])
    for line, count in enumerate(hits):
        results.points.add(lines.Point("upn_port", line, 0, "if", "text"), count, whole_switch=True)
    return results


def test_sign_off_needs_every_bin_from_a_passing_test_and_the_lines():
    every = [name for entry in plan.entries().values() for name in entry.bins]
    assert Coverage.of(results_with(every, [1] * 19 + [0])).shortfall() is None
    assert every[0] in Coverage.of(results_with(every[1:], [1])).shortfall()
    assert "90.0%" in Coverage.of(results_with(every, [1] * 9 + [0])).shortfall()
    assert Coverage.of(results_with(every, [1], cause="wrong frame")).bin_fraction == 0


def test_a_blocks_hits_count_only_for_the_same_line_of_the_switch():
    results = results_with([], [0, 0])
    for module, line, text in (("upn_port_2", 0, "text"), ("upn_port", 1, "other"), ("upn_spare", 5, "text")):
        results.points.add(lines.Point(module, line, 0, "if", text), 3, whole_switch=False)
    assert list(results.points.hits().values()) == [3, 0]


def test_every_exclusion_gives_a_reason():
    assert all(len(exclusion.reason.split()) >= 5 for exclusion in plan.exclusions())
