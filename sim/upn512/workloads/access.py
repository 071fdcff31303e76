"""Opening input and checking output, with refusals that name the file and the cause."""

import math
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from charset_normalizer import from_bytes

from upn512.protocol import InputError

from .values import format_size, suggestion

# Keys and numbers are ASCII, so another code page can stand in for one that only comments use.
_ENCODINGS = [
    *("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"),
    *("gb2312", "big5", "cp932", "cp949", "cp1251", "koi8_r"),
]


@contextmanager
def reading(path: Path, limit: int) -> Iterator[BinaryIO]:
    """Open a file or pipe of at most `limit` bytes as a seekable file. Errors are prefixed with its name."""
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
    """A file's text, with its line ends made `\\n`."""
    # There is no threshold, since keys, numbers and punctuation score badly as prose.
    matches = from_bytes(data, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    text = str(matches.best())
    if "\0" in text:
        raise InputError("it is not a text file")
    # Joined files have byte-order marks on later lines too. Ctrl-Z is DOS's end of file.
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
