"""Cached Verilog, and the cached simulators built from it."""

import shutil
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import cocotb_tools.config as cocotb_config

from upn512.export.verilog import FILE_LIST, convert
from upn512.protocol import SwitchConfig
from upn512.tools import (
    cached,
    find_tool,
    run_tool,
    source_digest,
    tool_env,
    tool_identity,
    verilator_link_flags,
)
from upn512.tools.places import require_no_spaces
from upn512.verif.kit.bench import Bench

WAVES_FILE = "dump.fst"
COVERAGE_FILE = "coverage.dat"

_MAKEFILE = Path(__file__).with_name("bench.mk")
_SHARING = "sharing.vlt"
# Every bench runs with RAMs that return junk on a read of the word being written.
_COLLISIONS = "-DUPN_RAM_COLLISIONS"
_VERILATOR = (
    *("--cc", "--exe", "--vpi", "--prefix", "Vtop", "--Mdir", ".", "--no-timing", "--timescale", "1ns/1ps"),
    *(
        "-fno-dfg",
        "-fno-table",
        "--output-split",
        "0",
        "--x-initial",
        "unique",
        "-Wno-fatal",
        "-Wno-lint",
        _COLLISIONS, "-DUPN_ASSERTIONS",
    ),
)


def verilog_of(bench: Bench, config: SwitchConfig) -> list[Path]:
    """The exported Verilog of a bench's design. Its top module is `bench.top`."""

    def write(folder: Path) -> None:
        design = convert(bench.design(config), bench.name, config=config)
        design.write(folder)
        (folder / _SHARING).write_text(design.verilator_config())

    key = [source_digest("protocol", "rtl", "export"), bench.source, bench.name, config]
    folder = cached("bench-verilog", key, write)
    return [folder / name for name in (folder / FILE_LIST).read_text().split()]


def verilator_command(
    top: str, sources: Sequence[Path], *, waves: bool, line_coverage: bool, seed: int, backdoor: bool
) -> list[str]:
    """The command that runs cocotb on a Verilator build of `sources`."""
    options = [*_VERILATOR, "--top-module", top]
    options += ["--trace-fst"] * waves + ["--coverage-line"] * line_coverage
    public = f'`verilator_config\npublic_flat_rw -module "{top}" -port "*"\n'
    public += 'public_flat_rw -module "upn_ram" -var "words"\n' * backdoor
    sharing = [path for path in [sources[0].with_name(_SHARING)] if path.exists()]

    def build(folder: Path) -> None:
        require_no_spaces(folder)
        env = tool_env("verilator")
        # Copies under bare names keep every path out of the compiler's input, so ccache can match it.
        work = folder / "work"
        work.mkdir()
        main = cocotb_config.share_dir / "lib" / "verilator" / "verilator.cpp"
        for path in (*sharing, *sources, main, _MAKEFILE):
            shutil.copyfile(path, work / path.name)
        (work / "cocotb").symlink_to(cocotb_config.libs_dir)
        (work / "pins.vlt").write_text(public)
        names = ["pins.vlt", *(path.name for path in (*sharing, *sources))]
        run_tool([find_tool("verilator"), *options, *verilator_link_flags(), *names], cwd=work, env=env)

        def make(*goals: str) -> str:
            return run_tool(["make", "-sf", _MAKEFILE.name, *goals], cwd=work, env=env)

        def build_runtime(runtime: Path) -> None:
            make("runtime")
            for compiled in work.glob("verilated*.o"):
                shutil.move(compiled, runtime)

        runtime_key = [tool_identity("verilator"), _MAKEFILE, make("runtime-key")]
        make(f"RUNTIME={cached('bench-runtime', runtime_key, build_runtime)}", "simulator")
        (work / "simulator").rename(folder / "simulator")
        shutil.rmtree(work)

    key = [tool_identity("verilator"), version("cocotb"), _MAKEFILE, options, public, sharing, list(sources)]
    program = cached("bench-verilator", key, build) / "simulator"
    # Registers and RAMs start with random bits, where Icarus starts them at X.
    junk = ["+verilator+rand+reset+2", f"+verilator+seed+{seed % 0x7FFFFFFE + 1}"]
    return [str(program), *junk, *["--trace"] * waves]


def icarus_command(top: str, sources: Sequence[Path], *, waves: bool) -> list[str]:
    """The command that runs cocotb on an Icarus build of `sources`."""

    def build(folder: Path) -> None:
        (folder / "options.f").write_text("+timescale+1ns/1ps\n")
        (folder / "dump.v").write_text(
            f'module dump; initial begin $dumpfile("{WAVES_FILE}"); $dumpvars(0, {top}); end endmodule\n'
        )
        dump = ["-s", "dump", "dump.v"] * waves
        options = ["-g2005", _COLLISIONS, "-DUPN_ASSERTIONS", "-f", "options.f", "-o", "simulator.vvp", "-s", top]
        run_tool([find_tool("iverilog"), *options, *dump, *sources], cwd=folder, env=tool_env("iverilog"))

    folder = cached("bench-icarus", [tool_identity("iverilog"), top, waves, list(sources)], build)
    plugin = cocotb_config.lib_entry("vpi", "icarus")
    return [
        str(find_tool("vvp")),
        "-n",
        "-m",
        plugin,
        str(folder / "simulator.vvp"),
        "-fst" if waves else "-none",
    ]
