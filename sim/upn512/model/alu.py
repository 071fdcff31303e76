"""The reduction engine's ALU, cycle by cycle. docs/arithmetic.md gives the interface."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from upn512.numerics import bits_of, from_bits, reduce
from upn512.protocol import DType, Op, SwitchConfig
from upn512.protocol.operands import widened_to

LATENCY = 13
"""Without the divider of `mixed_precision`."""
SPACING = 5
ERROR_CYCLE = 3
"""Cycles from a beat to the report of an error in the word that it read."""
WRITE_CYCLE = 5
"""Cycles from a beat to the writing of its word, when `inject` counts."""


class Beat(NamedTuple):
    """A valid cycle of the input."""

    address: int
    data: int
    op: Op
    dtype: DType
    first: bool = False
    final: bool = False
    saturate: bool = False
    tag: int = 0
    widen: int = 0
    earlier: int = 0
    """The word's beats before this one. It counts on the final beat of an Avg."""


class Result(NamedTuple):
    """A valid cycle of the output. `data` is None if a double error has made it meaningless."""

    address: int
    data: int | None
    tag: int


@dataclass
class Outputs:
    """What the ALU shows in one cycle. `failed` is the tag of a beat that read a double error."""

    result: Result | None = None
    corrected: bool = False
    failed: int | None = None


@dataclass
class _Word:
    op: Op
    dtype: DType
    operands: list[int] = field(default_factory=list)
    last_beat: int = 0
    flipped_bits: int = 0
    lost: bool = False


class AluModel:
    """Keeps each word's operands and reduces them on a final beat. A breach of the interface raises."""

    def __init__(self, config: SwitchConfig, *, operands: int | None = None) -> None:
        self.config = config
        self.operands = config.xpus if operands is None else operands
        self.words = config.slots * config.slot_bytes // config.beat_bytes
        self.latency = LATENCY + config.divider_cycles
        self.cycle = 0
        self.reset()

    def reset(self) -> None:
        """Drop the beats in flight. Every word then needs a first beat."""
        self._words: dict[int, _Word] = {}
        self._outputs: defaultdict[int, Outputs] = defaultdict(Outputs)
        self._writes: dict[int, _Word] = {}

    def step(self, beat: Beat | None = None, *, inject: int = 0) -> Outputs:
        """Take one cycle's inputs and return the same cycle's outputs."""
        written = self._writes.pop(self.cycle, None)
        if written is not None and self.config.ecc:
            written.flipped_bits = min(inject, 2)
        if beat is not None:
            self._check(beat)
            self._accept(beat)
        self.cycle += 1
        return self._outputs.pop(self.cycle - 1, Outputs())

    def _check(self, beat: Beat) -> None:
        word = self._words.get(beat.address)
        earlier = 0 if beat.first or word is None else len(word.operands)
        if not 0 <= beat.address < self.words:
            fault = "does not exist"
        elif beat.dtype not in self.config.dtypes:
            fault = f"cannot hold {beat.dtype.label} in this configuration"
        elif beat.op not in self.config.ops(beat.dtype):
            fault = f"has no {beat.op.name.lower()} of {beat.dtype.label} in this configuration"
        elif beat.final and widened_to(beat.widen) not in (None, *self.config.wider(beat.dtype)):
            fault = f"cannot widen {beat.dtype.label} with the code {beat.widen}"
        elif beat.final and beat.op == Op.AVG and beat.earlier != earlier:
            fault = f"has had {earlier} beats, not {beat.earlier}"
        elif word is not None and self.cycle - word.last_beat < SPACING:
            fault = f"had a beat fewer than {SPACING} cycles ago"
        elif beat.first:
            return
        elif word is None or (word.op, word.dtype) != (beat.op, beat.dtype):
            fault = "had no first beat of this operation and type"
        elif beat.op.adds and beat.dtype.format and len(word.operands) == self.operands:
            fault = f"already holds {self.operands} operands"
        else:
            return
        raise ValueError(f"cycle {self.cycle}: word {beat.address} {fault}")

    def _accept(self, beat: Beat) -> None:
        if beat.first:
            self._words[beat.address] = _Word(beat.op, beat.dtype)
        word = self._words[beat.address]
        if word.flipped_bits == 1:
            self._outputs[self.cycle + ERROR_CYCLE].corrected = True
        elif word.flipped_bits == 2:
            self._outputs[self.cycle + ERROR_CYCLE].failed = beat.tag
            word.lost = True
        word.operands.append(beat.data)
        word.last_beat = self.cycle
        self._writes[self.cycle + WRITE_CYCLE] = word
        if beat.final:
            data = None if word.lost else self._reduce(word, beat)
            self._outputs[self.cycle + self.latency].result = Result(beat.address, data, beat.tag)

    def _reduce(self, word: _Word, final: Beat) -> int:
        element = f"<u{word.dtype.itemsize}"
        payload = b"".join(operand.to_bytes(self.config.beat_bytes, "little") for operand in word.operands)
        operands = from_bits(np.frombuffer(payload, element), word.dtype).reshape(len(word.operands), -1)
        result = bits_of(
            reduce(operands, word.op, saturate=final.saturate, out_dtype=widened_to(final.widen))
        )
        return int.from_bytes(result.astype(f"<u{result.itemsize}").tobytes(), "little")
