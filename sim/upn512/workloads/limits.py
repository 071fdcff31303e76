"""Refusing work that would not fit in this machine's memory."""

import os
from pathlib import Path

from upn512.protocol import InputError

from .values import format_size

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_bytes() -> int:
    """The machine's memory, or its container's share if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in _CONTAINER_LIMITS:
        try:
            limits.append(int(Path(name).read_text()))
        except (OSError, ValueError):
            continue
    return min(limits)


def check_memory(needed: int, what: str) -> None:
    """Refuse `what` if the bytes that it needs are more than the machine has."""
    if needed > (available := memory_bytes()):
        raise InputError(
            f"{what} needs about {format_size(needed)} of memory, and there is {format_size(available)}"
        )
