"""Installing the pinned conda-forge builds, without conda or root."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from upn512.protocol.errors import RunError

from .cache import digest
from .places import exclusive, require_no_spaces, tools_root

PINNED = {"verilator": "5.052", "iverilog": "13", "yosys": "0.69"}
# Verilator brings Perl, make and the C++ compiler with it. FST tracing needs lz4 and zlib.
_SUPPORT = ("gxx_impl_linux-64=16", "ccache=4", "lz4-c=1", "zlib=1")
_SPECS = (*(f"{name}={version}" for name, version in PINNED.items()), *_SUPPORT)
_FINISHED = ".upn-installed"


def pinned_prefix() -> Path:
    """Where this release's tools are, or will be, installed."""
    return tools_root() / digest(_SPECS)[:8]


def is_installed() -> bool:
    """Whether an installation ran to its end."""
    return (pinned_prefix() / _FINISHED).is_file()


def install(*, force: bool = False) -> Path:
    """Install the pinned tools unless they are there already, and return their prefix."""
    prefix = pinned_prefix()
    if is_installed() and not force:
        return prefix
    require_no_spaces(prefix)
    with exclusive(prefix, "installing the EDA tools"):
        if is_installed() and not force:
            return prefix
        print(f"Installing the EDA tools into {prefix} (once; about 340 MB to download)", file=sys.stderr)
        # Packages have their prefix written into them, so they cannot be staged and renamed.
        # The marker goes first and comes back last instead.
        (prefix / _FINISHED).unlink(missing_ok=True)
        shutil.rmtree(prefix, ignore_errors=True)
        try:
            _fetch(_SPECS, prefix)
        except Exception as error:  # rattler's errors share no base class
            cause = " ".join(str(error).split())
            raise RunError(
                f"could not install the EDA tools from conda-forge: {cause}. "
                "Check the network, or put Verilator, Icarus Verilog and Yosys on PATH"
            ) from error
        (prefix / _FINISHED).write_text("\n".join(_SPECS) + "\n")
    return prefix


def _fetch(specs: Sequence[str], prefix: Path) -> None:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    import rattler

    async def solve_and_link() -> None:
        channel = os.environ.get("UPN_CONDA_CHANNEL") or "conda-forge"
        platform = str(rattler.Subdir.current())
        wanted = [spec.replace("linux-64", platform) for spec in specs]
        records = await rattler.solve([channel], wanted, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=sys.stderr.isatty())

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # A notebook's thread already has an event loop, and can hold only one.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, solve_and_link()).result()
    asyncio.run(solve_and_link())
