"""One switch's registers, by name."""

from collections.abc import Iterable, Mapping

from upn512.protocol import SwitchConfig
from upn512.protocol.registers import global_address, global_registers, port_register_address, port_registers
from upn512.protocol.shim import decode_bitmap

from ..interface.hardware import Switches

_WORD_BITS = 32
_WORD_MASK = (1 << _WORD_BITS) - 1


def mask_of(ports: Iterable[int]) -> int:
    """A set of ports as a register holds it."""
    return sum(1 << port for port in set(ports))


def ports_of(mask: int) -> tuple[int, ...]:
    """The ports in a register's value."""
    return decode_bitmap(mask.to_bytes(mask.bit_length() // 8 + 1, "little"))


class Bus:
    """Every access takes cycles, and raises `RunError` if the switch does not answer."""

    def __init__(self, switches: Switches, config: SwitchConfig, plane: int, switch: int = 0) -> None:
        self._switches = switches
        self._switch = switch
        self._plane = plane
        self._global = global_registers(config)
        self._port = port_registers(config)

    def read(self, name: str, port: int | None = None) -> int:
        """A port's register, or with no port a global one."""
        register = self._global[name] if port is None else self._port[name]
        addresses = (
            global_address(register, word) if port is None else port_register_address(register, port, word)
            for word in range(register.words)
        )
        return sum(
            self._switches.read(self._plane, at, self._switch) << _WORD_BITS * word
            for word, at in enumerate(addresses)
        )

    def write(self, name: str, value: int) -> None:
        """Write a global register."""
        register = self._global[name]
        for word in range(register.words):
            self._switches.write(
                self._plane,
                global_address(register, word),
                value >> _WORD_BITS * word & _WORD_MASK,
                self._switch,
            )

    def irq(self) -> bool:
        """The level of the `irq` pin, which takes no cycles."""
        return self._switches.irq(self._plane, self._switch)

    def select(self, ports: Iterable[int]) -> None:
        """Choose the ports that `write_selected` reaches."""
        self.write("select", mask_of(ports))

    def write_selected(self, values: Mapping[str, int]) -> None:
        """Write registers of all selected ports, in order."""
        for name, value in values.items():
            self._switches.write(
                self._plane, port_register_address(self._port[name], None), value, self._switch
            )

    def command(self, name: str, **fields: int) -> None:
        """Write a register of all selected ports by its fields."""
        self.write_selected({name: self._port[name].pack(**fields)})
