"""An RTL xPU's memory: where its arrays are, and which of them its peers may reach."""

from bisect import bisect_right, insort
from typing import Any

from numpy.typing import NDArray

from upn512.protocol import InputError
from upn512.protocol.config import ceil_div
from upn512.protocol.xpu.config import ADDRESS_BITS, OFFSET_BITS, REGION_BITS
from upn512.protocol.xpu.registers import REGION_ENTRY, Table

from ..interface.accelerator import Accelerator
from ..runtime.memory import Bytes, Memory, Region
from .registers import Registers

_PAGE = 4096
_REGIONS = 1 << REGION_BITS


class AddressSpace:
    """Gives each array pages of its own. An address is used again only after all others have been."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._next = _PAGE
        self._spans: list[tuple[int, int]] = []

    def map(self, array: Bytes) -> int:
        """The address from which the DMA reaches an array, until `unmap`."""
        size = (ceil_div(len(array), _PAGE) + 1) * _PAGE
        while True:
            if self._next + size > 1 << ADDRESS_BITS:
                self._next = _PAGE
            before = bisect_right(self._spans, (self._next + size, 0))
            if not before or self._spans[before - 1][1] <= self._next:
                break
            self._next = self._spans[before - 1][1]
        address, self._next = self._next, self._next + size
        insort(self._spans, (address, address + size))
        self._accelerator.map(address, array)
        return address

    def unmap(self, address: int) -> None:
        """Undo a `map`."""
        del self._spans[bisect_right(self._spans, (address, 0))]
        self._accelerator.unmap(address)


class RegionTable(Memory):
    """A region's address is its entry in the hardware's table. The entries are used in turn."""

    def __init__(self, xpu: int, space: AddressSpace, registers: Registers) -> None:
        super().__init__(xpu)
        self._space = space
        self._registers = registers
        self._bases: dict[int, int] = {}
        self._entry = 0

    def register(self, array: NDArray[Any] | int, *, writable: bool = True) -> Region:
        region = super().register(array, writable=writable)
        self._bases[self._entry] = base = self._space.map(region.data)
        self._write(self._entry, base=base, size=region.size, valid=1, writable=region.writable)
        return region

    def deregister(self, region: Region) -> None:
        super().deregister(region)
        self._write(region.address >> OFFSET_BITS)
        self._space.unmap(self._bases.pop(region.address >> OFFSET_BITS))

    def _place(self, size: int) -> int:
        if len(self._bases) == _REGIONS - 1:
            raise InputError(f"an xPU in RTL has at most {_REGIONS - 1} regions: deregister some")
        turn = (self._entry + step for step in range(1, _REGIONS + 1))
        self._entry = next(entry for each in turn if (entry := each % _REGIONS) and entry not in self._bases)
        return self._entry << OFFSET_BITS

    def _write(self, entry: int, **fields: int) -> None:
        self._registers.write_table(Table.WRITE_REGION, entry, REGION_ENTRY, **fields)
        self._registers.flush()
