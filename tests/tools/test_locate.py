import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from upn512.protocol import RunError
from upn512.tools import TOOLS, find_tool, install, locate, tool_env

REAL_FETCH = install._fetch


def program(path, output=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{output}'\n")
    path.chmod(0o755)
    return path


@pytest.fixture(autouse=True)
def installs(tmp_path, monkeypatch):
    """A machine with an empty PATH and cache, and a stand-in for the download. Lists its installations."""
    prefixes = []

    def fetch(specs, prefix):
        prefixes.append(prefix)
        for name in (*TOOLS, "vvp", "perl", "make", "python3"):
            program(prefix / "bin" / name)

    monkeypatch.setenv("UPN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("UPN_TOOLS_DIR", raising=False)
    monkeypatch.delenv("UPN_TOOLS", raising=False)
    monkeypatch.setattr(install, "_fetch", fetch)
    return prefixes


def test_the_tools_are_installed_once_on_first_need(installs):
    assert not locate("yosys").ready
    assert not installs
    paths = [find_tool(name) for name in ("yosys", "vvp")]
    assert paths == [installs[0] / "bin" / "yosys", installs[0] / "bin" / "vvp"]
    assert len(installs) == 1


def test_a_suitable_tool_on_path_is_used(tmp_path, installs, monkeypatch):
    own = program(tmp_path / "bin" / "yosys", "Yosys 0.69+3 (git sha1 0)")
    assert find_tool("yosys") == own
    assert Path(shutil.which("yosys", path=tool_env("yosys")["PATH"])).resolve() == own
    assert not installs
    monkeypatch.setenv("UPN_TOOLS", "pinned")
    assert find_tool("yosys") == installs[0] / "bin" / "yosys"


def test_an_untested_version_is_used_only_on_request(tmp_path, monkeypatch):
    own = program(tmp_path / "bin" / "yosys", "Yosys 0.100")
    assert locate("yosys").pinned
    monkeypatch.setenv("UPN_TOOLS", "path")
    assert find_tool("yosys") == own


def test_doctor_names_the_cure_for_a_python_without_its_library(upn, monkeypatch):
    monkeypatch.delenv("LIBPYTHON_LOC", raising=False)
    assert Path(upn("doctor", "--json").json["libpython"]).exists()
    monkeypatch.setattr("upn512.tools.libpython.find_libpython", lambda: None)
    for words in (["doctor"], ["regress"]):
        outcome = upn(*words)
        assert outcome.status == 1
        assert outcome.stderr.count("\n") == 1 and "apt install libpython3." in outcome.stderr


@pytest.mark.parametrize(
    ("banner", "reason"),
    [
        ("Verilator 5.006 2023-01-22", "is version 5.006, not a tested one"),
        ("Verilator 5.042 2025-11-02", "is version 5.042, not a tested one"),
        ("Verilator 6.000 2030-01-01", "is version 6.000, not a tested one"),
        ("Verilator 5.052 2026-09-01", "needs g++"),
        ("cannot run", "does not report a version"),
    ],
)
def test_an_unsuitable_tool_is_passed_over_also_for_child_processes(tmp_path, installs, banner, reason):
    program(tmp_path / "bin" / "verilator", banner)
    program(tmp_path / "bin" / "make")
    icarus = program(tmp_path / "bin" / "iverilog", "Icarus Verilog version 12.0 (stable)")
    assert reason in locate("verilator").passed_over
    search = tool_env()["PATH"]
    assert Path(shutil.which("verilator", path=search)).resolve() == installs[0] / "bin" / "verilator"
    assert Path(shutil.which("iverilog", path=search)).resolve() == icarus
    assert Path(shutil.which("python3", path=search)).parent == Path(sys.executable).parent


@pytest.mark.parametrize("fault", [KeyboardInterrupt, RunError])
def test_an_unfinished_installation_is_done_again(installs, monkeypatch, fault):
    whole = install._fetch

    def broken(specs, prefix):
        whole(specs, prefix)
        (prefix / "debris").touch()
        raise fault

    monkeypatch.setattr(install, "_fetch", broken)
    with pytest.raises(fault):
        find_tool("yosys")
    assert not locate("yosys").ready
    monkeypatch.setattr(install, "_fetch", whole)
    assert find_tool("yosys").exists()
    assert len(installs) == 2
    assert not (installs[1] / "debris").exists()


def test_two_first_runs_install_once(installs, monkeypatch):
    whole = install._fetch
    monkeypatch.setattr(
        install, "_fetch", lambda *arguments: (threading.Event().wait(0.3), whole(*arguments))
    )
    with ThreadPoolExecutor(2) as pool:
        assert all(path.exists() for path in pool.map(find_tool, ["yosys", "verilator"]))
    assert len(installs) == 1


def test_a_cache_path_with_spaces_is_refused_before_the_download(tmp_path, installs, monkeypatch):
    monkeypatch.setenv("UPN_CACHE_DIR", str(tmp_path / "my cache"))
    with pytest.raises(RunError, match="without spaces"):
        find_tool("verilator")
    assert not installs


def test_doctor_reports_and_setup_installs(upn, installs):
    assert upn("doctor", "--json").json["tools"] == dict.fromkeys(TOOLS)
    assert not installs
    outcome = upn("setup", "--json")
    assert outcome.status == 0
    assert outcome.json["tools"] == {name: str(installs[0] / "bin" / name) for name in TOOLS}


def test_doctor_finds_a_damaged_installation_and_setup_repairs_it(upn):
    find_tool("yosys").write_text("#!/bin/sh\nexit 127\n")
    outcome = upn("doctor")
    assert outcome.status == 1
    assert "yosys failed" in outcome.stderr and "upn setup --force" in outcome.stderr
    assert upn("setup", "--force").status == 0


def test_a_channel_without_the_tools_is_one_clear_failure(upn, tmp_path, monkeypatch):
    monkeypatch.setattr(install, "_fetch", REAL_FETCH)
    monkeypatch.setenv("UPN_CONDA_CHANNEL", (tmp_path / "empty-channel").as_uri())
    outcome = upn("setup", "--json")
    assert outcome.status == 1
    assert "could not install" in outcome.json["error"] and "empty-channel" in outcome.json["error"]
    assert not install.is_installed()
