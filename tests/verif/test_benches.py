"""The benches on the RTL. `upn regress --suite nightly` runs every test in every variant."""

import shutil
from pathlib import Path

import pytest

from upn512.verif.benches import BENCHES
from upn512.verif.kit.bench import configure
from upn512.verif.regression import build, catalog

ROOT = Path(__file__).parents[2]
WHOLE_SWITCH = (
    *("every_short_length", "largest_frame", "flood_with_credits", "flood_without_credits"),
    *("multicast_stalls", "fair_shares", "reset_in_a_frame", "arbitrary_bytes", "cut_through", "all_engines"),
)


@pytest.fixture
def regress(upn, tmp_path):
    def run(*words):
        return upn("regress", "--jobs", 1, "--out", tmp_path, "--json", *words)

    return run


@pytest.fixture
def passes(regress):
    def run(*words):
        outcome = regress(*words)
        assert outcome.status == 0, outcome.json.get("failures") or outcome.stderr
        return outcome.json["cases"]

    return run


def test_smoke_passes_in_the_same_cycles_in_both_simulators(passes):
    cases = passes("--sim", "verilator,icarus")
    verilator, icarus = (
        [
            (case["test"], case["cycles"], case["comparisons"])
            for case in cases
            if case["simulator"] == simulator
        ]
        for simulator in ("verilator", "icarus")
    )
    assert len(verilator) == 4
    assert verilator == icarus


def test_the_whole_switch_under_floods_stalls_junk_and_resets(passes):
    names = ",".join(f"switch.{name}" for name in WHOLE_SWITCH)
    assert (
        len(passes("--module", ROOT / "examples/my_tests.py", "--test", f"{names},ping_pong"))
        == len(WHOLE_SWITCH) + 1
    )


@pytest.mark.parametrize("seed", [4, 8])
def test_a_clock_that_verilator_starts_high_fails_no_assertion(passes, seed):
    assert passes("--test", "switch.line_rate", "--seed", seed)


@pytest.mark.parametrize("bench", [name for name in BENCHES if name != "switch"])
def test_a_block_passes_with_four_state_logic(passes, bench):
    assert passes("--suite", "blocks", "--test", bench, "--sim", "icarus")


@pytest.mark.matrix
def test_the_link_passes_at_its_widest(passes):
    assert len(passes("--suite", "blocks", "--test", "link", "--variant", "wide")) > 30


@pytest.mark.matrix
def test_a_report_that_no_spine_can_take_is_not_counted_as_sent(passes):
    assert passes("--test", "switch.replies_across_leaves", "--seed", 4, "--variant", "tiers_tiled")


@pytest.mark.matrix
def test_three_inputs_share_an_output_at_any_port_count(passes):
    assert (
        len(passes("--test", "crossbar.fair_shares", "--variant", "tiny,five,six,eight", "--sim", "icarus"))
        == 4
    )


def test_port_numbers_that_six_ports_leave_unused_are_dropped(passes):
    (case,) = passes("--test", "unknown_destination", "--sim", "icarus")
    assert configure(case["variant"], {}).ports == 6


@pytest.mark.matrix
def test_the_top_port_of_eight_wide_ones_works_in_both_simulators(passes):
    assert len(passes("--test", "top_port", "--sim", "verilator,icarus")) == 2


@pytest.mark.parametrize(
    ("test", "old", "new", "words"),
    [
        (
            "switch.plain_ethernet",
            "assign p0_txd = port0_txd",
            "assign p0_txd = port1_txd",
            "port 0 waits for 1 frames from port 3",
        ),
        ("parser.settings", "assign o = ", "assign o = 1 ^ ", "wrong beat: port"),
    ],
)
def test_a_fault_in_the_verilog_is_caught_and_explained(regress, tmp_path, test, old, new, words):
    bench = catalog.find(test).bench
    folder = shutil.copytree(build.verilog_of(bench, configure("small", {}))[0].parent, tmp_path / "mutant")
    top = folder / f"{bench.top}.v"
    assert old in top.read_text()
    top.write_text(top.read_text().replace(old, new))
    outcome = regress("--test", test, "--verilog", folder, "--sim", "icarus")
    assert outcome.status == 1
    assert words in outcome.json["failures"][0]["message"]
