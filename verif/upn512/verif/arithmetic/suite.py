"""The tests of the `arithmetic` suite."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from upn512.numerics import bits_of, dtype_of, reduce
from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError, Op, RunError, SwitchConfig

from .bench import AluBench
from .cases import aimed_operands, all_pairs
from .traffic import mixed_traffic

MOST_OPERANDS = 512
CASES_BY_OPERANDS = {
    1: 20_000,
    2: 300_000,
    3: 300_000,
    4: 150_000,
    8: 180_000,
    61: 40_000,
    MOST_OPERANDS: 10_000,
}
"""A million cases. Each runs in all of `MODES`."""
MODES = ((Op.SUM, False), (Op.SUM, True), (Op.MIN, False), (Op.MAX, False))
_BATCH_VALUES = 1 << 19
_TRAFFIC_CYCLES = 20_000

Figures = Mapping[str, int]


def full_bench() -> AluBench:
    """The ALU with all types, for `MOST_OPERANDS`."""
    return AluBench(SwitchConfig(slots=1), operands=MOST_OPERANDS)


def check(bench: AluBench, operands: Array, modes: Iterable[tuple[Op, bool]] = MODES) -> int:
    """The number of results compared with `numerics.reduce`. The first that differs raises `RunError`."""
    compared = 0
    for op, saturate in modes:
        actual = bits_of(bench.reduce(operands, op, saturate=saturate))
        expected = bits_of(reduce(operands, op, saturate=saturate))
        wrong = np.flatnonzero(actual != expected)
        if len(wrong):
            element = wrong[0]
            raise RunError(
                f"{dtype_of(operands.dtype).label} {'saturating ' * saturate}{op.name.lower()}, "
                f"element {element}: expected {expected[element]:#x}, but the ALU gave {actual[element]:#x} "
                f"for {' '.join(f'{bits:#x}' for bits in bits_of(operands)[:, element])}"
            )
        compared += len(expected)
    return compared


def _pairs(dtype: DType, seed: int) -> Figures:
    operands = all_pairs(dtype)
    return {"cases": operands.shape[1], "comparisons": check(full_bench(), operands)}


def _corners(dtype: DType, seed: int) -> Figures:
    bench, rng, compared = full_bench(), np.random.default_rng([seed, dtype]), 0
    for ranks, cases in CASES_BY_OPERANDS.items():
        batch = _BATCH_VALUES // ranks
        for done in range(0, cases, batch):
            compared += check(bench, aimed_operands(rng, dtype, ranks, min(batch, cases - done)))
    return {"cases": sum(CASES_BY_OPERANDS.values()), "comparisons": compared}


def _traffic(config: SwitchConfig, seed: int) -> Figures:
    bench = AluBench(config)
    outputs = bench.compare(mixed_traffic(bench, seed, _TRAFFIC_CYCLES))
    return {"cycles": len(outputs), "comparisons": sum(cycle.result is not None for cycle in outputs)}


_PAIRS = "Every pair of operands gives the exact result, in every operation."
_CORNERS = "A million cases aimed at ties, cancellation and overflow give the exact result."
_MIXED = "Interleaved operations on all types equal the golden model in every cycle"
_TESTS: dict[str, tuple[str, Callable[[int], Figures]]] = {
    **{f"{dtype.label}_pairs": (_PAIRS, partial(_pairs, dtype)) for dtype in DType if dtype.itemsize == 1},
    **{f"{dtype.label}_corners": (_CORNERS, partial(_corners, dtype)) for dtype in DType},
    "mixed_ecc": (f"{_MIXED}, with ECC.", partial(_traffic, SwitchConfig(ecc=True))),
    "mixed_wide": (f"{_MIXED}, at 512 bits.", partial(_traffic, SwitchConfig(ports=1024, width=512))),
}


def names() -> dict[str, str]:
    """The suite's tests, and what each checks."""
    return {name: summary for name, (summary, _) in _TESTS.items()}


def run(name: str, seed: int) -> Figures:
    """Run one test and return its figures. A wrong result raises `RunError`."""
    if name not in _TESTS:
        raise InputError(f"the arithmetic tests are {', '.join(_TESTS)}, not {name!r}")
    _, test = _TESTS[name]
    return test(seed)
