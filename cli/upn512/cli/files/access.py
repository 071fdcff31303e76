"""Opening input and checking output, with refusals that name the file and the cause."""

import codecs
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from upn512.cli.values import format_size, suggestion
from upn512.protocol import InputError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@contextmanager
def reading(path: Path, limit: int) -> Iterator[BinaryIO]:
    """Open a file of at most `limit` bytes, seekably. An `InputError` inside the block gains its name."""
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode):
                _check_size(status.st_size, limit)
                yield file
                return
            # A pipe has no size to check beforehand, and cannot seek.
            with tempfile.TemporaryFile() as copy:
                while block := file.read(1 << 20):
                    copy.write(block)
                    _check_size(copy.tell(), limit)
                copy.seek(0)
                yield copy
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file{_similar_file(path)}") from error
    except OSError as error:
        raise InputError(f"{path}: {(error.strerror or str(error)).lower()}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def decode(data: bytes) -> str:
    """Text in UTF-8, UTF-16, UTF-32 or Windows-1252, with its line ends made `\\n`."""
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    if encoding is None and len(data) >= 2 and (data[0] == 0) != (data[1] == 0):
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding:
            raise InputError(f"it is not text: it starts like {encoding.upper()} but is not") from error
        # Keys and numbers are ASCII, so a wrong guess at a legacy code page can touch only comments.
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError("it is not a text file")
    # Joining files leaves marks at the start of later lines too. Ctrl-Z is DOS's end of file.
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def check_writable(path: Path) -> None:
    """Refuse an output that could not be written, before the work that would fill it. Changes nothing."""
    try:
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        if path.exists() and not path.is_file():
            return
        folder = path.resolve().parent
        if not folder.is_dir():
            raise InputError(f"cannot write {path}: the folder {folder} does not exist")
        with tempfile.TemporaryDirectory(prefix=".upn-", dir=folder) as scratch:
            Path(scratch, path.name).touch()
    except OSError as error:
        raise InputError(f"cannot write {path}: {(error.strerror or str(error)).lower()}") from error


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"it is larger than the limit of {format_size(limit)} for such a file")


def _similar_file(path: Path) -> str:
    try:
        return suggestion(path.name, os.listdir(path.parent)[:2000], cutoff=0.8)
    except OSError:
        return ""
