"""The commands for Questa, VCS and Xcelium. We cannot run those, so scripts of their names record them."""

import json
import sys
from pathlib import Path

import cocotb_tools.config as cocotb_config
import pytest

from upn512.export.verilog import convert
from upn512.tools import find_tool
from upn512.verif.regression import catalog
from upn512.verif.regression.commercial import PRODUCTS

FAULTY = Path(__file__).with_name("faulty_bench.py")
# In place of the simulation it runs Icarus, so the tests also cover the environment and the verdicts.
STAND_IN = """#!{python}
import json, os, shutil, subprocess, sys
name = os.path.basename(sys.argv[0])
with open({record!r}, "a") as record:
    print(json.dumps([name, *sys.argv[1:]]), file=record)
if "NO_LICENCE" in os.environ:
    sys.exit("no licence for " + name)
if name == "vcs":
    shutil.copy(sys.argv[0], "simv")
elif name in ("vsim", "simv") or "-R" in sys.argv:
    open({waves!r}, "w").close()
    os.environ.pop("GPI_EXTRA", None)
    subprocess.run([{iverilog!r}, "-g2012", "-s", "upn_delay", *{sources!r}], check=True)
    os.execv({vvp!r}, ["vvp", "-m", {plugin!r}, "a.out"])
"""


@pytest.fixture
def regress(upn, tmp_path, monkeypatch):
    def run(simulator, *words):
        bench = catalog.find("delay.passes", [FAULTY]).bench
        sources = convert(bench.design(None), bench.name).write(tmp_path / "rtl")
        (tmp_path / "top.f").write_text("+incdir+bin +define+DEPTH=4 -y bin -F rtl/files.f")
        script = STAND_IN.format(
            python=sys.executable,
            record=str(tmp_path / "record"),
            waves=PRODUCTS[simulator].waves,
            sources=list(map(str, sources)),
            iverilog=str(find_tool("iverilog")),
            vvp=str(find_tool("vvp")),
            plugin=cocotb_config.lib_entry("vpi", "icarus"),
        )
        (tmp_path / "bin").mkdir()
        for name in ("vlib", "vlog", "vsim", "vcs", "xrun"):
            (tmp_path / "bin" / name).write_text(script)
            (tmp_path / "bin" / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
        monkeypatch.setenv("GUI", "1")
        common = ("--module", FAULTY, "--test", "passes,mismatch", "--jobs", 1, "--out", tmp_path, "--json")
        report = upn("regress", *common, "--verilog", tmp_path / "top.f", "--sim", simulator, *words).json
        commands = [" ".join(json.loads(line)) for line in (tmp_path / "record").read_text().splitlines()]
        return report, [command.replace(f"{tmp_path}/", "") for command in commands]

    return run


@pytest.mark.parametrize(
    ("simulator", "compiles", "simulates"),
    [
        (
            "questa",
            ["vlog ", "+incdir+bin", "+define+DEPTH=4", "+define+UPN_ASSERTIONS=1", "-timescale 1ns/1ps"],
            ["vsim ", " -c ", "libcocotbvpi_modelsim", "-voptargs=+acc", "top.upn_delay", "run -all"],
        ),
        (
            "vcs",
            ["vcs ", "+incdir+bin", "+define+DEPTH=4", "-top upn_delay", "-timescale=1ns/1ps", "vpi_vcs"],
            ["simv"],
        ),
        (
            "xcelium",
            ["-elaborate", "-incdir bin", '-define DEPTH="4"', "-top upn_delay", "-timescale 1ns/1ps"],
            ["xrun ", " -R ", "libcocotbvpi_ius"],
        ),
    ],
)
def test_commands_and_verdicts(regress, simulator, compiles, simulates):
    report, (*_, build, simulation) = regress(simulator)
    assert [
        word for word in (*compiles, "-y bin +libext+.v+.sv", "rtl/upn_delay.v") if word not in build
    ] == []
    assert [word for word in simulates if word not in simulation] == []
    assert (report["passed"], [failure["cause"] for failure in report["failures"]]) == (1, ["wrong frame"])


@pytest.mark.parametrize(
    ("simulator", "word"), [("questa", "log -recursive"), ("vcs", "+vcs+dumpvars"), ("xcelium", "@probe")]
)
def test_waves_are_asked_for_and_kept(regress, simulator, word):
    report, commands = regress(simulator, "--waves", "--fail-fast")
    assert word in " ".join(commands)
    assert Path(report["cases"][0]["waves"]).exists()


def test_a_compiler_that_fails_is_started_once_and_quoted(regress, monkeypatch):
    monkeypatch.setenv("NO_LICENCE", "")
    report, commands = regress("vcs")
    (failure,) = report["failures"]
    assert (len(commands), report["failed"], failure["cause"]) == (1, 2, "the simulator did not start")
    assert "no licence for vcs" in failure["message"]


@pytest.mark.parametrize(("simulator", "program"), [("questa", "vsim"), ("vcs", "vcs"), ("xcelium", "xrun")])
def test_a_missing_simulator_is_refused(upn, tmp_path, monkeypatch, simulator, program):
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome = upn("regress", "--sim", simulator, "--out", tmp_path)
    assert outcome.status == 2
    assert f"{simulator} is not on PATH: {program} " in outcome.stderr
