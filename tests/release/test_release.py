"""Programs and files made for release 6071ce0 keep working. Never edit the record to make a test pass."""

import runpy
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from upn512.engine import Cluster, open_fabric
from upn512.protocol import RunError, SwitchConfig
from upn512.tools import find_tool, run_tool, tool_env

from . import surface
from .surface import RELEASE, breaks, facts_of, load

ROOT = Path(__file__).parents[2]
# The record has no line for `upn bench speed`. These keys are from the release's source.
SPEED_KEYS = {
    *("engine", "ports", "width", "start_seconds", "times_cocotb", "host_share", "cycles_per_second"),
    *("time_growth", "memory_per_tensor_byte", "wrong", "status=0"),
}


def changed_since_release(path):
    today = ROOT / path.relative_to(RELEASE)
    return not today.exists() or today.read_bytes() != path.read_bytes()


# Other tests run today's examples, so a frozen copy runs here only once it differs.
PROGRAMS = [
    path
    for path in sorted(RELEASE.rglob("*"))
    if path.suffix in (".py", ".v") and changed_since_release(path)
]


@pytest.fixture(scope="session")
def folders():
    return {}


@pytest.fixture
def generated(upn, folders, tmp_path_factory):
    def folder(block, size="usual"):
        if (block, size) not in folders:
            folders[block, size] = surface.generate(upn, block, size, tmp_path_factory.mktemp(block))
        return folders[block, size]

    return folder


def compile_firmware(include):
    env = tool_env("verilator")
    compiler = next(
        filter(None, (shutil.which(n, path=env["PATH"]) for n in ("cc", "x86_64-conda-linux-gnu-gcc")))
    )
    run_tool([compiler, "-std=c11", "-fsyntax-only", "-I", include, RELEASE / "firmware.c"], env=env)


def test_python_names_and_arguments():
    assert breaks(load("python"), surface.python_surface()) == []


def test_defaults(upn):
    report = upn("run", "barrier", "--engine", "model", "--json").json
    released = {"ports": 8, "width": 64, "planes": 1, "link_delay": 16, "clock_mhz": 156.25, "algo": "switch"}
    assert released.items() <= report.items()
    with Cluster(engine="model") as cluster, open_fabric(SwitchConfig(), engine="model") as fabric:
        assert (cluster.config, cluster.fabric.link_delay, fabric.link_delay) == (SwitchConfig(), 16, 16)
    with Cluster(engine="model", medium="lpo") as cluster:
        assert cluster.fabric.link_delay == 40  # at 156.25 MHz


def test_flags_and_their_choices(upn):
    assert breaks(load("flags"), surface.flag_surface(upn)) == []


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.release] * (n in surface.SLOW_REPORTS)) for n in surface.REPORTS],
)
def test_json_keys(name, upn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recorded = {"speed": SPEED_KEYS} | load("reports")
    assert breaks({name: recorded[name]}, surface.report_surface(upn, name)) == []


@pytest.mark.parametrize("size", ["usual", "wide"])
@pytest.mark.parametrize("block", surface.BLOCKS)
def test_top_level_ports(block, size, generated):
    recorded = {name: facts for name, facts in load("pins").items() if name.startswith(f"{block} {size} ")}
    assert recorded and breaks(recorded, surface.pin_surface(block, size, generated(block, size))) == []


def test_register_offsets_and_c_names(generated):
    compile_firmware(generated("switch") / "registers")


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: str(path.relative_to(RELEASE)))
def test_program(program, upn, generated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if program.suffix == ".v":
        flags = ("-g2012", "-I", ".", "-o", tmp_path / "x.vvp", "-f", "files.f")
        run_tool([find_tool("iverilog"), *flags, program], cwd=generated(program.stem))
        assert run_tool([find_tool("vvp"), "x.vvp"]).splitlines()[-1].startswith("PASS")
    elif program.stem.endswith("_tests"):
        test = {"my_tests": "ping_pong", "bench_tests": "manual"}[program.stem]
        report = upn("regress", "--module", program, "--test", test, "--json").json
        assert (report["passed"], report["failures"]) == (1, [])
    else:
        monkeypatch.setattr(sys, "argv", [str(program)])
        runpy.run_path(str(program), run_name="__main__")


@pytest.mark.parametrize(
    ("name", "ports", "width"), [("examples/configs/small.toml", 4, 64), ("manual/files.toml", 16, 256)]
)
def test_configuration_file(name, ports, width, upn):
    report = upn(
        "run", "all-reduce", "--config", RELEASE / name, "--size", 256, "--engine", "model", "--json"
    ).json
    assert (report["ports"], report["width"], report["wrong"]) == (ports, width, 0)


def test_routing_file(upn):
    words = ("--ports", 2, "--hidden", 128, "--engine", "model", "--json")
    report = upn("run", "moe", "--routing", RELEASE / "manual/routing.jsonl", *words).json
    assert (report["tokens"], report["wrong"]) == (2, 0)


def test_a_generated_folder_is_brought_up_to_date(upn, tmp_path):
    with tarfile.open(RELEASE / "generated-parser.tar.gz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    contents = []
    for folder in (tmp_path / "old", tmp_path / "new"):
        assert upn("generate", "--block", "parser", "--ports", 3, "--out", folder).status == 0
        contents.append({p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()})
    assert contents[0] == contents[1]


@pytest.mark.parametrize(
    ("later", "faults"),
    [
        (lambda data, out=None, *, op="sum": 0, []),
        (lambda data=0, out=None, op="sum", *, priority=0: 0, []),
        (lambda data, out=None, *, op=None: 0, []),
        (lambda data, *, out=None, op="sum": 0, ["f lost 1:out"]),
        (lambda data, out=None, *, op="max": 0, ["f lost op='sum'"]),
        (lambda data, out=None: 0, ["f lost op", "f lost op='sum'"]),
        (lambda data, out=None, *, op="sum", root: 0, ["f now needs root"]),
    ],
)
def test_the_lock_allows_additions_and_nothing_else(later, faults):
    recorded = {"f": facts_of(lambda data, out=None, *, op="sum": 0)}
    assert breaks(recorded, {"f": facts_of(later), "g": set()}) == faults
    assert breaks(recorded, {}) == ["f is gone"]


def test_the_lock_notices_a_narrower_pin(generated, tmp_path):
    text = (generated("switch") / "upn_switch.v").read_text()
    (tmp_path / "upn_switch.v").write_text(text.replace("[31:0] s_axil_araddr", "[15:0] s_axil_araddr"))
    faults = breaks(load("pins"), load("pins") | surface.pin_surface("switch", "usual", tmp_path))
    assert faults == ["switch usual pins lost s_axil_araddr:in32"]


def test_the_lock_notices_a_moved_register(generated, tmp_path):
    header = shutil.copytree(generated("switch") / "registers", tmp_path / "registers") / "upn_switch.h"
    header.write_text(header.read_text().replace(" rx_runt;", " swapped;").replace(" rx_giant;", " rx_runt;"))
    with pytest.raises(RunError, match="rx_runt"):
        compile_firmware(header.parent)
