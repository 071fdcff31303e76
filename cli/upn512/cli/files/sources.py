"""A list of Verilog files, as `upn generate` writes one."""

import re
from pathlib import Path

from upn512.protocol import InputError

from .access import decode, reading

MAX_LIST_BYTES = 1 << 20


def read_file_list(path: Path) -> tuple[Path, ...]:
    """The files that a list names, one to a line and relative to it. A folder stands for its `files.f`."""
    if path.is_dir():
        path = path / "files.f"
    with reading(path, MAX_LIST_BYTES) as file:
        lines = (re.sub(r"(^|\s)(//|#).*", "", line).strip() for line in decode(file.read()).split("\n"))
        sources = [path.parent / line for line in lines if line]
        if not sources:
            raise InputError("it lists no file")
        if missing := [source for source in sources if not source.is_file()]:
            raise InputError(f"it lists {str(missing[0])[:200]!r}, which is not a file")
        if len({source.name for source in sources}) < len(sources):
            raise InputError("two of its files have the same name")
    return tuple(source.absolute() for source in sources)
