"""The files behind the paths that a user gives, which may be compressed, or be folders or archives."""

import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from upn512.protocol import InputError

from ..access import reading
from ..values import format_size
from .job import within

MAX_FILE_BYTES = 1 << 30
"""As stored, and once unpacked."""

_ENDINGS = ((".et",), (".json",), (".txt", ".csv"))
"""Of a folder or an archive, only the files with the first of these endings that it holds are read."""


class Source(NamedTuple):
    name: str
    data: bytes


def read_sources(paths: Iterable[Path]) -> Iterator[Source]:
    """The contents of each file in turn, so that only one is in memory."""
    for path in paths:
        if path.is_dir():
            with within(str(path)):
                names = _chosen(each.name for each in path.glob("*") if each.is_file())
            yield from read_sources(path / name for name in names)
            continue
        with reading(path, MAX_FILE_BYTES) as file, _unpacking():
            yield from _unpacked(str(path), file)


def _unpacked(name: str, file: IO[bytes]) -> Iterator[Source]:
    file = _decompressed(file)
    start = file.read(512)
    file.seek(0)
    if start.startswith(b"PK\3\4"):
        with zipfile.ZipFile(file) as folder:
            for member in _chosen(folder.namelist()):
                yield Source(f"{name}/{member}", _contents(io.BytesIO(_contents(folder.open(member)))))
    elif start[257:262] == b"ustar":
        with tarfile.open(fileobj=file, mode="r:") as archive:
            members = {member.name: member for member in archive if member.isfile()}
            for member in _chosen(members):
                if content := archive.extractfile(members[member]):
                    yield Source(f"{name}/{member}", _contents(content))
    else:
        yield Source(name, _contents(file))


def _decompressed(file: IO[bytes]) -> IO[bytes]:
    magic = file.read(2)
    file.seek(0)
    return gzip.GzipFile(fileobj=file) if magic == b"\x1f\x8b" else file  # type: ignore[return-value]


def _contents(file: IO[bytes]) -> bytes:
    file, content = _decompressed(file), io.BytesIO()
    while block := file.read(1 << 20):
        content.write(block)
        if content.tell() > MAX_FILE_BYTES:
            raise InputError(f"unpacked, it is larger than the limit of {format_size(MAX_FILE_BYTES)}")
    return content.getvalue()


def _chosen(names: Iterable[str]) -> list[str]:
    visible = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    for endings in _ENDINGS:
        if chosen := [name for name in visible if name.lower().removesuffix(".gz").endswith(endings)]:
            return chosen
    raise InputError("it holds no .et, .json, .txt or .csv file")


@contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise InputError(f"it is damaged or cut short: {error}") from error
    except RuntimeError as error:  # zipfile's word for encryption, and for methods that it lacks
        raise InputError(f"it cannot be unpacked: {error}") from error
