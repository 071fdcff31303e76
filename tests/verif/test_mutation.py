"""A short mutation run, and that kills and proofs mean what they say."""

import json
import re
from pathlib import Path

import pytest
from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.export.verilog import convert
from upn512.protocol import RunError
from upn512.rtl.common.ram import Ram
from upn512.verif.benches import BENCHES
from upn512.verif.kit.bench import configure
from upn512.verif.mutation import campaign, equivalence
from upn512.verif.mutation.campaign import EQUIVALENT, KILLED, SURVIVED, Tally, Verdict, judge_mutants
from upn512.verif.mutation.equivalence import is_equivalent
from upn512.verif.mutation.mutants import Mutant, count_operators, mutate
from upn512.verif.mutation.targets import TARGETS, share_out, size
from upn512.verif.regression import catalog
from upn512.verif.regression.job import Case, Options

COUNT, SEED = 6, 1
WEAK = Path(__file__).with_name("weak_tests.py")


@pytest.fixture(scope="module")
def receiver():
    """The mutants of the short run, whose build the other tests share."""
    bench, config = catalog.find("llr_receiver.lockstep").bench, configure("small", {})
    return mutate(convert(bench.design(config), bench.name, config=config), COUNT, SEED)


def judged(receiver, test, out):
    case = Case(f"llr_receiver.{test}", SEED, "small", "verilator", configure("small", {}))
    return judge_mutants(TARGETS[0], receiver, receiver.mutants[:3], [case], Options(out, modules=(WEAK,)))


def test_a_short_run_kills_mutants_and_none_of_those_can_be_proved_equivalent(upn, tmp_path, receiver):
    words = ("--test", "llr_receiver", "--count", COUNT, "--seed", SEED, "--out", tmp_path, "--json")
    outcome = upn("regress", "--suite", "mutation", *words)
    report = outcome.json
    assert (outcome.status, report["mutants"], report["passed"], report["failed"]) == (0, COUNT, 1, 0)
    assert json.loads((tmp_path / "mutation.json").read_text()) == report
    killed = [verdict for verdict in report["verdicts"] if verdict["fate"] == KILLED]
    assert report["killed"] == len(killed) / (COUNT - report["counts"][EQUIVALENT]) > 0.5
    assert {verdict["test"] for verdict in killed} == {"llr_receiver.lockstep"}
    assert not any(is_equivalent(receiver, verdict["number"]) for verdict in killed)
    assert is_equivalent(receiver, 0)


def test_a_test_that_sees_nothing_kills_nothing(receiver, tmp_path):
    tally = judged(receiver, "sees_nothing", tmp_path)
    assert tally.killed == 0 < tally.count(SURVIVED)


def test_a_test_that_fails_without_a_mutant_stops_the_run(receiver, tmp_path):
    with pytest.raises(RunError, match="always_fails fails without a mutant"):
        judged(receiver, "always_fails", tmp_path)


def test_a_run_that_breaks_off_keeps_its_verdicts(upn, tmp_path, monkeypatch):
    def judge(target, count, seed, options):
        if target.bench == "llr_receiver":
            raise RunError("a test fails without a mutant")
        return Tally([Verdict(target, Mutant(1, "upn_llr_sender.v:7", "a & b", "inverted"), SURVIVED)])

    monkeypatch.setattr(campaign, "judge", judge)
    words = ("--test", "llr_sender,llr_receiver", "--count", 20, "--jobs", 1, "--out", tmp_path)
    assert upn("regress", "--suite", "mutation", *words).status == 1
    (verdict,) = json.loads((tmp_path / "mutation.json").read_text())["verdicts"]
    assert (verdict["place"], verdict["fate"]) == ("upn_llr_sender.v:7", SURVIVED)


