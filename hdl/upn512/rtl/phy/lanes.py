"""Finds the markers on each lane, and brings the lanes into step and order (rule Y11)."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.phy import LANE_BITS, MAX_SKEW_WORDS, WRONG_NIBBLES, PhyMode

from ..common.pipeline import delay, flop
from ..common.ram import Ram
from .gearbox import shifted
from .streams import pushed

_PROBES = (slice(0, 16), slice(32, 48))
_FIXED_NIBBLES = (*range(6), *range(8, 14))


def _resembles(word: Any, marker: int) -> Any:
    wrong = (word.word_select(n, 4) != marker >> 4 * n & 15 for n in _FIXED_NIBBLES)
    return sum(wrong) <= WRONG_NIBBLES


class MarkerFinder(wiring.Component):
    """Watches all 64 offsets at once, and keeps the first at which a marker stands.

    At each offset it compares only two probes of 16 bits. Where one matches, it checks the whole marker.

    Members
    -------
    serdes
        A lane's bits.
    o
        From the marker on, every word.
    """

    def __init__(self, mode: PhyMode) -> None:
        self.marker = mode.marker(0)
        super().__init__({"serdes": In(LANE_BITS), "o": Out(pushed(LANE_BITS))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        words = [flop(m, self.serdes, "word0")]
        for age in range(1, 4):
            words.append(flop(m, words[-1], f"word{age}"))
        pair, hits = Signal(2 * LANE_BITS), Signal(LANE_BITS)
        m.d.comb += pair.eq(Cat(words[1], words[0]))
        offset, checking = Signal(range(LANE_BITS)), Signal(2)
        aligned = flop(m, shifted(m, Cat(words[3], words[2]), offset, LANE_BITS), "aligned")
        m.d.sync += [checking.eq(checking << 1), self.o.payload.eq(aligned)]
        with m.If(~self.o.valid):
            probes = [(probe, self.marker % (1 << probe.stop) >> probe.start) for probe in _PROBES]
            m.d.sync += hits.eq(
                Cat(
                    Cat(pair[low + probe.start : low + probe.stop] == bits for probe, bits in probes).any()
                    for low in range(LANE_BITS)
                )
            )
            with m.If(checking[1]):
                m.d.sync += self.o.valid.eq(_resembles(aligned, self.marker))
            with m.Elif(hits.any() & ~checking[0]):
                planes = (sum(1 << n for n in range(LANE_BITS) if n >> bit & 1) for bit in range(len(offset)))
                m.d.sync += [offset.eq(Cat((hits & plane).any() for plane in planes)), checking.eq(1)]
        return m


class Deskew(wiring.Component):
    """Delays each lane until all have shown their markers. A lane's second marker gives its number.

    Members
    -------
    i
        Each lane's words, from its first marker on.
    o
        The same, in step and in the order of the lanes' numbers.
    too_late
        A lane has not followed the first within `MAX_SKEW_WORDS`.
    """

    def __init__(self, mode: PhyMode) -> None:
        self.mode = mode
        super().__init__(
            {
                "i": In(pushed(LANE_BITS)).array(mode.lanes),
                "o": Out(pushed(data.ArrayLayout(LANE_BITS, mode.lanes))),
                "too_late": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lanes, depth = self.mode.lanes, 1 << MAX_SKEW_WORDS.bit_length()
        arrived = Cat(lane.valid for lane in self.i)
        reading, read = flop(m, arrived.all(), "reading"), Signal(range(depth))
        sources = [Signal(range(lanes), name=f"source{number}") for number in range(lanes)]
        words = []
        for index, lane in enumerate(self.i):
            m.submodules[f"lane{index}"] = ram = Ram(LANE_BITS, depth)
            written = Signal(range(depth), name=f"written{index}")
            m.d.comb += [ram.write(written, lane.payload, lane.valid), ram.read(read, reading)]
            m.d.sync += written.eq(written + lane.valid)
            words.append(ram.read_data)
            with m.If(~self.o.valid & (written == 1)):
                for number, source in enumerate(sources):
                    with m.If(_resembles(lane.payload, self.mode.marker(lanes + number))):
                        m.d.sync += source.eq(index)
            with m.If(~arrived.all() & (written > MAX_SKEW_WORDS)):
                m.d.comb += self.too_late.eq(1)
        m.d.sync += read.eq(read + reading)
        m.d.sync += self.o.payload.eq(Cat(Array(words)[source] for source in sources))
        m.d.comb += self.o.valid.eq(delay(m, reading, 2, "fetched"))
        return m
