"""Random cycles that use everything the ALU's interface allows."""

from collections import deque

import numpy as np

from upn512.model.alu import Beat
from upn512.numerics import bits_of
from upn512.numerics.formats import Array
from upn512.protocol import DType, Op
from upn512.protocol.operands import widen_code

from .bench import AluBench, Cycle
from .cases import aimed_operands

_WORDS_IN_USE = 9
_MOST_OPERANDS = 6


def mixed_traffic(bench: AluBench, seed: int, count: int) -> list[Cycle]:
    """`count` cycles of interleaved reductions of every type and operation, with gaps, errors and resets."""
    rng = np.random.default_rng(seed)
    addresses = rng.permutation(bench.alu.words)[:_WORDS_IN_USE].tolist()
    waiting: dict[int, deque[Beat]] = {address: deque() for address in addresses}
    free_at = dict.fromkeys(addresses, 0)
    cycles = []
    for now in range(count):
        ready = [address for address in addresses if free_at[address] <= now]
        beat = None
        if ready and rng.random() < 0.9:
            address = ready[rng.integers(len(ready))]
            if not waiting[address]:
                waiting[address].extend(_reduction(bench, rng, address))
            beat, free_at[address] = waiting[address].popleft(), now + bench.alu.spacing
        reset = rng.random() < 0.003
        if reset:
            for beats in waiting.values():
                beats.clear()
        cycles.append(Cycle(beat, int(rng.integers(1, 4)) if rng.random() < 0.05 else 0, reset))
    return cycles


def beats_of(operands: Array, dtype: DType, op: Op, address: int = 0, saturate: bool = False) -> list[Beat]:
    """The beats that reduce `operands[ranks, elements]` in one word."""
    rows = bits_of(operands).astype(f"<u{dtype.itemsize}")
    return [
        Beat(
            address,
            int.from_bytes(row.tobytes(), "little"),
            op,
            dtype,
            rank == 0,
            rank == len(rows) - 1,
            saturate,
            earlier=rank,
        )
        for rank, row in enumerate(rows)
    ]


def _reduction(bench: AluBench, rng: np.random.Generator, address: int) -> list[Beat]:
    """Some are read out on the way, and some abandoned without a final beat."""
    config = bench.config
    dtype = config.dtypes[rng.integers(len(config.dtypes))]
    op, widens = Op(rng.choice([Op.SUM, *config.ops(dtype)])), [0, *map(widen_code, config.wider(dtype))]
    ranks = int(rng.integers(min(bench.alu.operands, _MOST_OPERANDS))) + 1
    operands = aimed_operands(rng, dtype, ranks, config.beat_bytes // dtype.itemsize)
    return [
        beat._replace(
            final=beat.final != (rng.random() < 0.1),
            saturate=rng.random() < 0.5,
            tag=int(rng.integers(256)),
            widen=int(rng.choice(widens)),
        )
        for beat in beats_of(operands, dtype, op, address)
    ]
