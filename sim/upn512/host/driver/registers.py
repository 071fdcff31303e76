"""An RTL xPU's registers by name."""

from collections.abc import Callable, Mapping, Sequence

from upn512.protocol.link import pack_fields
from upn512.protocol.xpu.config import XpuConfig
from upn512.protocol.xpu.registers import Table, xpu_registers

from ..interface.accelerator import Accelerator
from ..runtime.loop import Loop

_WORD = (1 << 32) - 1
_PATIENCE = 8


class Registers:
    """Writes are posted. All accesses happen in the order of the calls."""

    def __init__(self, accelerator: Accelerator, config: XpuConfig, loop: Loop) -> None:
        self._accelerator = accelerator
        self._loop = loop
        self.config = config
        self.map = xpu_registers(config)
        self._written: dict[int, int] = {}

    def write(self, name: str, value: int) -> None:
        """Write a register from its highest word down, so that a link's enables come last."""
        register = self.map[name]
        for word in reversed(range(register.words)):
            self._accelerator.write(register.offset + 4 * word, value >> 32 * word & _WORD)

    def set(self, name: str, value: int) -> None:
        """Write those words of a setting that have changed."""
        register = self.map[name]
        for word in reversed(range(register.words)):
            address, bits = register.offset + 4 * word, value >> 32 * word & _WORD
            if self._written.get(address) != bits:
                self._written[address] = bits
                self._accelerator.write(address, bits)

    def command(self, name: str, **fields: int) -> None:
        """Write a register that has fields."""
        self.write(name, self.map[name].pack(**fields))

    def write_table(self, table: Table, index: int, layout: Mapping[str, int], **entry: int) -> None:
        """Write one entry of a table."""
        self.set("table_data", pack_fields(layout, dict.fromkeys(layout, 0) | entry))
        self.command("table_command", table=table, index=index)

    def read(self, names: Sequence[str], then: Callable[[dict[str, int]], object]) -> None:
        """Call back with the registers' values."""
        registers = [self.map[name] for name in names]

        def ended(_status: int, words: bytes) -> None:
            values, start = {}, 0
            for register in registers:
                values[register.name] = int.from_bytes(words[start : start + 4 * register.words], "little")
                start += 4 * register.words
            then(values)

        self._accelerator.read(
            [each.offset + 4 * word for each in registers for word in range(each.words)], ended
        )

    def flush(self) -> None:
        """Let time pass until the accesses so far have ended. Inside a task or a callback it cannot."""
        ended: list[object] = []
        self.read(["identity"], ended.append)
        before = -1
        while not ended and before != self._loop.now:
            before = self._loop.now
            self._loop.pass_time(_PATIENCE)
