"""Writing a file so that it is either whole or as it was."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path of the same name, which takes `path`'s place if the block succeeds.

    A symbolic link is followed, an existing file keeps its permissions, and a device or pipe is
    written to directly.
    """
    if path.exists() and not path.is_file():
        yield path
        return
    target = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".upn-", dir=target.parent) as folder:
        scratch = Path(folder, path.name)
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)


def write_atomically(path: Path, data: str | bytes) -> None:
    """Replace `path` with `data`; text is written as UTF-8."""
    with replacing(path) as scratch:
        scratch.write_bytes(data.encode() if isinstance(data, str) else data)
