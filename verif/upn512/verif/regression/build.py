"""Cached Verilog, and the cached simulators built from it."""

import shutil
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import cocotb_tools.config as cocotb_config

from upn512.export.verilog import ASSERTIONS_MACRO, FILE_LIST, convert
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

from .filelist import FileList
from .survey import Survey

WAVES_FILE = "dump.fst"
COVERAGE_FILE = "coverage.dat"

_MAKEFILE = Path(__file__).with_name("bench.mk")
_SHARING = "sharing.vlt"
# Every bench runs with the assertions, and with RAMs that return junk on a read of the word being written.
_MACROS = (ASSERTIONS_MACRO, "UPN_RAM_COLLISIONS")
_VERILATOR = (
    *("--cc", "--exe", "--vpi", "--prefix", "Vtop", "--Mdir", ".", "--no-timing", "--timescale", "1ns/1ps"),
    *("-fno-dfg", "-fno-table", "--output-split", "0", "--x-initial", "unique", "-Wno-fatal", "-Wno-lint"),
    # A dependency file would show make the sources' paths, which may hold spaces.
    *("--no-MMD", "--relative-includes"),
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


def files_of(bench: Bench, config: SwitchConfig, substitute: FileList | None = None) -> FileList:
    """What to compile for a bench: its exported Verilog or a substitute, with the macros of every bench."""
    files = substitute or FileList(tuple(verilog_of(bench, config)))
    own = {macro.partition("=")[0] for macro in files.defines}
    defines = (*(macro for macro in _MACROS if macro not in own), *files.defines)
    return replace(files, top=files.top or bench.top, defines=defines)


def verilator_command(
    files: FileList, *, waves: bool, line_coverage: bool, seed: int, backdoor: bool
) -> list[str]:
    """The command that runs cocotb on a Verilator build of `files`."""
    options = [*_VERILATOR, "--top-module", str(files.top)]
    options += ["--trace-fst"] * waves + ["--coverage-line"] * line_coverage
    public = f'`verilator_config\npublic_flat_rw -module "{files.top}" -port "*"\n'
    public += 'public_flat_rw -module "upn_ram" -var "words"\n' * backdoor
    sharing = [path for path in [files.sources[0].with_name(_SHARING)] if path.exists()]
    inputs: list[str | Path] = [
        *(f"-D{macro}" for macro in files.valued_defines),
        *(f"-I{folder}" for folder in files.include_folders),
        *(word for folder in files.library_folders for word in ("-y", str(folder))),
        "+libext+" + "+".join(files.library_suffixes),
        *sharing,
        # Verilator applies a configuration file to the sources after it.
        *sorted(files.sources, key=lambda path: path.suffix != ".vlt"),
    ]

    def build(folder: Path) -> None:
        require_no_spaces(folder)
        env = tool_env("verilator")
        work = folder / "work"
        work.mkdir()
        main = cocotb_config.share_dir / "lib" / "verilator" / "verilator.cpp"
        for path in (main, _MAKEFILE):
            shutil.copyfile(path, work / path.name)
        (work / "cocotb").symlink_to(cocotb_config.libs_dir)
        (work / "pins.vlt").write_text(public)
        run_tool(
            [find_tool("verilator"), *options, *verilator_link_flags(), "pins.vlt", *inputs],
            cwd=work,
            env=env,
        )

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

    key = [
        tool_identity("verilator"),
        version("cocotb"),
        _MAKEFILE,
        options,
        public,
        sharing,
        Survey.of(files).key,
    ]
    program = cached("bench-verilator", key, build) / "simulator"
    # Registers and RAMs start with random bits, where Icarus starts them at X.
    junk = ["+verilator+rand+reset+2", f"+verilator+seed+{seed % 0x7FFFFFFE + 1}"]
    return [str(program), *junk, *["--trace"] * waves]


def icarus_command(files: FileList, *, waves: bool) -> list[str]:
    """The command that runs cocotb on an Icarus build of `files`."""
    top = str(files.top)
    inputs: list[str | Path] = [
        *("-g2012" if files.systemverilog else "-g2005", "-grelative-include"),
        *(f"-D{macro}" for macro in files.valued_defines),
        *(f"-I{folder}" for folder in files.include_folders),
        *(f"-y{folder}" for folder in files.library_folders),
        *(f"-Y{suffix}" for suffix in files.library_suffixes),
        *files.verilog,
    ]

    def build(folder: Path) -> None:
        (folder / "options.f").write_text("+timescale+1ns/1ps\n")
        (folder / "dump.v").write_text(
            f'module upn_dump; initial begin $dumpfile("{WAVES_FILE}"); $dumpvars(0, {top}); end endmodule\n'
        )
        options = ["-f", "options.f", "-o", "simulator.vvp", "-s", top, *["-s", "upn_dump"] * waves]
        run_tool(
            [find_tool("iverilog"), *options, *inputs, *["dump.v"] * waves],
            cwd=folder,
            env=tool_env("iverilog"),
        )

    folder = cached("bench-icarus", [tool_identity("iverilog"), waves, Survey.of(files).key], build)
    plugin = cocotb_config.lib_entry("vpi", "icarus")
    return [
        str(find_tool("vvp")),
        "-n",
        "-m",
        plugin,
        str(folder / "simulator.vvp"),
        "-fst" if waves else "-none",
    ]
