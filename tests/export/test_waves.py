"""GTKWave views name only signals that the waves hold, and give states and codes their names."""

import re
from pathlib import Path

import pytest
import pywellen

from upn512.export.blocks import cached_verilog
from upn512.export.waves import Block, switch_view, write_view
from upn512.export.waves.blocks import Trace
from upn512.protocol.shim import Kind
from upn512.tools import find_tool, run_tool, tool_env
from upn512.verif.kit.bench import configure


def read_view(path):
    """For each trace: its groups, label, signal, size, bits from the highest, and names by value."""
    groups, names, traces, flags = [], {}, [], 0
    for line in path.read_text().splitlines():
        if line[0] == "@":
            flags, names = int(line[1:], 16), {}
        elif line[0] == "-":
            groups = [*groups, line[1:]] if flags & 0x800000 else groups[:-1]
        elif line[0] == "^":
            pairs = map(str.split, Path(line.split(" ", 1)[1]).read_text().splitlines())
            names = {int(code, 16): name for code, name in pairs}
        elif match := re.fullmatch(r"[+#]\{(.*)\} (.*)", line):
            parts = re.findall(r"(?:\((\d+)\))?([\w.]+)(?:\[(\d+):0\])?", match[2])
            signal, top = parts[0][1], int(parts[0][2] or 0)
            bits = [top - int(part[0]) for part in parts] if parts[0][0] else range(top, -1, -1)
            traces.append((tuple(groups), match[1], signal, top + 1, bits, names))
    assert not groups
    return traces


def absent(traces, waves):
    sizes = {variable.full_name: variable.bitwidth for variable in pywellen.Waveform(str(waves)).all_vars()}
    return [signal for _, _, signal, size, _, _ in traces if sizes.get(signal) != size]


def test_the_switchs_view_follows_the_pipeline_and_every_signal_exists(tmp_path):
    config = configure("tiny", {"ports": 2})
    (tmp_path / "dump.v").write_text(
        'module dump; initial begin $dumpfile("a.fst"); $dumpvars(0, upn_switch); #1 $finish; end endmodule\n'
    )
    sources, env = cached_verilog("switch", config).sources, tool_env("iverilog")
    run_tool([find_tool("iverilog"), "-o", "a.vvp", "dump.v", *sources], cwd=tmp_path, env=env)
    run_tool([find_tool("vvp"), "a.vvp", "-fst"], cwd=tmp_path, env=env)
    traces = read_view(write_view(tmp_path / "a.fst", switch_view(config), period_ps=6400, cycle=0, lead=0))
    assert absent(traces, tmp_path / "a.fst") == []
    stages = list(dict.fromkeys(groups[1] for groups, *_ in traces if groups[:1] == ("port 1",)))
    assert ", ".join(stages) == (
        "pins, link in, parser, ingress buffers, contribution crossbar, reduction engine, "
        "forwarding crossbar, egress, link out, registers"
    )
    named = {name for *_, names in traces for name in names.values()}
    assert named >= {"REPLAY", "NACK_SENT", "NACK", "RESPOND", "OFFER", "PUSH", "MAX", "FP8E4M3"}


def test_a_benchs_view_shows_the_kinds_that_its_test_sent(upn, tmp_path):
    words = ("--test", "engine.repeat_is_not_added", "--variant", "tiny", "--sim", "icarus", "--waves")
    (case,) = upn("regress", *words, "--jobs", 1, "--out", tmp_path, "--json").json["cases"]
    traces, waves = read_view(Path(case["waves"]).with_suffix(".gtkw")), pywellen.Waveform(case["waves"])
    assert absent(traces, case["waves"]) == []
    # GTKWave would not open at the test's end unless the waves go on beyond it.
    assert max(time for time, _ in waves["upn_engine.rst"].signal) > (case["cycles"] + 50) * 6400

    def shown(group, wanted):
        _, _, signal, _, bits, names = next(
            t for t in traces if t[0] == (group,) and re.fullmatch(wanted, t[1])
        )
        values = (value for _, value in waves[signal].signal if isinstance(value, int))
        codes = (int("".join(str(value >> bit & 1) for bit in bits), 2) for value in values)
        return list(dict.fromkeys(names.get(code) for code in codes))

    assert shown("slots", r"header\w*/kind") == [Kind.PUSH.name]
    assert {"pulling", "kept"} <= {label for groups, label, *_ in traces if groups == ("slots",)}
    assert shown("slots", r"header\w*/dtype") == ["INT32"]
    assert shown("replier", "replier_state") == ["PICK", "LOAD", "PREPARE", "OFFER", "WITHDRAW"]
    assert [kind for kind in shown("replier", "prepared") if kind] == ["MISSING", "RESULT"]


@pytest.fixture
def view_of():
    block = Block("top", "top", (Trace("a", "a", 1, 0, 1),))
    return lambda waves, cycle=0: write_view(waves, block, period_ps=10, cycle=cycle, lead=0)


def test_our_view_is_replaced_and_one_that_the_user_saved_is_kept(tmp_path, view_of):
    view_of(tmp_path / "a.fst")
    assert "[timestart] 70\n" in view_of(tmp_path / "a.fst", 7).read_text()
    (tmp_path / "a.gtkw").write_text("[*] GTKWave Analyzer\n")
    assert view_of(tmp_path / "a.fst").read_text() == "[*] GTKWave Analyzer\n"


def test_a_name_that_would_add_lines_to_the_view_gets_none(tmp_path, view_of):
    assert view_of(tmp_path / "a\nb.fst") is None
    assert list(tmp_path.iterdir()) == []