class Parts(wiring.Component):
    """Each operator occurs once, so its name tells where a mutant is."""

    a: In(1)
    b: In(1)
    o: Out(data.StructLayout({"data": 1, "valid": 1}))
    stored: Out(1)
    late: Out(1)

    def elaborate(self, platform):
        m = Module()
        m.submodules.ram = ram = Ram(1, 2)
        unreset = Signal(reset_less=True)
        m.d.comb += [self.o.valid.eq(self.a), self.o.data.eq(self.a & self.b)]
        m.d.comb += [*ram.write(0, self.a ^ self.b, 1), *ram.read(0), self.stored.eq(ram.read_data)]
        m.d.sync += unreset.eq(Mux(self.a, 0, unreset))
        m.d.comb += self.late.eq(unreset | self.b)
        return m


def test_proofs_ignore_data_beside_a_low_valid_but_not_ram_writes_or_start_values():
    mutated = mutate(convert(Parts(), "parts"), 100, 0)
    stuck = {
        re.sub(r"bit 0 of port (\w) of `(\w+)`.* stuck at", r"\2 \1", mutant.change): mutant.number
        for mutant in mutated.mutants
    }
    expected = {"and A 1": True, "and A 0": False, "and B 1": False, "xor A 0": False, "or A 0": False}
    assert {name: is_equivalent(mutated, stuck[name]) for name in expected} == expected


class Wide(wiring.Component):
    """Its mutants reach more state than a decimal number of 4,300 digits has bits."""

    a: In(1)
    b: In(1)
    o: Out(15_000)

    def elaborate(self, platform):
        m = Module()
        register = Signal.like(self.o, reset_less=True)
        m.d.sync += register.eq(Cat(self.a & self.b, register))
        m.d.comb += self.o.eq(register)
        return m


@pytest.mark.matrix
def test_a_block_with_much_state_gets_a_verdict():
    mutated = mutate(convert(Wide(), "wide"), 1, 0)
    assert not is_equivalent(mutated, 1, thorough=False)


def test_mutants_are_shared_by_the_blocks_sizes():
    plan = share_out(1000, ["buffer", "egress", "parser"])
    total = sum(map(size, plan))
    assert [target.bench for target in plan] == ["buffer", "egress", "output_queue", "parser"]
    assert all(abs(count - 1000 * size(target) / total) < 1 for target, count in plan.items())
    # The multiplexer is written as a `~` and an `&`.
    assert count_operators(convert(Parts(), "parts")) == 5


def test_every_block_of_the_switch_gets_mutants():
    # These benches join or repeat the blocks of the others.
    others = {"switch", "stream_link", "contribution", "engine_queue"}
    assert set(BENCHES) - {target.bench for target in TARGETS} == others


@pytest.mark.parametrize(
    ("killed", "equivalent", "survived", "fails"),
    [(171, 20, 9, False), (170, 20, 10, True), (5, 0, 5, False)],
)
def test_a_large_run_fails_below_the_goal(killed, equivalent, survived, fails):
    fates = [KILLED] * killed + [EQUIVALENT] * equivalent + [SURVIVED] * survived
    assert bool(Tally([Verdict(TARGETS[0], None, fate) for fate in fates]).shortfall()) == fails


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--suite", "mutation", "--count", 10_001), "--count must be"),
        (("--suite", "mutation", "--test", "lnk"), "no block matches"),
        (("--suite", "mutation", "--sim", "icarus"), "--sim does not apply"),
        (("--count", 5), "only to --suite mutation"),
    ],
)
def test_refusals(upn, words, cause):
    outcome = upn("regress", *words)
    assert outcome.status == 2 and cause in outcome.stderr


def test_a_large_miter_gets_time_to_be_read(tmp_path, monkeypatch):
    """The xPU's has 130 MB, and reading that alone takes longer than a proof may."""
    commands = []
    monkeypatch.setattr(equivalence, "run_tool", lambda words, **_: commands.append(words) or "UNSATISFIABLE")
    for length in (0, 30_000_000):
        (tmp_path / "miter.blif").write_text(".outputs differs\n" + "#" * length)
        assert equivalence._proves(tmp_path, 1, 0, ())
    assert [words[2].split("-t ")[1].split(";")[0] for words in commands] == ["6", "9"]
