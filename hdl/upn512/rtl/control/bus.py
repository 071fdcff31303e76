"""The register bus between the AXI4-Lite slave and the ports."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data
from amaranth.utils import exact_log2

from upn512.protocol.registers import PAGE_BYTES, Access, Register
from upn512.protocol.shim import FIELDS

WORD_BITS = exact_log2(PAGE_BYTES // 4)

AccessLayout = data.StructLayout({"data": 32, "word": WORD_BITS, "write": 1})
"""One access. It stays as it is from the pulse that selects a port until no port is busy."""

SharedLayout = data.StructLayout(
    {
        "bind_generation": FIELDS["generation"].bits,
        "bind_epoch": FIELDS["epoch"].bits,
        "shim_ethertype": FIELDS["ethertype"].bits,
    }
)
"""The global settings that every port sees."""


def words_of(register: Register) -> range:
    """The word addresses of a register in its page."""
    return range(register.offset // 4, register.offset // 4 + register.words)


def allowed(registers: dict[str, Register], access: Any) -> Any:
    """Whether a page has a register that takes this access."""
    readable = [
        word for register in registers.values() if register.access.readable for word in words_of(register)
    ]
    writable = [
        word for register in registers.values() if register.access.writable for word in words_of(register)
    ]
    return Mux(access.write, access.word.matches(*writable), access.word.matches(*readable))


class RegisterPage:
    """The settings and the read multiplexer of one page.

    `page[name]` is a register's value. The page drives settings and constants, and its user the rest.
    """

    def __init__(
        self, m: Module, registers: dict[str, Register], access: Any, go: Any, read_data: Any
    ) -> None:
        self._registers, self._access, self._go = registers, access, go
        self._values: dict[str, Any] = {}
        for register in registers.values():
            if register.access is Access.CONSTANT:
                self._values[register.name] = Const(register.reset, register.bits)
            elif register.access not in (Access.COMMAND, Access.COUNTER):
                self._values[register.name] = Signal(register.bits, init=register.reset, name=register.name)
        parts = [
            (registers[name].access, word, value[32 * index : 32 * index + 32])
            for name, value in self._values.items()
            for index, word in enumerate(words_of(registers[name]))
        ]
        with m.If(go):
            with m.If(access.write):
                for usage, word, part in parts:
                    if usage is Access.SETTING:
                        with m.If(access.word == word):
                            m.d.sync += part.eq(access.data)
            with m.Switch(access.word):
                for _, word, part in parts:
                    with m.Case(word):
                        m.d.sync += read_data.eq(part)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def struct(self, layout: data.StructLayout) -> Any:
        """The registers named like the members of `layout`, as one value."""
        return Cat(self[name] for name in layout.members)

    def written(self, name: str) -> Any:
        """High in the cycle in which a one-word register is written."""
        return self._go & self._access.write & (self._access.word == words_of(self._registers[name]).start)

    def argument(self, name: str, field: str) -> Any:
        """A field of the word being written to a register."""
        found = next(item for item in self._registers[name].fields if item.name == field)
        return self._access.data[found.low : found.low + found.bits]
