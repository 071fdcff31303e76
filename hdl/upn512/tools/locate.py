"""Choosing between the tools on PATH and the pinned ones."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from upn512.protocol.errors import RunError

from . import install
from .cache import cached
from .places import cache_root


class _Requirement(NamedTuple):
    tested: tuple[str, ...]
    """The versions that have passed the smoke suite. Some others start, and then fail every bench."""
    version_flag: str
    companions: tuple[str, ...]
    """Programs that must come from the same installation."""


_REQUIREMENTS = {
    "verilator": _Requirement(("5.044", "5.052"), "--version", ("verilator_coverage",)),
    "iverilog": _Requirement(("12.0", "13.0"), "-V", ("vvp",)),
    "yosys": _Requirement(("0.69",), "-V", ("yosys-abc", "yosys-smtbmc", "yosys-witness")),
}
TOOLS = tuple(_REQUIREMENTS)
_OWNERS = {program: tool for tool, needs in _REQUIREMENTS.items() for program in (tool, *needs.companions)}


@dataclass(frozen=True)
class Tool:
    """Where a tool is or, if it is pinned and not yet installed, where it will be."""

    name: str
    path: Path
    version: str
    pinned: bool
    passed_over: str | None = None
    """Why the one on PATH is not used."""

    @property
    def ready(self) -> bool:
        """Whether it can run without installing anything."""
        return not self.pinned or (install.is_installed() and self.path.exists())


def locate(name: str) -> Tool:
    """The installation to use for one of `TOOLS`. This installs nothing."""
    choice = os.environ.get("UPN_TOOLS")
    found = None if choice == "pinned" else shutil.which(name)
    own = install.pinned_prefix() / "bin" / name
    objection = None
    # A child process meets the pinned tools on the PATH that `tool_env` gave it.
    if found and Path(found).resolve() != own.resolve():
        path = Path(found).absolute()
        version, objection = _examine(name, path, os.environ.get("PATH", ""), any_version=choice == "path")
        if objection is None:
            return Tool(name, path, version, pinned=False)
    return Tool(name, own, install.PINNED[name], pinned=True, passed_over=objection)


def find_tool(name: str) -> Path:
    """The path of a tool, or of a companion such as `vvp`, installed now if need be."""
    if name not in _OWNERS:
        raise RunError(f"{name} is not one of the EDA tools: {', '.join(_OWNERS)}")
    tool = locate(_OWNERS[name])
    if tool.pinned:
        install.install()
    path = _companion(tool, name)
    if not path.exists():
        advice = "run `upn setup --force`" if tool.pinned else "set UPN_TOOLS=pinned to use the pinned tools"
        raise RunError(f"{path} is missing: {advice}")
    return path


def tool_identity(name: str) -> str:
    """Names one installation of a tool, for the key of what it builds."""
    tool = locate(_OWNERS[name])
    return f"{tool.path.resolve()} {tool.version}"


def tool_env(*names: str) -> dict[str, str]:
    """An environment in which the named tools (by default all) run by name, as does this Python."""
    programs: dict[str, str] = {}
    tools = [locate(_OWNERS[name]) for name in names or TOOLS]
    env = dict(os.environ)
    for tool in tools:
        find_tool(tool.name)
        for program in (tool.name, *_REQUIREMENTS[tool.name].companions):
            programs[program] = str(_companion(tool, program))
        if tool.pinned and tool.name == "verilator":
            env.pop("VERILATOR_ROOT", None)
            # A minimal system's Perl lacks modules that Verilator's driver needs.
            programs |= {helper: str(tool.path.with_name(helper)) for helper in ("perl", "make")}

    def link(folder: Path) -> None:
        for program, target in programs.items():
            (folder / program).symlink_to(target)

    # Links put the chosen programs first without the rest of the prefix, which has its own Python.
    search = [str(cached("bin", [programs], link)), str(Path(sys.executable).parent), *os.get_exec_path()]
    if any(tool.pinned for tool in tools):
        search.append(str(install.pinned_prefix() / "bin"))
    env["PATH"] = os.pathsep.join(dict.fromkeys(search))
    # An outer make's flags and variables, such as SIM=, must not steer Verilator's makefiles.
    for inherited in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "MAKEOVERRIDES"):
        env.pop(inherited, None)
    env.setdefault("OBJCACHE", "ccache" if shutil.which("ccache", path=env["PATH"]) else "")
    env.setdefault("CCACHE_DIR", str(cache_root() / "ccache"))
    env.setdefault("CCACHE_SLOPPINESS", "pch_defines,time_macros,include_file_mtime,include_file_ctime")
    return env


def _companion(tool: Tool, program: str) -> Path:
    return tool.path if program == tool.name else tool.path.resolve().with_name(program)


@cache
def _examine(name: str, path: Path, search: str, *, any_version: bool) -> tuple[str, str | None]:
    """The version of the program at `path`, and what makes it unsuitable, if anything."""
    needs = _REQUIREMENTS[name]
    match = re.search(r"\d+\.\d+", _ask(path, needs.version_flag))
    if match is None:
        return "", f"{path} does not report a version"
    version = match[0]
    if version not in needs.tested and not any_version:
        tested = ", ".join(needs.tested)
        return version, f"{path} is version {version}, not a tested one ({tested}); UPN_TOOLS=path takes it"
    if name == "verilator":
        for program in ("make", _compiler_of(path)):
            if shutil.which(program, path=search) is None:
                return version, f"{path} needs {program}, which is not on PATH"
    return version, None


def _compiler_of(verilator: Path) -> str:
    makefile = Path(_ask(verilator, "--getenv", "VERILATOR_ROOT").strip(), "include", "verilated.mk")
    match = re.search(r"^CXX\s*=\s*(\S+)", makefile.read_text(), re.MULTILINE) if makefile.is_file() else None
    return match[1] if match else "g++"


def _ask(program: Path, *arguments: str) -> str:
    try:
        return subprocess.run(
            [program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=60
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
