"""Verilog and a C++ harness, to a cached shared library for ctypes."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from upn512.protocol.errors import RunError

from .cache import cached
from .locate import find_tool, tool_env, tool_identity
from .places import require_no_spaces
from .process import run_tool

_MAKEFILE = Path(__file__).with_name("library.mk")
# With DFG on, Verilator specialises each instance of a module, and build time grows with the radix.
_FLAGS = ("--cc", "--exe", "--no-timing", "-fno-dfg", "--output-split", "0", "-Wno-fatal", "-Wno-lint")
_LIBRARY = "library.so"


def verilate_library(
    *,
    top: str,
    verilog: Sequence[Path],
    cpp: Sequence[Path],
    vlt: Sequence[Path] = (),
    flags: Sequence[str] = (),
    cflags: Sequence[str] = (),
    trace: bool = False,
    optimise: int = 1,
    jobs: int = 1,
) -> Path:
    """The path of a library that holds the model `V<top>` and exports the harness's `extern "C"` names.

    `cpp` lists the harness's sources and headers, which include one another by bare name. `flags` go
    to Verilator after the defaults. `cflags` go to the harness alone, except that `-DVL_...` also
    reaches the model and the runtime. `trace` builds FST tracing in, and `optimise` is the model's
    `-O` level. Only the files' names and contents enter the cache key, not their folders.
    """
    sources = [*vlt, *verilog, *cpp]
    if len({path.name for path in sources}) != len(sources):
        raise RunError("the files of one Verilator build must have different names")
    options = [*_FLAGS, "--top-module", top, "--prefix", f"V{top}", *flags]
    if trace:
        options.append("--trace-fst")

    def build(folder: Path) -> None:
        require_no_spaces(folder)
        env = tool_env("verilator")
        # Copies under bare names keep every path out of the compiler's input, so ccache can match it.
        work = folder / "work"
        work.mkdir()
        for path in sources:
            shutil.copyfile(path, work / path.name)
        shutil.copyfile(_MAKEFILE, work / _MAKEFILE.name)
        names = [path.name for path in sources if path.suffix not in (".h", ".hpp", ".vh", ".svh")]
        verilator = [str(find_tool("verilator")), *options, *verilator_link_flags(), "--Mdir", "."]
        run_tool([*verilator, *names], cwd=work, env=env)

        def make(*goals: str) -> str:
            settings = {
                "MODEL": f"V{top}",
                "MODEL_FLAGS": f"-O{optimise}",
                "RUNTIME_FLAGS": " ".join(flag for flag in cflags if flag.startswith("-DVL_")),
                "HARNESS_FLAGS": " ".join(cflags),
            }
            assignments = [f"{name}={value}" for name, value in settings.items()]
            return run_tool(
                ["make", "-sf", _MAKEFILE.name, f"-j{jobs}", *assignments, *goals], cwd=work, env=env
            )

        def build_runtime(runtime: Path) -> None:
            make("runtime")
            for compiled in work.glob("verilated*.o"):
                shutil.move(compiled, runtime)

        runtime_key = [tool_identity("verilator"), _MAKEFILE, make("runtime-key")]
        make(f"RUNTIME={cached('verilator-runtime', runtime_key, build_runtime)}", _LIBRARY)
        (work / _LIBRARY).rename(folder / _LIBRARY)
        shutil.rmtree(work)

    key = [tool_identity("verilator"), Path(__file__), _MAKEFILE, sources, options, list(cflags), optimise]
    return cached("verilator", key, build) / _LIBRARY


def verilator_link_flags() -> list[str]:
    """Verilator options that let a conda build of it find lz4 and zlib, and need no newer libstdc++."""
    prefix = find_tool("verilator").resolve().parent.parent
    if not (prefix / "conda-meta").is_dir():
        return []
    # Python has usually loaded the system's libstdc++ already, which may be older than the compiler's.
    linker = f"-L{prefix}/lib -Wl,-rpath,{prefix}/lib -static-libstdc++ -static-libgcc -Wl,--as-needed"
    return ["-CFLAGS", f"-I{prefix}/include", "-LDFLAGS", linker]
