"""Questa, VCS and Xcelium, through cocotb's runner.

That runner takes its environment from its process and has no time limit, so it gets a process of its own.
"""

import pickle
import signal
import sys
from pathlib import Path
from typing import NamedTuple

from upn512.protocol import InputError

from .filelist import FileList

_REQUEST_FILE = "request.pickle"


class Product(NamedTuple):
    """What cocotb's runner leaves to its caller: access to the pins, a timescale, and waves."""

    waves: str
    build_args: tuple[str, ...]
    test_args: tuple[str, ...] = ()
    waves_args: tuple[str, ...] = ()


PRODUCTS = {
    "questa": Product("vsim.wlf", ("-timescale", "1ns/1ps"), ("-voptargs=+acc",)),
    "vcs": Product("dump.vcd", ("-timescale=1ns/1ps",), waves_args=("+vcs+dumpvars+dump.vcd",)),
    "xcelium": Product("cocotb_waves.shm", ("-timescale", "1ns/1ps", "-sv")),
}


def require(simulator: str) -> None:
    """Refuse a simulator that is not on PATH."""
    from cocotb_tools.runner import get_runner

    try:
        get_runner(simulator)
    except SystemExit as error:
        reason = str(error).removeprefix("ERROR: ").rstrip("!")
        raise InputError(f"{simulator} is not on PATH: {reason}") from None


def command(simulator: str, files: FileList, module: str, folder: Path, *, waves: bool) -> list[str]:
    """The command that compiles `files` in `folder`, and runs the cocotb tests of `module` there."""
    request = folder / _REQUEST_FILE
    request.write_bytes(pickle.dumps((simulator, files, module, folder, waves)))
    return [sys.executable, "-m", __name__, str(request)]


def _build_and_test(simulator: str, files: FileList, module: str, folder: Path, waves: bool) -> None:
    from cocotb_tools.runner import Verilog, get_runner

    assert files.top is not None
    runner, product = get_runner(simulator), PRODUCTS[simulator]
    libraries = [word for library in files.library_folders for word in ("-y", str(library))]
    libraries += ["+libext+" + "+".join(files.library_suffixes)] * bool(libraries)
    runner.build(
        sources=[Verilog(path) for path in files.verilog],
        includes=list(dict.fromkeys([*files.include_folders, *(path.parent for path in files.verilog)])),
        defines={name: value for name, _, value in (macro.partition("=") for macro in files.valued_defines)},
        build_args=[*product.build_args, *product.waves_args * waves, *libraries],
        hdl_toplevel=files.top,
        build_dir=folder,
        always=True,
    )
    runner.test(module, files.top, hdl_toplevel_lang="verilog", test_args=product.test_args, waves=waves)


if __name__ == "__main__":
    # An exception makes `subprocess.run` end the simulator too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        _build_and_test(*pickle.loads(Path(sys.argv[1]).read_bytes()))
    except (OSError, RuntimeError) as error:
        sys.exit(str(error))
