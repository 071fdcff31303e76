"""The prover can pass, fail and see vacuity. The proofs themselves run in `upn regress --suite formal`."""

from dataclasses import replace
from functools import partial

import pytest
from amaranth.hdl import Module, Mux, Signal

from upn512.export.blocks import build_block
from upn512.export.verilog import convert
from upn512.protocol import InputError, RunError, SwitchConfig
from upn512.rtl.common.assertions import invariant
from upn512.verif import formal
from upn512.verif.formal.equivalence import prove_equivalent
from upn512.verif.formal.harness import Harness
from upn512.verif.formal.sby import Prover


class Counter(Harness):
    """Counts to `top` and starts again; five must never be passed."""

    def __init__(self, top):
        self.top = top
        super().__init__(choices={"step": 1}, holds=("below_six",), reaches=("five", "seven"))

    def elaborate(self, platform):
        m = Module()
        count = Signal(3)
        m.d.sync += count.eq(Mux(count == self.top, 0, count + self.step))
        m.d.comb += [self.below_six.eq(count < 6), self.five.eq(count == 5), self.seven.eq(count == 7)]
        return m


@pytest.mark.parametrize("method", [{}, {"induction": 9}, {"depth": 9}])
def test_a_true_property_passes_and_a_false_one_is_named(method):
    Prover("counter", Counter(5)).prove(**method)
    with pytest.raises(RunError, match=r"counter: below_six does not hold; .* is .*counter\.vcd"):
        Prover("counter", Counter(6)).prove(**method)


class Asserting(Counter):
    def __init__(self, never):
        super().__init__(5)
        self.never = getattr(self, never)

    def elaborate(self, platform):
        m = super().elaborate(platform)
        with m.If(self.step):
            invariant(m, ~self.never, "No step from {}, ever", self.never)
        return m


@pytest.mark.parametrize("method", [{}, {"induction": 9}, {"depth": 9}])
def test_the_assertions_of_the_rtl_are_proved_too(method):
    Prover("counter", Asserting("seven")).prove(**method)
    Prover("counter", Asserting("five")).prove(**method, assertions=False)
    with pytest.raises(RunError, match="no_step_from_ever does not hold"):
        Prover("counter", Asserting("five")).prove(**method)


def test_a_failed_induction_is_not_a_pass():
    with pytest.raises(RunError, match="below_six is not inductive"):
        Prover("counter", Counter(6)).prove(induction=2)


def test_a_cover_that_cannot_be_reached_fails():
    prover = Prover("counter", Counter(5))
    assert prover.reach("five", 12) > 5
    with pytest.raises(RunError, match="vacuous"):
        prover.reach("seven", 12)


def test_the_bounded_proof_is_deep_enough_to_catch_a_scheduler_that_waits_too_long():
    _, build, _, depth = formal.PROOFS["crossbar-starvation"]
    with pytest.raises(RunError, match="never_starved does not hold"):
        Prover("lenient", build(starvation_limit=32)).prove(depth=depth)


def test_the_fences_proof_catches_a_deadline_that_is_one_cycle_off(monkeypatch):
    monkeypatch.setattr("upn512.rtl.crossbar.fence.DONE_TO_LAST", 7)
    with pytest.raises(RunError, match=r"fence-contributions: \w+ does not hold"):
        formal.run("fence-contributions")


@pytest.mark.parametrize("name", formal.PROOFS)
def test_every_harness_still_fits_its_block(name):
    harness = formal.PROOFS[name].harness()
    outputs = {port.name for port in convert(harness, "harness").ports if port.output}
    assert outputs == {*harness.holds, *harness.reaches, *harness.lemmas}


def test_an_unknown_proof_is_refused():
    with pytest.raises(InputError, match="no proof 'lr'"):
        formal.run("lr")


@pytest.mark.parametrize("block", ["parser", "crossbar"])
def test_the_verilog_is_equivalent_to_amaranths(block):
    assert formal.run(f"verilog-{block}")["registers"] > 100


@pytest.mark.parametrize(
    ("right", "wrong", "verdict"),
    [
        (" & ", " | ", "not shown equivalent"),
        ("if (rst)", "if (1'b0)", "not shown equivalent"),
        (".write_enable(", ".write_enable(!", "not shown equivalent"),
        ("posedge", "negedge", "Assertion failed"),
    ],
)
def test_a_fault_in_the_verilog_breaks_the_equivalence(right, wrong, verdict):
    build = partial(build_block, "parser", SwitchConfig(ports=2, groups=2))
    design = convert(build(), "block")
    name = next(name for name, module in reversed(design.modules.items()) if right in module.text)
    design.modules[name] = replace(
        design.modules[name], text=design.modules[name].text.replace(right, wrong, 1)
    )
    with pytest.raises(RunError, match=verdict):
        prove_equivalent(build, design)
