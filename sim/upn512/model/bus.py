"""Decoding of register addresses."""

from collections.abc import Iterable
from typing import NamedTuple

from upn512.protocol import RunError, SwitchConfig
from upn512.protocol.registers import (
    FIRST_PORT_PAGE,
    GLOBAL_PAGE,
    PAGE_BYTES,
    SELECTED_PAGE,
    Register,
    address_bits,
    global_registers,
    port_registers,
)

WORD_BITS = 32
WORD_MASK = (1 << WORD_BITS) - 1


class BusError(RunError):
    """The switch answers SLVERR."""


class Location(NamedTuple):
    """One word of a register."""

    page: int
    register: Register
    shift: int
    """The place of the word's lowest bit in the register."""

    def extract(self, value: int) -> int:
        """This word of the register's value."""
        return (value & (1 << self.register.bits) - 1) >> self.shift & WORD_MASK

    def merge(self, old: int, word: int) -> int:
        """The register's value after a write to this word."""
        return (old & ~(WORD_MASK << self.shift) | word << self.shift) & (1 << self.register.bits) - 1


class AddressMap:
    """Finds the register behind an address, or raises `BusError`."""

    def __init__(self, config: SwitchConfig) -> None:
        self._span = 1 << address_bits(config)
        self._pages = FIRST_PORT_PAGE + config.ports
        self._global = _by_offset(global_registers(config).values())
        self._port = _by_offset(port_registers(config).values())

    def split(self, address: int) -> tuple[int, int]:
        """The page and the offset, whatever the switch's base (R6)."""
        return divmod(address % self._span, PAGE_BYTES)

    def for_read(self, address: int) -> Location:
        location = self._find(address)
        if location.page == SELECTED_PAGE or not location.register.access.readable:
            raise BusError(f"{location.register.name} at {address:#x} cannot be read")
        return location

    def for_write(self, address: int) -> Location:
        location = self._find(address)
        if not location.register.access.writable:
            raise BusError(f"{location.register.name} at {address:#x} cannot be written")
        return location

    def _find(self, address: int) -> Location:
        page, offset = self.split(address)
        words = self._global if page == GLOBAL_PAGE else self._port
        if not 0 <= page < self._pages or offset not in words:
            raise BusError(f"there is no register at {address:#x}")
        return Location(page, *words[offset])


def _by_offset(registers: Iterable[Register]) -> dict[int, tuple[Register, int]]:
    return {
        register.offset + 4 * word: (register, WORD_BITS * word)
        for register in registers
        for word in range(register.words)
    }
