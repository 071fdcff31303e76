"""All of an xPU's address space, of which a test touches a few pages."""

from collections.abc import Iterator
from random import Random

import numpy as np

from upn512.host.runtime.memory import Bytes
from upn512.protocol.xpu.config import ADDRESS_BITS

from ..buses import XpuBuses

_PAGE = 4096


def wide(random: Random, bits: int) -> int:
    """A random number. Every other one is just below a round one, so that a sum carries far."""
    value = random.getrandbits(bits)
    if random.random() < 0.5:
        value |= (1 << random.randint(1, bits)) - 1
        value = max(0, value - random.randrange(64))
    return value


def flipped(random: Random, value: int, bits: int, lowest: int = 0) -> int:
    """`value` with one of its low `bits` inverted, from `lowest` on."""
    return value ^ 1 << random.randrange(lowest, bits)


class Pages:
    """The DMA's memory, and what it should hold. A page begins as noise. The DMA fails in any other."""

    def __init__(self, buses: XpuBuses, random: Random) -> None:
        self._buses, self._random = buses, random
        self._actual = buses.memory.arrays
        self._wanted: dict[int, Bytes] = {}
        self._taken: list[range] = []

    def allocate(self, size: int, alignment: int = 1) -> int:
        """The address of `size` bytes that nothing else uses."""
        while True:
            start = wide(self._random, ADDRESS_BITS) // alignment * alignment
            span = range(start, start + size + 1)
            apart = all(span.stop <= other.start or other.stop <= span.start for other in self._taken)
            if apart and span.stop <= 1 << ADDRESS_BITS:
                self._taken.append(span)
                return start

    def _views(self, pages: dict[int, Bytes], address: int, size: int) -> Iterator[Bytes]:
        for page in range(address - address % _PAGE, address + size, _PAGE):
            if page not in self._wanted:
                self._wanted[page] = np.frombuffer(self._random.randbytes(_PAGE), np.uint8).copy()
                self._buses.map(page, self._wanted[page].copy())
            yield pages[page][max(0, address - page) : address + size - page]

    def _fill(self, pages: dict[int, Bytes], address: int, data: bytes) -> None:
        for view in self._views(pages, address, len(data)):
            view[:], data = memoryview(data[: len(view)]), data[len(view) :]

    def read(self, address: int, size: int) -> bytes:
        """What is there now."""
        return b"".join(view.tobytes() for view in self._views(self._actual, address, size))

    def write(self, address: int, data: bytes) -> None:
        """As software would."""
        self._fill(self._actual, address, data)
        self.expect(address, data)

    def expect(self, address: int, data: bytes) -> None:
        """The design is to write this."""
        self._fill(self._wanted, address, data)

    def check(self) -> None:
        """The design has written what it was to, and nothing else."""
        wrong = [
            f"{page + np.flatnonzero(wanted != self._actual[page])[0]:#x}"
            for page, wanted in self._wanted.items()
            if not np.array_equal(wanted, self._actual[page])
        ]
        self._buses.compare("the addresses of wrong bytes in memory", [], wrong)
