"""The ALU beside its golden model, compared in every cycle. The `arithmetic` suite has the long sweeps."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import cycle, product
from typing import Any

import numpy as np

from upn512.model.alu import SPACING, AluModel, Beat, Result
from upn512.numerics import bits_of
from upn512.protocol import DType, Op
from upn512.protocol.operands import widen_code, widened_to
from upn512.rtl.reduce.alu import Alu
from upn512.verif.agents.agent import Agent
from upn512.verif.arithmetic.cases import aimed_operands, near_ties
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.environment import Environment
from upn512.verif.kit.pins import Pin, StructPin
from upn512.verif.scoreboards.arithmetic import arithmetic_bins


class AluAgent(Agent[Beat | None]):
    """Drives a beat or junk in each cycle. `beat` and `injected` are this cycle's inputs."""

    def __init__(self, name: str, parent: Any, layout: Any) -> None:
        super().__init__(name, parent)
        self._fields = layout.members.keys() & set(Beat._fields)
        self._pin, self._inject, self._bits = (
            StructPin(self.dut, "i", layout),
            Pin(self.dut, "ecc_inject"),
            layout.size,
        )

    def restart(self) -> None:
        self._queue: deque[Beat | None] = deque()
        self.inject = 0
        self.drive()

    def enqueue(self, beat: Beat | None) -> None:
        self._queue.append(beat)

    def drive(self) -> None:
        self.beat, self.injected = self._queue.popleft() if self._queue else None, self.inject
        junk = self.random.getrandbits(self._bits) & ~self._pin.pack(valid=1)
        fields = {name: getattr(self.beat, name) for name in self._fields} if self.beat else {}
        self._pin.drive(self._pin.pack(valid=1, **fields) if self.beat else junk)
        self._inject.drive(self.inject)

    def waits(self) -> Iterable[str]:
        if self._queue:
            yield f"the ALU has {len(self._queue)} more cycles of input"


class AluEnv(Environment):
    """Checks the result, its cycle and the error flags."""

    def build_phase(self) -> None:
        ports = Alu(self.config)
        ports._MustUse__silence = True  # it only lends its layouts
        self.agent = AluAgent("agent", self, ports.i.shape())
        self._aim = np.random.default_rng(self.random.getrandbits(64))
        self._out, self._failed = (
            StructPin(self.dut, name, getattr(ports, name).shape()) for name in ("o", "failed")
        )
        self._corrected, self._uncorrected = Pin(self.dut, "ecc_corrected"), Pin(self.dut, "ecc_failed")

    def restart(self) -> None:
        self.model = AluModel(self.config)
        self._finals: deque[tuple[Beat, list[int]]] = deque()
        self._recent: deque[Beat | None] = deque([None] * SPACING, maxlen=SPACING)
        self._operands: dict[int, list[int]] = {}

    def sample(self) -> None:
        beat = self.agent.beat
        expected = self.model.step(beat, inject=self.agent.injected)
        if beat:
            self._note_timing(beat)
            self._operands[beat.address] = [*([] if beat.first else self._operands[beat.address]), beat.data]
            if beat.final:
                self._finals.append((beat, self._operands[beat.address]))
        self._recent.append(beat)
        failed = self._failed.field("tag") if self._failed.field("valid") else None
        flags = bool(self._corrected.read()), bool(self._uncorrected.read()), failed
        self.compare("ECC flags", (expected.corrected, expected.failed is not None, expected.failed), flags)
        self.cover(*["ecc.accumulator.corrected"] * flags[0], *["ecc.accumulator.detected"] * flags[1])
        self.compare("result's valid", expected.result is not None, bool(self._out.field("valid")))
        if expected.result:
            self._check(expected.result, *self._finals.popleft())

    def _note_timing(self, beat: Beat) -> None:
        previous, spaced = self._recent[-1], self._recent[0]
        self.cover(*["A9.type_changes_between_beats"] * bool(previous and previous.dtype != beat.dtype))
        self.cover(
            *["A10.closest_spacing"] * bool(spaced and spaced.address == beat.address and not beat.first)
        )

    def _check(self, expected: Result, final: Beat, operands: list[int]) -> None:
        self.compare(
            "address and tag",
            {"address": final.address, "tag": final.tag},
            self._out.fields("address", "tag"),
        )
        if expected.data is None:
            return
        wider, size = widened_to(final.widen), final.dtype.itemsize
        types = final.dtype.label + ("" if wider is None else f"_to_{wider.label}")
        result_size = size if wider is None else wider.itemsize

        def elements(word: int, itemsize: int) -> dict[str, int]:
            bits, count = 8 * itemsize, self.config.beat_bytes // size
            return {f"element {i}": word >> i * bits & (1 << bits) - 1 for i in range(count)}

        results = elements(expected.data, result_size)
        self.compare(
            f"{types} {final.op.name.lower()}", results, elements(self._out.field("data"), result_size)
        )
        if self.config.mixed_precision:
            self.compare("`wide`", wider is not None, bool(self._out.field("wide")))
            self.compare(
                "bits above the result", 0, self._out.field("data") >> 8 * result_size * len(results)
            )
        self.cover(f"alu.{types}.{final.op.name.lower()}")
        self.cover(
            *["A10.one_operand"] * final.first, *["A10.every_port"] * (len(operands) == self.config.ports)
        )
        for result, *column in zip(
            results.values(), *(elements(word, size).values() for word in operands), strict=True
        ):
            self.cover(*arithmetic_bins(final, column, result))

    def waits(self) -> Iterable[str]:
        return (f"word {beat.address} waits for its result" for beat, _ in self._finals)

    def reductions(self, modes: Iterable[tuple[DType, Op]]) -> Iterator[Beat | None]:
        """One reduction in each mode, several words at a time, each as closely spaced as it may be."""
        random, pending = self.random, list(modes)
        addresses = random.sample(range(self.model.words), min(SPACING, self.model.words))
        words: dict[int, list[Beat]] = {address: [] for address in addresses}
        while pending or any(words.values()):
            for address, beats in words.items():
                if not beats and pending:
                    beats += self._reduction(address, *pending.pop())
                yield beats.pop(0) if beats and random.random() < 0.9 else None
            yield from [None] * (SPACING - len(words))

    def _reduction(self, address: int, dtype: DType, op: Op) -> list[Beat]:
        random, ports = self.random, self.config.ports
        count, saturate = random.choice([1, 2, ports, ports, random.randint(1, ports)]), random.random() < 0.4
        lanes, wider = (
            self.config.beat_bytes // dtype.itemsize,
            random.choice([None, *self.config.wider(dtype)]),
        )
        if (op == Op.AVG or wider is not None) and random.random() < 0.3:
            result, divisor = dtype if wider is None else wider, count if op == Op.AVG else 1
            values = near_ties(self._aim, dtype, result, count, divisor, lanes)
        else:
            values = aimed_operands(self._aim, dtype, count, lanes)
        words = [
            int.from_bytes(row.tobytes(), "little") for row in bits_of(values).astype(f"<u{dtype.itemsize}")
        ]
        return [
            Beat(
                address,
                word,
                op,
                dtype,
                index == 0,
                index == count - 1,
                saturate,
                random.getrandbits(8),
                widen_code(wider),
                index,
            )
            for index, word in enumerate(words)
        ]

    def modes(self, rounds: int) -> list[tuple[DType, Op]]:
        """Every type and operation, `rounds` times over, in random order. Sums come three times as often."""
        config = self.config
        modes = [
            (dtype, op) for dtype in config.dtypes for op in (Op.SUM, Op.SUM, *config.ops(dtype))
        ] * rounds
        return self.random.sample(modes, len(modes))


