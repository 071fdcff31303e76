"""Installing the pinned conda-forge builds, without conda or root."""

import os
import shutil
import subprocess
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
        _fetch(_SPECS, prefix)
        (prefix / _FINISHED).write_text("\n".join(_SPECS) + "\n")
    return prefix


def _fetch(specs: Sequence[str], prefix: Path) -> None:
    channel = os.environ.get("UPN_CONDA_CHANNEL") or "conda-forge"
    command = [sys.executable, "-P", str(Path(__file__).with_name("fetch.py")), channel, str(prefix), *specs]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        try:
            cause = process.stdout.read().strip()
            process.wait()
        finally:
            process.kill()
            process.wait()
    if process.returncode:
        raise RunError(
            f"could not install the EDA tools: {cause or f'the installer ended with {process.returncode}'}. "
            "Check the network and the disk, or put Verilator, Icarus Verilog and Yosys on PATH"
        )
