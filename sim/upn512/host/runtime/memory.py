"""An xPU's address space: the regions that others may reach."""

from bisect import bisect_right, insort
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from upn512.protocol import InputError
from upn512.protocol.config import ceil_div
from upn512.protocol.transport import MAX_TRANSFER_BYTES, Status

from .checks import truth, whole_number

Bytes = NDArray[np.uint8]
Data = bytes | bytearray | memoryview | NDArray[Any]

_PAGE = 4096
_ADDRESSES = 1 << 64


def as_array(data: Data) -> NDArray[Any]:
    """`data` as an array. Nothing is copied, so its size can be checked before memory is spent on it."""
    if isinstance(data, bytes | bytearray):
        return np.frombuffer(data, np.uint8)
    if isinstance(data, memoryview):
        data = np.asarray(data)
    if not isinstance(data, np.ndarray | np.generic) or data.dtype.hasobject or not data.dtype.itemsize:
        raise InputError(f"expected bytes or a NumPy array of numbers, not {type(data).__name__}")
    return np.asarray(data)


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The same type in the machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder()


def is_plain(array: NDArray[Any]) -> bool:
    """Whether `as_bytes` gives a view of the array, and not a copy."""
    return array.flags.c_contiguous and array.dtype.isnative


def as_bytes(data: Data) -> Bytes:
    """The bytes of `data` in C order with little-endian elements: a view if it already is so."""
    array = as_array(data)
    return np.ascontiguousarray(array, native(array.dtype)).reshape(-1).view(np.uint8)


def _view_of(buffer: Data) -> Bytes:
    if not is_plain(as_array(buffer)):
        raise InputError("a buffer must be C-contiguous and in the machine's byte order")
    return as_bytes(buffer)


def writable_bytes(buffer: Data) -> Bytes:
    """A view through which `buffer` can be filled."""
    view = _view_of(buffer)
    if not view.flags.writeable:
        raise InputError("a buffer must be writable")
    return view


class Address(NamedTuple):
    """A place in the memory of the xPU whose number is `port`."""

    port: int
    address: int

    def at(self, offset: int) -> "Address":
        """The place `offset` bytes further on."""
        return Address(self.port, self.address + whole_number("an offset", offset, -_ADDRESSES, _ADDRESSES))


@dataclass(frozen=True, eq=False)
class Region:
    """Registered memory: `array` as its owner gave it, and `data` as a view of its bytes."""

    port: int
    address: int
    array: NDArray[Any]
    data: Bytes
    writable: bool

    def __repr__(self) -> str:
        return f"<Region of {self.size} bytes at {self.address:#x} on xPU {self.port}>"

    @property
    def size(self) -> int:
        """Bytes in the region."""
        return len(self.data)

    def at(self, offset: int) -> Address:
        """The place `offset` bytes into the region. Its owner checks every access."""
        return Address(self.port, self.address).at(offset)


class Memory:
    """Regions never touch and addresses are never used twice, so a stray access finds nothing."""

    def __init__(self, xpu: int) -> None:
        self._xpu = xpu
        self._regions: list[Region] = []
        self._next_address = _PAGE

    def register(self, array: NDArray[Any] | int, *, writable: bool = True) -> Region:
        """Make an array, or that many new zero bytes, reachable. The array is not copied."""
        size = array.nbytes if isinstance(array, np.ndarray) else array
        if not isinstance(size, int | np.integer) or not 0 <= size <= MAX_TRANSFER_BYTES:
            raise InputError(
                f"a region is an array or a size, of 0 to {MAX_TRANSFER_BYTES} bytes, not {size!r}"
            )
        if not isinstance(array, np.ndarray):
            array = np.zeros(size, np.uint8)
        writable = truth("writable", writable)
        view = writable_bytes(array) if writable else _view_of(array)
        region = Region(self._xpu, self._place(len(view)), array, view, writable)
        insort(self._regions, region, key=lambda each: each.address)
        return region

    def _place(self, size: int) -> int:
        """The address of a new region."""
        address = self._next_address
        self._next_address += (ceil_div(size, _PAGE) + 1) * _PAGE
        return address

    def deregister(self, region: Region) -> None:
        """Make a region unreachable."""
        if not isinstance(region, Region) or region not in self._regions:
            raise InputError(f"{region!r} is not registered on xPU {self._xpu}")
        self._regions.remove(region)

    def find(self, address: int, size: int, *, write: bool) -> Bytes | Status:
        """The bytes at an address if one region holds them all, or why they cannot be had."""
        index = bisect_right(self._regions, address, key=lambda region: region.address) - 1
        if index < 0 or address + size > self._regions[index].address + self._regions[index].size:
            return Status.OUTSIDE_REGION
        region = self._regions[index]
        if write and not region.writable:
            return Status.READ_ONLY
        return region.data[address - region.address :][:size]
