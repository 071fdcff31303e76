import csv
import os
import signal
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest

from upn512.cli import commands, options
from upn512.cli.printing import table, write_csv
from upn512.cli.report import Report
from upn512.protocol import DType, InputError, RunError


@pytest.fixture
def probe(monkeypatch):
    """Registers `upn bench probe`, whose `run` a test supplies."""
    from upn512.cli.commands import bench

    module = ModuleType(f"{bench.__name__}.probe")
    module.add_arguments = lambda parser: (
        options.add_config_options(parser),
        options.add_seed_option(parser),
    )
    module.run = lambda args: Report(
        {"config": options.config_from(args, ports=3), "seed": args.seed}, "done"
    )
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(bench.COMMANDS, "probe", "a probe")
    return module


def test_json_is_alone_on_stdout(upn, probe):
    def run(args):
        print("from Python")
        os.write(1, b"from a simulator\n")
        return Report({"n": np.int64(3), "rate": float("nan"), "type": DType.BF16, "a": np.ones(1)}, "text")

    probe.run = run
    outcome = upn("--json", "bench", "probe")
    assert (outcome.status, outcome.json) == (0, {"n": 3, "rate": None, "type": "bf16", "a": [1.0]})
    assert "from Python" in outcome.stderr and "from a simulator" in outcome.stderr


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (InputError("bad input"), 2, "bad input"),
        (RunError("bad run"), 1, "bad run"),
        (KeyboardInterrupt(), 130, "interrupted"),
        (OSError(28, "No space left on device", "out"), 1, "out: No space left on device"),
        (KeyError("x"), 1, "internal error: KeyError: 'x' (UPN_DEBUG=1 shows where)"),
    ],
)
def test_an_error_is_one_message_and_a_status(upn, probe, monkeypatch, error, status, message):
    def run(args):
        raise error

    probe.run = run
    monkeypatch.delenv("UPN_DEBUG", raising=False)
    plain, as_json = upn("bench", "probe"), upn("bench", "probe", "--json")
    assert (plain.status, plain.stdout, plain.stderr) == (status, "", f"upn: {message}\n")
    assert (as_json.status, as_json.json) == (status, {"error": message})


def test_termination_unwinds_like_ctrl_c(upn, probe):
    probe.run = lambda args: signal.raise_signal(signal.SIGTERM)
    assert upn("bench", "probe").status == 130


def test_a_failed_check_keeps_its_figures(upn, probe):
    probe.run = lambda args: Report({"wrong": 2}, "text", "2 elements are wrong")
    outcome = upn("bench", "probe", "--json")
    assert (outcome.status, outcome.json) == (1, {"wrong": 2, "error": "2 elements are wrong"})


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "choose a command"),
        ("docter", "did you mean 'doctor'?"),
        ("bench", "choose a command"),
        ("bench probe --prots 4", "did you mean '--ports'?"),
        ("bench probe --ports four", "--ports: 'four' is not a whole number"),
        ("bench probe --ports 1025", "ports must be from 2 to 1024"),
        ("bench probe --width 100", "width must be 64, 128, 256 or 512"),
        ("bench probe --seed -1", "--seed: '-1' is not a whole number"),
        ("bench probe --config absent.toml", "absent.toml: no such file"),
    ],
)
def test_bad_arguments_are_refused(upn, probe, words, cause):
    outcome = upn(*words.split(), "--json")
    assert outcome.status == 2
    assert cause in outcome.json["error"]


def test_flags_override_the_file_which_overrides_defaults(upn, probe, tmp_path):
    (tmp_path / "a.toml").write_text("ports = 5000\nwidth = 128\n")
    config = upn("bench", "probe", "--json", "--config", tmp_path / "a.toml", "--ports", "6").json["config"]
    assert (config["ports"], config["width"]) == (6, 128)
    assert upn("bench", "probe", "--json").json["config"]["ports"] == 3


def test_a_file_and_flags_override_a_preset(upn, probe, tmp_path):
    (tmp_path / "a.toml").write_text("slots = 3\n")
    words = "--preset", "400G", "--config", tmp_path / "a.toml", "--width", 256
    config = upn("bench", "probe", "--json", *words).json["config"]
    assert [config[key] for key in ("width", "slots", "replay_bytes")] == [256, 3, 65536]


@pytest.mark.parametrize("words", ["--version", "--version --json", "doctor --help", "bench --json"])
def test_a_full_disk_behind_stdout_gives_one_line(words):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "upn512.cli", *words.split()]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == (2 if "bench" in words else 1)
    assert done.stderr.count("\n") == 1 and "cannot write to stdout: No space left" in done.stderr


def test_every_command_has_help(upn):
    from upn512.cli.commands import bench

    for words in ["", *commands.COMMANDS, *(f"bench {name}" for name in bench.COMMANDS)]:
        outcome = upn(*words.split(), "--help")
        assert outcome.status == 0, outcome.stderr
        assert outcome.stdout.startswith(f"usage: upn {words}")
        assert ("--preset" in outcome.stdout) == ("--config" in outcome.stdout)


def test_start_up_imports_nothing_heavy():
    script = (
        "import sys, upn512.cli.main, upn512.cli.options, upn512.cli.commands.doctor; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "amaranth", "rattler", "cocotb", "matplotlib"} & set(loaded.split())


def test_a_table_aligns_numbers_and_shows_control_characters():
    assert table(("name", "bytes"), [("a\x1b", 1234567), ("b", 0.123456), ("c", None)]).splitlines() == [
        "name       bytes",
        "-----  ---------",
        "a\\x1b  1,234,567",
        "b         0.1235",
        "c              -",
    ]


def test_text_in_a_csv_stays_text(tmp_path):
    write_csv(tmp_path / "t.csv", ["=h"], [["=1+1"], [" @x"], ['a,"b"\nc'], [-1.5], [np.float64(0.1)], ["é"]])
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == ["'=h", "'=1+1", "' @x", 'a,"b"\nc', "-1.5", "0.1", "é"]
