"""32 bits of the ALU: the units for one to four elements, around their accumulator RAM."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import DType
from upn512.rtl.common.data_ram import DataRam, EccSignature

from .accumulator import Accumulator
from .float_sum import FloatSum
from .pipeline import Pipeline
from .unit import (
    READ_CYCLE,
    SLICE_BITS,
    STORED_CYCLE,
    WRITE_CYCLE,
    Options,
    Unit,
    float_formats,
    is_one_of,
)
from .word_unit import WordUnit


class _Placement(NamedTuple):
    """A unit with its place in the slice's data and in the RAM word."""

    name: str
    unit: Unit
    data_offset: int
    state_offset: int
    selected: Any
    """Whether the beat that enters is for this unit."""

    @property
    def state(self) -> slice:
        return slice(self.state_offset, self.state_offset + len(self.unit.stored))


class AluSlice(wiring.Component):
    """Takes a beat in any cycle.

    Members
    -------
    valid, command, operand
        A beat: its operation and this slice's 32 bits of its data.
    address
        The accumulator word.
    result
        The rounded elements of a final beat, one cycle after the units give them.
    wide_result
        With `mixed_precision`: in place of `result`, if the beat asked for a wider type.
    ecc
        The accumulator RAM's error injection and events.
    """

    def __init__(self, dtypes: Iterable[DType], options: Options, *, words: int) -> None:
        self.dtypes = tuple(dtypes)
        self.options = options
        self.words = words
        super().__init__(
            {
                "valid": In(1),
                "command": In(options.command),
                "address": In(range(words)),
                "operand": In(SLICE_BITS),
                "result": Out(SLICE_BITS),
                **({"wide_result": Out(2 * SLICE_BITS)} if options.mixed_precision else {}),
                "ecc": Out(EccSignature),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        placements = self._placements()
        width = max(placement.state.stop for placement in placements)
        m.submodules.accumulators = ram = DataRam(width, self.words, ecc=self.options.ecc)
        wiring.connect(m, wiring.flipped(self.ecc), ram.ecc)

        users = Cat(placement.selected for placement in placements)
        entering = {"address": self.address, "first": self.command.first, "users": users}
        with Pipeline(m, "enter", self.valid, WRITE_CYCLE, **entering) as pipe:
            pipe.wait_until(READ_CYCLE)
            m.d.comb += ram.read(pipe["address"], pipe.valid & ~pipe["first"])
            pipe.advance("capture")
            # A register for each unit, though some share bits: parts of one would be copied every cycle.
            pipe.advance("add", **{s.name: Mux(pipe["first"], 0, ram.read_data[s.state]) for s in placements})
            assert pipe.cycle == STORED_CYCLE
            for placement in placements:
                m.submodules[placement.name] = unit = placement.unit
                m.d.comb += [
                    unit.valid.eq(self.valid & placement.selected),
                    unit.command.eq(self.command),
                    unit.operand.eq(self.operand[placement.data_offset :]),
                    unit.stored.eq(pipe[placement.name]),
                ]

            pipe.wait_until(WRITE_CYCLE)
            updated = Signal(width)
            for index, placement in enumerate(placements):
                # A later unit borrows bits of an earlier one, and only for its own beats.
                borrows = any(other.state.stop > placement.state.start for other in placements[:index])
                with m.If(pipe["users"][index] if borrows else 1):
                    m.d.comb += updated[placement.state].eq(placement.unit.updated)
            m.d.comb += ram.write(pipe["address"], updated, pipe.valid)
        m.d.sync += self.result.eq(
            reduce(or_, (placement.unit.result << placement.data_offset for placement in placements))
        )
        if self.options.mixed_precision:
            wide = (placement.unit.wide_result << 2 * placement.data_offset for placement in placements)
            m.d.sync += self.wide_result.eq(reduce(or_, wide))
        return m

    def _placements(self) -> list[_Placement]:
        """A Sum unit for each byte in which a float can end, and the unit for everything else.

        Only FP8 elements end in the even bytes. The unit of the byte above then also holds an FP8 sum, which
        is short, so the even byte's unit borrows the rest of its RAM bits.
        """
        command, floats = self.command, float_formats(self.dtypes)
        summing = self.options.adds(command.op) & is_one_of(command.dtype, floats)
        placements: list[_Placement] = []
        free = spare = 0
        for byte in reversed(range(SLICE_BITS // 8)):
            served = [dtype for dtype in floats if (byte + 1) % dtype.itemsize == 0]
            if not served:
                continue
            accumulator = Accumulator(served, self.options.operands)
            offset = free if byte % 2 else spare
            selected = self.options.adds(command.op) & is_one_of(command.dtype, served)
            low = 8 * (byte + 1) - accumulator.element_bits
            unit = FloatSum(accumulator, self.options)
            placements.append(_Placement(f"sum{byte}", unit, low, offset, selected))
            free = max(free, offset + accumulator.state.size)
            spare = offset + max((accumulator.state_bits(d) for d in served if d.itemsize == 1), default=0)
        return [
            *placements,
            _Placement("fold", WordUnit(self.dtypes, self.options), 0, 0, ~summing),
        ]
