"""A row of slices, and the address and tag that travel beside them."""

from typing import Any

from amaranth.hdl import Cat, Module
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.rtl.common.assertions import invariant
from upn512.rtl.common.data_ram import EccSignature, join_ecc
from upn512.rtl.common.pipeline import flop

from .alu_slice import AluSlice
from .pipeline import Pipeline
from .unit import READ_CYCLE, SLICE_BITS, STORED_CYCLE, WRITE_CYCLE, Options

TAG_BITS = 8


class Alu(wiring.Component):
    """Folds one beat a cycle into the accumulator word at its `address`, and never stalls.

    A `first` beat starts the word afresh; the others must repeat its `op` and `dtype`. A `final` beat
    appears on `o` with the rounded result `latency` cycles later. Beats for one word must be at least
    `spacing` cycles apart, and a float Sum may have up to `operands` of them (default: the xPUs).

    With `mixed_precision`, the final beat of an Avg gives in `earlier` the number of beats before it. A final
    beat with `widen` sets `o.wide`, and its result fills `o.data`, which is two beats wide.

    `failed` gives the tag of a beat that read a double error, in the cycle of `ecc.failed`, well
    before the beat's result. The word is then wrong until its next first beat.

    Members
    -------
    i
        A beat of operands, with the address of its accumulator word, its operation and a tag.
    o
        The rounded result of a final beat, with that beat's address and tag.
    ecc
        The accumulator RAMs' error injection and events.
    failed
        The tag of a beat that read a double error.
    """

    spacing = WRITE_CYCLE + 1 - READ_CYCLE

    def __init__(self, config: SwitchConfig, *, operands: int | None = None) -> None:
        self.config = config
        self.operands = config.xpus if operands is None else operands
        if self.operands < 1:
            raise ValueError(f"a sum needs at least one operand, not {self.operands}")
        self.words = config.slots * config.slot_bytes // config.beat_bytes
        beat = {"data": config.width, "valid": 1, "address": range(self.words), "tag": TAG_BITS}
        self._options = Options(self.operands, config.mixed_precision, config.ecc)
        self.latency = self.latency_of(config)
        wide = {"data": 2 * config.width, "wide": 1} if config.mixed_precision else {}
        super().__init__(
            {
                "i": In(data.StructLayout({**beat, **self._options.command.members})),
                "o": Out(data.StructLayout(beat | wide)),
                "ecc": Out(EccSignature),
                "failed": Out(data.StructLayout({"valid": 1, "tag": TAG_BITS})),
            }
        )

    @staticmethod
    def latency_of(config: SwitchConfig) -> int:
        """Cycles from a final beat to its result."""
        return Options(config.xpus, config.mixed_precision, config.ecc).result_cycle + 1

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, beat = self.config, self.i
        slices = []
        for index in range(config.width // SLICE_BITS):
            alu_slice = AluSlice(config.dtypes, self._options, words=self.words)
            m.submodules[f"slice{index}"] = alu_slice
            slices.append(alu_slice)
            m.d.comb += [
                alu_slice.valid.eq(beat.valid),
                alu_slice.command.eq(Cat(beat[name] for name in self._options.command.members)),
                alu_slice.address.eq(beat.address),
                alu_slice.operand.eq(beat.data.word_select(index, SLICE_BITS)),
            ]
        join_ecc(m, self.ecc, *(alu_slice.ecc for alu_slice in slices))

        entering = {"label": Cat(beat.address, beat.tag), "final": beat.final}
        if config.mixed_precision:
            entering["label"] = Cat(beat.widen.any(), entering["label"])
        with Pipeline(m, "beat", beat.valid, STORED_CYCLE, **entering) as every:
            every.wait_until(STORED_CYCLE)
            label, rest = every["label"], self.latency - STORED_CYCLE
            m.d.comb += [self.failed.valid.eq(self.ecc.failed), self.failed.tag.eq(label[-TAG_BITS:])]
            with Pipeline(m, "final", every.valid & every["final"], rest, label=label) as final:
                final.wait_until(rest)
                labelled, result = Cat(self.o.address, self.o.tag), Cat(each.result for each in slices)
                if config.mixed_precision:
                    labelled = Cat(self.o.wide, labelled)
                    result |= Cat(each.wide_result for each in slices)
                m.d.comb += [
                    self.o.valid.eq(final.valid),
                    labelled.eq(final["label"]),
                    self.o.data.eq(result),
                ]

        earlier = Cat(beat.valid, beat.address)
        for age in range(1, self.spacing):
            earlier = flop(m, earlier, f"earlier{age}")
            with m.If(beat.valid & earlier[0]):
                message = f"beats for word {{}} are {self.spacing} cycles apart, not {age}"
                invariant(m, beat.address != earlier[1:], message, beat.address)
        return m
