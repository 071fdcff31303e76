"""Where the per-user cache is, and how processes take turns in it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from upn512.protocol.errors import RunError


def cache_root() -> Path:
    """The per-user cache: `UPN_CACHE_DIR`, or the platform's usual place."""
    from platformdirs import user_cache_path

    return _from_environment("UPN_CACHE_DIR") or user_cache_path("upn512")


def tools_root() -> Path:
    """Where the pinned tools are installed: `UPN_TOOLS_DIR`, or a folder of the cache."""
    return _from_environment("UPN_TOOLS_DIR") or cache_root() / "tools"


def builds_root() -> Path:
    """Where build products are kept."""
    return cache_root() / "builds"


def require_no_spaces(folder: Path) -> None:
    """Refuse a folder that Verilator's makefiles cannot work in."""
    if any(character.isspace() for character in str(folder)):
        raise RunError(f"Verilator cannot build under '{folder}': set UPN_CACHE_DIR to a path without spaces")


@contextmanager
def exclusive(entry: Path, what: str) -> Iterator[None]:
    """Hold the lock on a cache entry. The system releases it if the holder dies."""
    from filelock import FileLock, Timeout

    lock = FileLock(entry.with_name(entry.name + ".lock"))
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            print(f"Waiting for another process to finish {what}", file=sys.stderr)
            lock.acquire(poll_interval=0.25)
    except OSError as error:
        raise RunError(
            f"cannot write to the cache {entry.parent}: {error.strerror}; set UPN_CACHE_DIR to another folder"
        ) from error
    try:
        yield
    finally:
        lock.release()


def _from_environment(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else None
