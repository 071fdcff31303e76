"""The RAM for results that may be twice as wide as their operands."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal

from ..common.data_ram import DataRam
from ..common.pipeline import latch_on


class PairedRam(DataRam):
    """A `DataRam` whose even and odd words lie in two RAMs, so that it can take a pair in one cycle.

    With `pair`, the write address is even, and `second` goes to the word after it.
    """

    def __init__(self, width: int, depth: int, *, ecc: bool) -> None:
        super().__init__(width, depth, ecc=ecc)
        self.pair = Signal()
        self.second = Signal(width)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.even = even = DataRam(self.shape, self.depth // 2, ecc=self.protected)
        m.submodules.odd = odd = DataRam(self.shape, self.depth // 2, ecc=self.protected)
        writes_odd, written = self.write_address[0], self.write_address[1:]
        reads_odd, read = self.read_address[0], self.read_address[1:]
        odd_word = Mux(self.pair, self.second, self.write_data)
        was_odd = latch_on(m, self.read_enable, reads_odd, "was_odd")
        m.d.comb += [
            *even.write(written, self.write_data, self.write_enable & ~writes_odd),
            *odd.write(written, odd_word, self.write_enable & (writes_odd | self.pair)),
            *even.read(read, self.read_enable & ~reads_odd),
            *odd.read(read, self.read_enable & reads_odd),
            self.read_data.eq(Mux(was_odd, odd.read_data, even.read_data)),
            *(half.ecc.inject.eq(self.ecc.inject) for half in (even, odd)),
            self.ecc.corrected.eq(even.ecc.corrected | odd.ecc.corrected),
            self.ecc.failed.eq(even.ecc.failed | odd.ecc.failed),
        ]
        return m
