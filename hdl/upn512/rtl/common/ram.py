"""The one RAM that every block uses."""

from typing import Any

from amaranth.hdl import Const, Module
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out


class Ram(wiring.Component):
    """A RAM with one write port and one read port.

    `read_data` shows the word one cycle after `read_enable` and holds it until the next read. It is
    unknown before the first read, for a word never written, and after a read of the address that is
    written in the same cycle; no user may depend on it then.

    A platform with a `get_ram(ram)` method supplies the storage. The Verilog writer uses that to
    instantiate its wrapper module.

    Members
    -------
    write_enable, write_address, write_data
        The write port.
    read_enable, read_address
        The read port.
    read_data
        The word that was last read.
    """

    def __init__(self, shape: Any, depth: int) -> None:
        if depth < 1:
            raise ValueError(f"a RAM needs at least one word, not {depth}")
        self.shape = shape
        self.depth = max(depth, 2)
        self.checked: Any = Const(1)
        super().__init__(
            {
                "write_enable": In(1),
                "write_address": In(range(self.depth)),
                "write_data": In(shape),
                "read_enable": In(1),
                "read_address": In(range(self.depth)),
                "read_data": Out(shape),
            }
        )

    def write(self, address: Any, value: Any, enable: Any = 1) -> list[Any]:
        """Combinational statements that drive the write port."""
        return [self.write_enable.eq(enable), self.write_address.eq(address), self.write_data.eq(value)]

    def read(self, address: Any, enable: Any = 1) -> list[Any]:
        """Combinational statements that drive the read port."""
        return [self.read_enable.eq(enable), self.read_address.eq(address)]

    def check_only(self, written: Any) -> None:
        """Say that some reads meet a word not written since reset, on which check bits would raise an alarm.

        In the cycle after a read, `written` must be low for such a word, and high for one that will be used.
        """
        self.checked = written

    def elaborate(self, platform: Any) -> Any:
        if hasattr(platform, "get_ram"):
            return platform.get_ram(self)
        m = Module()
        m.submodules.words = words = memory.Memory(shape=self.shape, depth=self.depth, init=[])
        writer, reader = words.write_port(), words.read_port()
        m.d.comb += [
            writer.en.eq(self.write_enable),
            writer.addr.eq(self.write_address),
            writer.data.eq(self.write_data),
            reader.en.eq(self.read_enable),
            reader.addr.eq(self.read_address),
            self.read_data.eq(reader.data),
        ]
        return m
