"""The exported ALU in Verilator, driven from arrays."""

import ctypes
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from upn512.export.verilog import convert
from upn512.model.alu import AluModel, Beat, Outputs, Result
from upn512.numerics import bits_of, dtype_of, from_bits
from upn512.numerics.formats import Array
from upn512.protocol import DType, Op, RunError, SwitchConfig
from upn512.protocol.config import ceil_div
from upn512.protocol.operands import widen_code
from upn512.rtl.reduce.alu import Alu
from upn512.tools import verilate_library

_DRIVER = Path(__file__).with_name("driver.cpp")


class Cycle(NamedTuple):
    """The inputs of one cycle."""

    beat: Beat | None = None
    inject: int = 0
    reset: bool = False


class AluBench:
    """One ALU. Every run starts from reset, with junk in its registers and RAM."""

    def __init__(self, config: SwitchConfig, *, operands: int | None = None) -> None:
        self.config = config
        self.alu = Alu(config, operands=operands)
        self.design = convert(self.alu, "alu", config=config)
        beat = [("data", "u1", (config.beat_bytes,)), ("fields", "<u8")]
        self._stimulus = np.dtype([*beat, ("inject", "u1"), ("reset", "u1")])
        result = [("data", "u1", (len(self.alu.o.data) // 8,)), ("fields", "<u8")]
        self._response = np.dtype([*result, ("failed", "<u2"), ("corrected", "u1")])
        with tempfile.TemporaryDirectory() as folder:
            library = verilate_library(
                top=self.design.top,
                verilog=self.design.write(Path(folder)),
                cpp=[_DRIVER],
                cflags=[
                    f"-DBEAT_BYTES={np.dtype(beat).itemsize}",
                    f"-DRESULT_BYTES={np.dtype(result).itemsize}",
                ],
            )
        self._play = ctypes.CDLL(str(library)).play
        self._play.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64]
        self._play.restype = None

    def reduce(
        self, operands: Array, op: Op, *, saturate: bool = False, out_dtype: DType | None = None
    ) -> Array:
        """What the RTL makes of `operands[ranks, elements]`, fed as densely as its spacing allows."""
        dtype, (ranks, elements) = dtype_of(operands.dtype), operands.shape
        element, per_beat, spacing = (
            f"<u{dtype.itemsize}",
            self.config.beat_bytes // dtype.itemsize,
            self.alu.spacing,
        )
        rounds = ceil_div(elements, per_beat * spacing)
        padded = np.zeros((ranks, rounds * spacing * per_beat), element)
        padded[:, :elements] = bits_of(operands)
        rank, word = np.arange(ranks)[:, np.newaxis], np.arange(spacing)
        fields = {"valid": 1, "op": op, "dtype": dtype, "saturate": saturate, "address": word}
        fields |= {
            "first": rank == 0,
            "final": rank == ranks - 1,
            "earlier": rank,
            "widen": widen_code(out_dtype),
        }

        stimulus = np.zeros(rounds * ranks * spacing + self.alu.latency, self._stimulus)
        beats = stimulus[: -self.alu.latency].reshape(rounds, ranks, spacing)
        beats["data"] = (
            padded.view("u1").reshape(ranks, rounds, spacing, self.config.beat_bytes).swapaxes(0, 1)
        )
        beats["fields"] = self._pack(fields)
        response = self._run(stimulus)
        results = response["data"][self._unpack(response["fields"], "valid") == 1]
        if len(results) != rounds * spacing:
            raise RunError(f"the ALU gave {len(results)} results for {rounds * spacing} final beats")
        out_dtype = dtype if out_dtype is None else out_dtype
        filled = results[:, : per_beat * out_dtype.itemsize].reshape(-1)
        return from_bits(filled.view(f"<u{out_dtype.itemsize}")[:elements], out_dtype)

    def play(self, cycles: Sequence[Cycle]) -> list[Outputs]:
        """The RTL's outputs in each cycle."""
        return [self._outputs(record) for record in self._run(self.encode(cycles))]

    def encode(self, cycles: Sequence[Cycle]) -> Array:
        """The pins' values: `i`, `ecc_inject` and `rst`. In a cycle with no beat, `i` carries junk."""
        stimulus = np.zeros(len(cycles), self._stimulus)
        junk = np.random.default_rng(0)
        stimulus["data"] = junk.integers(0, 256, stimulus["data"].shape)
        stimulus["fields"] = self._pack(
            {
                name: junk.integers(0, 1 << field.width, len(cycles))
                for name, field in self.alu.i.shape()
                if name not in ("data", "valid")
            }
        )
        for record, (beat, inject, reset) in zip(stimulus, cycles, strict=True):
            record["inject"], record["reset"] = inject, reset
            if beat is not None:
                fields = {**beat._asdict(), "valid": 1}
                record["data"] = list(fields.pop("data").to_bytes(self.config.beat_bytes, "little"))
                record["fields"] = self._pack(fields)
        return stimulus

    def compare(self, cycles: Sequence[Cycle]) -> list[Outputs]:
        """Play `cycles` and drain the pipeline. A cycle that differs from the model's raises `RunError`."""
        cycles = [*cycles, *[Cycle()] * self.alu.latency]
        model = AluModel(self.config, operands=self.alu.operands)
        outputs = self.play(cycles)
        for number, (cycle, actual) in enumerate(zip(cycles, outputs, strict=True)):
            expected = model.step(cycle.beat, inject=cycle.inject)
            if expected.result and actual.result and expected.result.data is None:
                actual.result = actual.result._replace(data=None)
            if actual != expected:
                raise RunError(f"cycle {number}: expected {expected}, but the ALU gave {actual}")
            if cycle.reset:
                model.reset()
        return outputs

    def _run(self, stimulus: Array) -> Array:
        response = np.zeros(len(stimulus), self._response)
        self._play(stimulus.ctypes.data, response.ctypes.data, len(stimulus))
        return response

    def _pack(self, fields: Mapping[str, Any]) -> Any:
        offsets = {name: field.offset - self.config.width for name, field in self.alu.i.shape()}
        return sum(value * (1 << offsets[name]) for name, value in fields.items() if name in offsets)

    def _unpack(self, fields: Any, name: str) -> Any:
        field = self.alu.o.shape()[name]
        return fields >> field.offset - len(self.alu.o.data) & (1 << field.width) - 1

    def _outputs(self, record: Any) -> Outputs:
        valid, address, tag = (
            self._unpack(int(record["fields"]), name) for name in ("valid", "address", "tag")
        )
        failed = self.alu.failed.shape().from_bits(int(record["failed"]))
        return Outputs(
            Result(address, int.from_bytes(record["data"].tobytes(), "little"), tag) if valid else None,
            bool(record["corrected"]),
            failed.tag if failed.valid else None,
        )
