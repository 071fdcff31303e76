"""Writes generated files into a folder that may hold an earlier set, and its user's own files."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from upn512.export.verilog import FILE_LIST
from upn512.protocol import InputError, RunError
from upn512.tools import write_atomically

MANIFEST = "generated.sha256"
"""Lists what was generated, in the format of sha256sum. Only such files are ever replaced or removed."""

_ENTRY = re.compile(r"([0-9a-f]{64}) [ *]((?:\w+/)?\w[\w.]*)", re.ASCII)


def check_folder(folder: Path) -> None:
    """Refuse a path that cannot become a folder. Changes nothing."""
    try:
        nearest = next(
            path for path in (folder, *folder.absolute().parents) if path.exists() or path.is_symlink()
        )
    except OSError as error:
        raise InputError(f"cannot write into {folder}: {error.strerror}") from error
    if not nearest.is_dir():
        raise InputError(f"cannot write into {folder}: {nearest} is not a folder")


def replace_folder(folder: Path, files: Mapping[str, str]) -> None:
    """Make `files` the generated contents of `folder`, or refuse and change nothing."""
    fresh = {name: _digest(text.encode()) for name, text in files.items()}
    try:
        known = _read_manifest(folder)
        for name, digest in fresh.items():
            check_folder((folder / name).parent)
            known[name].add(digest)
        present = {name: _digest_of(folder / name) for name in known if (folder / name).exists()}
        if foreign := [name for name, digest in present.items() if digest not in known[name]]:
            others = f" (nor {len(foreign) - 1} more)" if len(foreign) > 1 else ""
            raise InputError(
                f"{folder / foreign[0]} is not as `upn generate` wrote it{others}: "
                "move it away, or choose another folder"
            )
        folder.mkdir(parents=True, exist_ok=True)
        # Until the end the manifest lists both sets and there is no file list, so an interrupted run
        # cannot be built by mistake, and the next run finishes it.
        _write_manifest(folder, ((name, digest) for name in known for digest in sorted(known[name])))
    except OSError as error:
        raise InputError(f"cannot write into {folder}: {error.strerror}") from error

    try:
        (folder / FILE_LIST).unlink(missing_ok=True)
        for name in present.keys() - fresh.keys():
            (folder / name).unlink()
            if "/" in name:
                with suppress(OSError):
                    (folder / name).parent.rmdir()
        for name in sorted(files, key=lambda name: name == FILE_LIST):
            path, data = folder / name, files[name].encode()
            if not path.exists() or path.read_bytes() != data:  # an unchanged file keeps its time, for make
                path.parent.mkdir(exist_ok=True)
                write_atomically(path, data)
        _write_manifest(folder, fresh.items())
    except OSError as error:
        raise RunError(f"could not finish writing {folder}: {error.strerror}") from error


def _digest(data: bytes) -> str:
    # A checkout on Windows changes line ends, which is not an edit.
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def _digest_of(path: Path) -> str | None:
    return _digest(path.read_bytes()) if path.is_file() else None


def _read_manifest(folder: Path) -> defaultdict[str, set[str]]:
    known = defaultdict(set)
    if (folder / MANIFEST).exists():
        for line in (folder / MANIFEST).read_text(encoding="utf-8-sig", errors="replace").splitlines():
            if entry := _ENTRY.fullmatch(line):
                known[entry[2]].add(entry[1])
            elif line.strip():
                raise InputError(f"{folder / MANIFEST} is not as `upn generate` wrote it: move it away")
    return known


def _write_manifest(folder: Path, entries: Iterable[tuple[str, str]]) -> None:
    write_atomically(folder / MANIFEST, "".join(f"{digest}  {name}\n" for name, digest in sorted(entries)))
