"""The package works when installed outside the checkout. These need a package index: `make test-install`."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from upn512.tools import TOOLS
from upn512.tools.places import tools_root

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[1]
SOURCE_ROOTS = ("hdl", "sim", "verif", "cli")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module", params=["wheel", "git"])
def environment(request, tmp_path_factory):
    """A folder with a clean `venv` and an empty build cache, and the variables to run it with."""
    folder = tmp_path_factory.mktemp(request.param)
    source = request.getfixturevalue("wheel") if request.param == "wheel" else f"git+{ROOT.as_uri()}"
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv" / "bin" / "python"]
    run(*pip, "install", "--no-compile", source, cwd=folder, env=env)
    env |= {"UPN_CACHE_DIR": str(folder / "cache"), "UPN_TOOLS_DIR": str(tools_root())}
    return folder, env


@pytest.fixture
def installed(environment):
    """Runs `upn ... --json` there."""
    folder, env = environment
    return lambda *words: json.loads(
        run(folder / "venv" / "bin" / "upn", *words, "--json", cwd=folder, env=env)
    )


def test_the_wheel_holds_every_source_file(wheel):
    tracked = run("git", "ls-files", *SOURCE_ROOTS, cwd=ROOT).splitlines()
    assert any(not name.endswith(".py") for name in tracked)
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/", 1)[1] for name in tracked} - set(archive.namelist()) == set()


def test_doctor_finds_the_tools(installed):
    installed("setup")
    tools = installed("doctor")["tools"]
    assert [name for name, path in tools.items() if Path(path).is_file()] == list(TOOLS)


def test_an_all_reduce_runs_on_the_rtl(installed):
    result = installed("run", "all-reduce", "--ports", "4", "--size", "4096")
    assert (result["engine"], result["wrong"]) == ("rtl", 0)
    assert result["cycles"] > 0


@pytest.mark.parametrize("simulator", ["icarus", "verilator"])
@pytest.mark.parametrize(("fault", "failures"), [(0, []), (1, ["LongestFramesTest"])])
def test_own_dut(environment, installed, tmp_path, simulator, fault, failures):
    folder, env = environment
    tools = [Path(path).parent for path in installed("setup")["tools"].values()]
    search = os.pathsep.join(map(str, [folder / "venv" / "bin", os.defpath, *tools]))
    env = {name: value for name, value in env.items() if not name.startswith(("MAKE", "PYTEST_"))}
    example = shutil.copytree(ROOT / "examples" / "own_dut", tmp_path / "own_dut")
    done = subprocess.run(
        ["make", f"SIM={simulator}", f"FAULT={fault}"], cwd=example, env=env | {"PATH": search}
    )
    cases = ElementTree.parse(example / "results.xml").findall(".//testcase")
    assert [case.get("name") for case in cases if case.find("failure") is not None] == failures
    assert (len(cases), bool(done.returncode)) == (3, bool(failures))
