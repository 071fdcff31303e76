"""Event counters in a RAM."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..common.bitsets import gate
from ..common.pipeline import latch_on
from ..common.ram import Ram

_VISIT_CYCLES = 3


def low_bits(count: int) -> int:
    """The flip-flops of each of `count` counters. They must not wrap twice in the sweep's longest lap."""
    return (2 * _VISIT_CYCLES * count).bit_length()  # reads take at most every second visit


class Counters(wiring.Component):
    """32-bit wrapping counters, each of which may count in every cycle.

    Only a counter's low bits are flip-flops; its total is in a RAM. A sweep visits the counters in turn.
    It copies the low bits into the total, and adds a carry if they have wrapped. The first lap clears
    the RAM. A read is an extra visit, so it gives the exact count.

    Members
    -------
    events
        The counters that count in this cycle.
    read, index
        Asks for the count of counter `index`. Hold both until `done`.
    done, value
        A pulse, with the count.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(
            {"events": In(count), "read": In(1), "index": In(range(count)), "done": Out(1), "value": Out(32)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.totals = totals = Ram(32, self.count)
        recent = [Signal(low_bits(self.count), name=f"recent{index}") for index in range(self.count)]
        phase = Signal(_VISIT_CYCLES, init=1)
        fetching, taking, storing = phase
        m.d.sync += phase.eq(phase.rotate_left(1))

        swept, visited, cleared, for_read = (
            Signal(range(self.count)),
            Signal(range(self.count)),
            Signal(),
            Signal(),
        )
        with m.If(storing):
            wanted = self.read & cleared & ~for_read
            m.d.sync += [for_read.eq(wanted), visited.eq(self.index)]
            with m.If(~wanted):
                wraps = swept == self.count - 1
                m.d.sync += [swept.eq(Mux(wraps, 0, swept + 1)), visited.eq(Mux(wraps, 0, swept + 1))]
                m.d.sync += cleared.eq(cleared | wraps)

        m.d.comb += totals.read(visited, fetching)
        totals.check_only(cleared)
        total = latch_on(m, taking, gate(cleared, totals.read_data), "total")
        low = latch_on(m, taking, Array(recent)[visited], "low")
        with m.If(self.events.any()):
            for counter, event in zip(recent, self.events, strict=True):
                with m.If(event):
                    m.d.sync += counter.eq(counter + 1)
        high = total[len(low) :] + (low < total[: len(low)])
        m.d.comb += [self.value.eq(Cat(low, high)), self.done.eq(storing & for_read)]
        m.d.comb += totals.write(visited, self.value, storing)
        return m
