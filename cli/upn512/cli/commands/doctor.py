"""Report which EDA tools are used, and check that each starts and can load Python. Installs nothing."""

import platform
from argparse import ArgumentParser, Namespace

from upn512.cli.printing import table
from upn512.cli.report import Report
from upn512.protocol import RunError
from upn512.tools import TOOLS, Tool, cache_root, locate, run_tool, tool_env
from upn512.tools.install import is_installed
from upn512.tools.libpython import require_libpython


def add_arguments(parser: ArgumentParser) -> None:
    """There are none but `--json`."""


def run(args: Namespace) -> Report:
    tools = [locate(name) for name in TOOLS]
    rows = [
        (tool.name, tool.version, "pinned" if tool.pinned else "PATH", tool.path if tool.ready else "missing")
        for tool in tools
    ]
    notes = [f"Not used: {tool.passed_over}." for tool in tools if tool.passed_over]
    if not all(tool.ready for tool in tools) and not is_installed():
        notes.append("`upn setup` installs the missing tools, as does the first command that needs them.")
    faults = [
        f"{fault}; `upn setup --force` installs the tools afresh" for fault in map(_fault, tools) if fault
    ]
    try:
        libpython = require_libpython()
    except RunError as error:
        libpython = None
        faults.append(str(error))
    data = {
        "tools": {tool.name: str(tool.path) if tool.ready else None for tool in tools},
        "versions": {tool.name: tool.version if tool.ready else None for tool in tools},
        "cache": str(cache_root()),
        "python": platform.python_version(),
        "libpython": libpython,
        "notes": notes,
    }
    text = "\n".join([table(("tool", "version", "from", "path"), rows), "", f"Cache: {cache_root()}", *notes])
    return Report(data, text, faults[0] if faults else None)


def _fault(tool: Tool) -> str | None:
    # A tool on PATH has answered already, or it would not have been chosen.
    if not tool.pinned or not is_installed():
        return None
    if not tool.ready:
        return f"{tool.path} is missing"
    try:
        run_tool([tool.path, "-V"], env=tool_env(tool.name), timeout=60)
    except RunError as error:
        return str(error)
    return None
