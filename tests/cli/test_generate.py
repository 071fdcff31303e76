"""`upn generate` and `upn synth`, and the cache that simulations use."""

import os
import sys

import pytest

from upn512.export.handoff import folder as folder_module
from upn512.tools import run_tool

PARSER = ("--block", "parser", "--ports", 2)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_regeneration_is_byte_identical_in_another_process(tmp_path):
    code = "import sys; from upn512.cli.main import main; sys.exit(main(sys.argv[1:]))"
    (tmp_path / "small.toml").write_text('ports = 3\ndtypes = ["fp8e5m2"]\n')
    for name in ("1", "2"):
        command = [sys.executable, "-c", code, "generate", "--config", "small.toml", "--out", name]
        run_tool(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": name})
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    assert {"files.f", "upn_switch.v", "bench/files.f", "registers/upn_switch.h"} <= contents(
        tmp_path / "1"
    ).keys()


def test_a_used_folder_loses_stale_files_and_keeps_the_users(upn, tmp_path):
    used, fresh = tmp_path / "a used folder", tmp_path / "deep" / "fresh"
    assert upn("generate", "--out", used, "--block", "crossbar", "--ports", 2, "--prefix", "old").status == 0
    own = {"notes.txt": b"mine", "old_mine.v": b"module old_mine; endmodule"}
    for name, data in own.items():
        (used / name).write_bytes(data)
    for path in used.glob("old_crossbar.*"):  # as a checkout on Windows leaves them
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert upn("generate", "--out", used, *PARSER).status == 0
    report = upn("generate", "--out", fresh, *PARSER, "--json").json
    assert contents(used) == contents(fresh) | own
    assert report["top"] == "upn_parser"
    assert (fresh / "files.f").read_text().split() == [f"{module}.v" for module in report["modules"]]


@pytest.mark.parametrize("prefix", ["upn", "next"])
def test_an_edited_file_is_neither_replaced_nor_removed(prefix, upn, tmp_path):
    upn("generate", "--out", tmp_path, *PARSER)
    (tmp_path / "upn_ram.v").write_text("// my macros\n")
    before = contents(tmp_path)
    outcome = upn("generate", "--out", tmp_path, *PARSER, "--width", 128, "--prefix", prefix)
    assert outcome.status == 2 and "upn_ram.v" in outcome.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["files.f", "generated.sha256"])
def test_a_users_file_of_the_same_name_is_not_replaced(name, upn, tmp_path):
    (tmp_path / name).write_text("mine.v\n")
    assert upn("generate", "--out", tmp_path, *PARSER).status == 2
    assert contents(tmp_path) == {name: b"mine.v\n"}


def test_an_interrupted_run_leaves_no_file_list_and_the_next_one_finishes(upn, tmp_path, monkeypatch):
    used, write = tmp_path / "used", folder_module.write_atomically
    upn("generate", "--out", used, *PARSER)

    def disk_fills(path, data):
        if path.name == "upn_parser.v":
            raise OSError(28, "No space left on device")
        write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(folder_module, "write_atomically", disk_fills)
        outcome = upn("generate", "--out", used, *PARSER, "--width", 128)
    assert outcome.status == 1 and "No space left" in outcome.stderr
    assert not (used / "files.f").exists()
    for folder in (used, tmp_path / "fresh"):
        assert upn("generate", "--out", folder, *PARSER, "--width", 256).status == 0
    assert contents(used) == contents(tmp_path / "fresh")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("generate", "--out", "out", "--prefix", "a;b"), "prefix"),
        (("generate", "--out", "out", "--block", "fpu"), "fpu"),
        (("generate", "--out", "out", "--ports", 1025), "ports"),
        (("generate", "--out", "file/out"), "not a folder"),
        (("synth", "--target", "ice40"), "ice40"),
        (("synth", "--target", "ecp5", "--ports", 512), "up to 64 ports"),
        (("synth", "--target", "asic", "--liberty", "absent.lib"), "no such file"),
        (("synth", "--target", "ecp5", "--liberty", "file", *PARSER), "asic target"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(words, cause, upn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("mine")
    outcome = upn(*words)
    assert outcome.status == 2 and cause in outcome.stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


def test_synth_reports_blocks_that_add_up(upn):
    report = upn("synth", "--target", "ecp5", *PARSER, "--no-route", "--json").json
    assert report["fmax_mhz"] is None and report["critical_path"]["levels"] > 1
    for column in ("eq", "luts", "ffs"):
        assert report[column] == sum(block[column] for block in report["blocks"].values()) > 100
    assert "deepest path" in upn("synth", "--target", "ecp5", *PARSER, "--no-route").stdout


def test_a_cache_hit_does_not_import_amaranth():
    code = (
        "import sys; from upn512.export.blocks import cached_verilog;"
        "from upn512.protocol import SwitchConfig;"
        "made = cached_verilog('parser', SwitchConfig(ports=2));"
        "print(made.top, all(path.exists() for path in made.sources), 'amaranth' in sys.modules)"
    )
    run_tool([sys.executable, "-c", code])
    assert run_tool([sys.executable, "-c", code]).split() == ["upn_parser", "True", "False"]
