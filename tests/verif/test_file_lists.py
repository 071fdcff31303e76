"""`--verilog` and `--top`, on the file lists that people write."""

from pathlib import Path

import pytest

from upn512.protocol import InputError
from upn512.verif.regression.filelist import MAX_LIST_BYTES, read_file_list

FAULTY = Path(__file__).with_name("faulty_bench.py")
PROJECT = {
    "lists/top.f": """\
        // The delay, by hand.
        +incdir+../include+$DELAY_ROOT/empty  # two folders
        +define+BITS=8+REGISTERED
        /* the package
           comes first */
        -F ../rtl/rtl.f
        -y ../library +libext+.sv
        waivers.vlt
        ../wrap/delay.sv
        """,
    "lists/waivers.vlt": "`verilator_config\nlint_off -rule WIDTH\n",
    "empty/.keep": "",
    "rtl/rtl.f": "types.sv\n-f delay.f\n",
    "rtl/delay.f": "delay.sv\n",
    "rtl/types.sv": "package types; typedef logic [`BITS-1:0] word; endpackage\n",
    "rtl/beside.svh": "`define MASK 8'h00\n",
    "include/edge.svh": "`define EDGE posedge\n",
    "rtl/delay.sv": """\
        `include "beside.svh"
        `include "edge.svh"
        module core (input logic clk, input types::word i, output types::word o);
        `ifdef REGISTERED
          always_ff @(`EDGE clk) o <= i ^ `MASK;
        `endif
        endmodule
        """,
    "library/through.sv": "module through (input [7:0] a, output [7:0] y); assign y = a; endmodule\n",
    "wrap/delay.sv": """\
        // module in_a_comment
        module my_delay (input clk, rst, input [8:0] probe, input [7:0] i, output [7:0] o);
          wire [7:0] a;
          core core (.clk, .i, .o(a));
          through through (.a, .y(o));
        endmodule : my_delay
        """,
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def project(tmp_path, monkeypatch):
    write(tmp_path / "my design", PROJECT)
    monkeypatch.setenv("DELAY_ROOT", str(tmp_path / "my design"))
    return tmp_path / "my design"


@pytest.fixture
def regress(upn, tmp_path, project):
    common = ("--module", FAULTY, "--test", "passes", "--jobs", 1, "--out", tmp_path, "--json")
    return lambda *words: upn("regress", *common, "--verilog", project / "lists/top.f", *words)


def test_a_systemverilog_project_runs_in_both_simulators(regress):
    outcome = regress("--sim", "icarus,verilator", "--waves")
    assert (outcome.json["failures"], outcome.json["passed"]) == ([], 2)
    assert "my_delay.clk" in Path(outcome.json["cases"][0]["waves"]).with_suffix(".gtkw").read_text()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("rtl/beside.svh", "00", "01"),
        ("library/through.sv", "= a", "= ~a"),
        ("lists/top.f", "+REGISTERED", ""),
    ],
)
def test_an_edit_to_an_include_a_library_or_a_macro_rebuilds(regress, project, name, old, new):
    assert regress("--sim", "icarus").status == 0
    write(project, {name: PROJECT[name].replace(old, new)})
    assert regress("--sim", "icarus").json["failures"][0]["cause"] in ("wrong output", "X on pin o")


def test_top_chooses_among_modules_and_is_part_of_the_reproduction(regress, project):
    other = PROJECT["wrap/delay.sv"].replace("my_delay", "other").replace(".i,", ".i(~i),")
    write(project, {"wrap/delay.sv": PROJECT["wrap/delay.sv"] + other})
    assert "--top; nothing instantiates my_delay, other" in regress().stderr
    assert "no module 'mine'" in regress("--top", "mine").stderr
    assert regress("--top", "my_delay", "--sim", "icarus").status == 0
    (failure,) = regress("--top", "other", "--sim", "icarus").json["failures"]
    assert "--top other" in failure["command"]
    (failure,) = regress("--top", "core", "--sim", "icarus").json["failures"]
    assert failure["cause"] == "the bench does not fit the design" and "no pin 'rst'" in failure["message"]


def test_a_generated_link_runs_in_its_own_configuration(upn, tmp_path):
    flags = ("--block", "link", "--ports", 3, "--width", 128, "--prefix", "acme")
    assert upn("generate", *flags, "--out", tmp_path / "link").status == 0
    words = ("--test", "stream_link", "--verilog", tmp_path / "link/files.f", "--sim", "icarus")
    report = upn("regress", *words, "--jobs", 1, "--out", tmp_path, "--json").json
    assert report["passed"] and not report["failures"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_saved_on_windows_reads_the_same(project, encoding):
    path = project / "lists/top.f"
    usual = read_file_list(path)
    path.write_bytes(
        PROJECT["lists/top.f"].replace("\n", "\r\n").replace("../wrap/", "..\\wrap\\").encode(encoding)
    )
    assert read_file_list(path) == usual


def test_a_path_is_tried_beside_the_list_and_then_in_the_working_folder(project, monkeypatch):
    monkeypatch.chdir(project)
    write(
        project, {"lists/a.f": 'rtl/types.sv "${DELAY_ROOT}/rtl/delay.sv" \\\n-DA -top core ../rtl/types.sv'}
    )
    files = read_file_list(Path("lists/a.f"))
    assert files.sources == (project / "rtl/types.sv", project / "rtl/delay.sv")
    assert (files.valued_defines, files.top, files.systemverilog) == (["A=1"], "core", True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("// nothing", "it lists no file"),
        ("\n\nabsent.v", "line 3: it lists .*absent.v.*not a file"),
        ("+incdir+absent", "not a folder"),
        ("-f bad.f", "includes itself"),
        ("-f", "-f needs a value"),
        ("--exe main.cpp", "'--exe' is not supported"),
        ("+define+1A\n", "not a macro"),
        ("$UNSET_FOLDER/a.v", "UNSET_FOLDER is not set"),
        ("a.vhd", "not Verilog"),
        pytest.param(" " * (MAX_LIST_BYTES + 1), "larger than the limit", id="huge"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(tmp_path, text, cause):
    write(tmp_path, {"bad.f": text, "a.vhd": ""})
    with pytest.raises(InputError, match=cause):
        read_file_list(tmp_path / "bad.f")
