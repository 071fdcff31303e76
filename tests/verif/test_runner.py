"""Every way in which a regression can go wrong is a failure, with a cause and a way to reproduce it."""

import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
import pywellen

from upn512.export.verilog import convert
from upn512.verif.regression import catalog, runner, worker
from upn512.verif.regression.job import Case, Job, Options

FAULTY = Path(__file__).with_name("faulty_bench.py")


@pytest.fixture
def regress(upn, tmp_path):
    def run(*words):
        return upn("regress", "--module", FAULTY, "--sim", "icarus", "--jobs", 1, "--out", tmp_path, *words)

    return run


def causes(outcome):
    return {
        case.split("-")[0].removeprefix("delay."): failure["cause"]
        for failure in outcome.json["failures"]
        for case in failure["cases"]
    }


def test_each_kind_of_failure_is_named_and_the_other_tests_still_run(regress, tmp_path):
    expected = {
        "mismatch": "wrong frame",
        "markup": "wrong text",
        "compares_nothing": "the test compared nothing",
        "leaves_a_frame": "work was left over",
        "hangs": "the test hung",
        "never_ends": "the test hung",
        "raises": "KeyError in raises",
        "reads_x": "X on pin never_written",
        "dies": "the simulator died",
        "exits_quietly": "the simulator died",
    }
    outcome = regress("--test", ",".join(["passes", *expected, "passes_last"]), "--json")
    assert outcome.status == 1
    assert causes(outcome) == expected
    assert (outcome.json["passed"], outcome.json["failed"]) == (2, len(expected))
    messages = {failure["cause"]: failure["message"] for failure in outcome.json["failures"]}
    assert messages["wrong frame"] == "cycle 3: wrong frame: port 2, byte 4, expected 2, actual 3"
    assert "port 0 waits for 7 from the register" in messages["the test hung"]

    junit = ElementTree.parse(tmp_path / "junit.xml")
    assert len(junit.findall(".//testcase")) == len(expected) + 2
    errors = [case.get("name").split("-")[0] for case in junit.findall(".//testcase[error]")]
    assert errors == ["delay.raises", "delay.dies", "delay.exits_quietly"]
    assert len(junit.findall(".//failure")) == len(expected) - 3
    for totals in (junit.getroot(), junit.find("testsuite")):
        assert (totals.get("errors"), totals.get("failures")) == ("3", str(len(expected) - 3))
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script" not in page


@pytest.mark.parametrize("simulator", ["icarus", "verilator"])
def test_a_failed_assertion_names_its_block_and_cycle(regress, simulator):
    words = ("--test", "passes,breaks_an_invariant,passes_last", "--seeds", 2, "--sim", simulator, "--json")
    report = regress(*words).json
    (failure,) = report["failures"]
    assert (report["passed"], len(failure["cases"])) == (4, 2)
    assert failure["cause"] == "an assertion failed in upn_guard: the probe is below N, not N"
    assert failure["message"].startswith(
        "cycle 3: an assertion failed in upn_delay.guard: the probe is below 256, not 257 (upn_guard.v:"
    )
    (case,) = regress("--test", "breaks_an_invariant", "--sim", simulator, "--waves", "--json").json["cases"]
    assert pywellen.Waveform(case["waves"])["upn_delay.probe"].signal.value_at(20_000) == 257


def test_a_factory_override_lasts_for_one_test(regress):
    assert regress("--test", "overridden,not_overridden", "--json").json["passed"] == 2


def test_a_simulator_that_never_returns_times_out(regress):
    outcome = regress("--test", "spins", "--timeout", 0.5, "--json")
    assert (outcome.status, causes(outcome)) == (1, {"spins": "the test timed out"})


def test_a_run_without_tests_fails(regress):
    outcome = regress("--test", "needs_ports,delay.passes", "--list", "--json")
    assert outcome.json["tests"] == ["delay.passes"]
    outcome = regress("--test", "needs_ports,needs_ecc", "--json")
    assert (outcome.status, outcome.json["passed"], outcome.json["error"]) == (1, 0, "no test ran")