BENCH = Bench("alu", Alu, AluEnv, ("small", "five", "mixed"))


@BENCH.test()
async def every_mode(env: AluEnv) -> None:
    """Interleaved reductions of every type and operation each give the exact result in the model's cycle."""
    await env.agent.play(env.reductions(env.modes(16)))
    await env.drain()


@BENCH.test()
async def reset_in_flight(env: AluEnv) -> None:
    """A reset at any stage of the pipeline lets no result out."""
    for stage in range(env.model.latency + 2):
        await env.agent.play(env.reductions(env.modes(1)[:10]))
        await env.cycles(stage + 1)
        await env.reset()
        await env.cycles(env.model.latency + 1)
    env.cover("A9.reset_in_flight")


@BENCH.test()
async def many_sums(env: AluEnv) -> None:
    """Hundreds of Sums of each type, aimed at the corners of rounding, are exact in every position."""
    modes = [(dtype, Op.SUM) for dtype in env.config.dtypes] * 400
    await env.agent.play(env.reductions(env.random.sample(modes, len(modes))))
    await env.drain(20_000)


@BENCH.test(suite="nightly", variants=("mixed", "mixed_ecc"), mixed_precision=True)
async def many_means(env: AluEnv) -> None:
    """Hundreds of means of each type, and of each wider type, are rounded once in every position."""
    modes = [(dtype, Op.AVG) for dtype in env.config.dtypes if dtype.format] * 300
    await env.agent.play(env.reductions(env.random.sample(modes, len(modes))))
    await env.drain(20_000)


@BENCH.test()
async def every_exponent(env: AluEnv) -> None:
    """An operand with each value of its top byte is classed and rounded right, in every type and position."""
    size, random = env.config.beat_bytes, env.random
    addresses = cycle(range(min(SPACING, env.model.words)))
    beats: list[Beat | None] = []
    for dtype, op, value in product(env.config.dtypes, (Op.SUM, Op.MAX), range(256)):
        # The top byte of an element holds its sign and most of its exponent.
        element = bytes(
            [random.choice([0, 0xFF, 1 << random.randrange(8)]) for _ in range(dtype.itemsize - 1)]
        )
        word = int.from_bytes((element + bytes([value])) * (size // dtype.itemsize), "little")
        for widen in (0, *map(widen_code, env.config.wider(dtype))):
            beats += [Beat(next(addresses), word, op, dtype, True, True, False, value, widen)]
            beats += [None] * (SPACING - 1) * (env.model.words < SPACING)
    await env.agent.play(beats)
    await env.drain(20_000)


@BENCH.test(variants=("ecc", "mixed_ecc"), ecc=True)
async def flipped_bits(env: AluEnv) -> None:
    """One flipped bit in an accumulator is corrected, and two are reported with the beat's tag."""
    await env.agent.play(env.reductions(env.modes(8)))
    while any(env.waits()) or any(env.agent.waits()):
        env.agent.inject = env.random.choice([0, 1, 1, 2])
        await env.cycles(env.random.randint(1, 8))
