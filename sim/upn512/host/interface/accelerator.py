"""What a driver can see of an xPU in RTL: its memory, its registers, its load/store bus and its interrupt."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ..runtime.memory import Bytes

Ended = Callable[[int, bytes], object]
"""Called when an access has ended, with its status and the words that it read."""


class Burst(NamedTuple):
    """An incrementing burst of 64-bit beats. Without `data` it is a read."""

    address: int
    beats: int
    user: int
    priority: int
    data: bytes | None = None
    strobes: bytes = b""


class Accelerator(Protocol):
    """Accesses to each bus happen in the order of the calls, and take cycles."""

    on_interrupt: Callable[[], object]
    """Called now and then while `irq` is high."""
    offered: Callable[[], object]
    """Tells whoever measures that work which makes frames has been handed over."""

    def map(self, address: int, array: Bytes) -> None:
        """Make an array the xPU's memory from `address` on, which is a multiple of 4 KiB."""

    def unmap(self, address: int) -> None:
        """Undo a `map`. The DMA then gets errors there."""

    def write(self, address: int, value: int, then: Ended | None = None) -> None:
        """Write a register's word."""

    def read(self, addresses: Sequence[int], then: Ended) -> None:
        """Read registers' words, one after the other."""

    def access(self, burst: Burst, then: Ended) -> None:
        """Load or store. An atomic reads its old word."""

    def serve(self) -> None:
        """Make the calls that are due. The engine does so whenever time has passed."""