def test_the_printed_command_reproduces_a_failure_with_waves(regress, upn, tmp_path):
    printed = regress("--test", "passes,mismatch,markup", "--fail-fast", "--seed", 7).stdout
    assert "markup" not in printed
    message, command = (line.strip() for line in printed.splitlines()[1:3])
    again = upn(*shlex.split(command.removeprefix("reproduce: upn")), "--out", tmp_path, "--json")
    assert again.status == 1
    assert message.endswith(again.json["failures"][0]["message"])
    assert pywellen.Waveform(again.json["cases"][0]["waves"])["upn_delay.o"].signal.value_at(20_000) == 3


def test_seeds_and_simulators_multiply_and_a_seed_repeats(regress):
    outcome = regress("--test", "passes", "--sim", "icarus,verilator", "--seeds", 2, "--jobs", 2, "--json")
    values = {(case["simulator"], case["seed"]): case["figures"]["value"] for case in outcome.json["cases"]}
    assert (outcome.status, outcome.json["passed"]) == (0, 4)
    assert values["icarus", 1] == values["verilator", 1] != values["icarus", 2] == values["verilator", 2]


def test_substituted_verilog_is_what_runs(regress, tmp_path):
    bench = catalog.find("delay.passes", [FAULTY]).bench
    *_, source = convert(bench.design(None), bench.name).write(tmp_path / "mutant")
    source.write_text(source.read_text().replace("o <= i;", "o <= ~i;"))
    outcome = regress("--test", "passes", "--verilog", tmp_path / "mutant", "--json")
    assert causes(outcome) == {"passes": "wrong output"}
    source.write_text("module upn_delay(;")
    outcome = regress("--test", "passes", "--verilog", tmp_path / "mutant", "--json")
    assert causes(outcome) == {"passes": "the build failed"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--test", "pases"], "did you mean 'passes'"),
        (["--test", "needs_ports"], "needs at least 9 ports"),
        (["--suite", "smoke", "--test", "passes"], "no test of suite smoke"),
        (["--suite", "weekly"], "is not one of"),
        (["--variant", "huge"], "not one of the variants"),
        (["--seeds", "0"], "--seeds must be"),
        (["--seeds", str(1 << 63)], "--seeds must be"),
        (["--jobs", "0"], "--jobs must be"),
        (["--top", "mine"], "needs that too"),
        (["--timeout", "0"], "--timeout must be"),
        (["--module", "absent.py"], "no such file"),
        (["--test", "passes", "--verilog", "absent.f"], "no such file"),
        (["--test", "passes", "--ports", "1"], "ports must be"),
        (["--test", "passes", "--out", FAULTY], "cannot make the folder"),
    ],
)
def test_bad_requests_are_refused(regress, words, cause):
    outcome = regress(*words)
    assert outcome.status == 2
    assert cause in outcome.stderr


def test_a_check_without_comparisons_fails(monkeypatch, tmp_path):
    monkeypatch.setattr(catalog, "run_check", lambda name, seed: {"comparisons": seed})
    job = Job((Case("formal.proof", 0), Case("formal.proof", 1)), Options(tmp_path))
    assert [outcome.cause for outcome in worker.execute(job).outcomes] == ["the test compared nothing", ""]


@pytest.mark.parametrize("suite", catalog.CHECK_SUITES)
def test_the_listing_describes_proofs_and_sweeps(upn, suite):
    summaries = upn("regress", "--suite", suite, "--list", "--json").json["summaries"]
    printed = upn("regress", "--suite", suite, "--list").stdout
    assert summaries and all(len(text) > 20 and text in printed for text in summaries.values())


def test_cases_of_one_build_share_a_simulator_unless_they_write_waves(tmp_path):
    cases = catalog.select(catalog.Selection(patterns=["passes*"], seeds=[1, 2], modules=[FAULTY]))
    assert [len(job.cases) for job in runner.batch(cases, Options(tmp_path))] == [2, 2]
    assert len(runner.batch(cases, Options(tmp_path, waves=True))) == 4
