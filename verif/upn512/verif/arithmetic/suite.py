"""The tests of the `arithmetic` suite."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product

import numpy as np

from upn512.numerics import bits_of, dtype_of, reduce
from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError, Op, RunError, SwitchConfig

from .bench import AluBench
from .cases import aimed_operands, all_pairs, near_ties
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
MEAN_MODES = ((Op.AVG, False), (Op.AVG, True))
_TIES_FOR_EACH_DIVISOR = 40
_BATCH_VALUES = 1 << 19
_TRAFFIC_CYCLES = 20_000

Figures = Mapping[str, int]


def full_bench() -> AluBench:
    """The ALU with all types, for `MOST_OPERANDS`."""
    return AluBench(SwitchConfig(slots=1), operands=MOST_OPERANDS)


def mixed_bench() -> AluBench:
    """The same with `mixed_precision`."""
    return AluBench(SwitchConfig(slots=1, mixed_precision=True), operands=MOST_OPERANDS)


def check(
    bench: AluBench, operands: Array, modes: Iterable[tuple[Op, bool]] = MODES, out_dtype: DType | None = None
) -> int:
    """The number of results compared with `numerics.reduce`. The first that differs raises `RunError`."""
    compared = 0
    for op, saturate in modes:
        actual = bits_of(bench.reduce(operands, op, saturate=saturate, out_dtype=out_dtype))
        expected = bits_of(reduce(operands, op, saturate=saturate, out_dtype=out_dtype))
        wrong = np.flatnonzero(actual != expected)
        if len(wrong):
            element = wrong[0]
            raise RunError(
                f"{dtype_of(operands.dtype).label} {'saturating ' * saturate}{op.name.lower()}"
                f"{'' if out_dtype is None else f' to {out_dtype.label}'}, "
                f"element {element}: expected {expected[element]:#x}, but the ALU gave {actual[element]:#x} "
                f"for {' '.join(f'{bits:#x}' for bits in bits_of(operands)[:, element])}"
            )
        compared += len(expected)
    return compared


def check_every_result(bench: AluBench, operands: Array) -> int:
    """`check` in every mode and for every type of result that the ALU has for these operands."""
    config, dtype = bench.config, dtype_of(operands.dtype)
    modes = [mode for mode in (*MODES, *MEAN_MODES) if mode[0] in config.ops(dtype)]
    return sum(check(bench, operands, modes, out_dtype) for out_dtype in (None, *config.wider(dtype)))


def check_ties(bench: AluBench, rng: np.random.Generator, dtype: DType, ranks: int, count: int) -> int:
    """`check` on means and sums of `ranks` operands that lie on or beside a tie of each type of result."""
    return sum(
        check(
            bench,
            near_ties(
                rng, dtype, dtype if wider is None else wider, ranks, ranks if op == Op.AVG else 1, count
            ),
            [(op, False)],
            wider,
        )
        for op, wider in product((Op.AVG, Op.SUM), (None, *dtype.wider))
    )


def _pairs(make: Callable[[], AluBench], dtype: DType, seed: int) -> Figures:
    operands = all_pairs(dtype)
    return {"cases": operands.shape[1], "comparisons": check_every_result(make(), operands)}


def _divisors(dtype: DType, seed: int) -> Figures:
    bench, rng = mixed_bench(), np.random.default_rng([seed, dtype])
    each = (
        check_ties(bench, rng, dtype, ranks + 1, _TIES_FOR_EACH_DIVISOR) for ranks in range(MOST_OPERANDS)
    )
    return dict.fromkeys(("cases", "comparisons"), sum(each))


def _corners(make: Callable[[], AluBench], dtype: DType, seed: int) -> Figures:
    bench, rng, compared = make(), np.random.default_rng([seed, dtype]), 0
    for ranks, cases in CASES_BY_OPERANDS.items():
        batch = _BATCH_VALUES // ranks
        for done in range(0, cases, batch):
            compared += check_every_result(bench, aimed_operands(rng, dtype, ranks, min(batch, cases - done)))
    return {"cases": sum(CASES_BY_OPERANDS.values()), "comparisons": compared}


def _traffic(config: SwitchConfig, seed: int) -> Figures:
    bench = AluBench(config)
    outputs = bench.compare(mixed_traffic(bench, seed, _TRAFFIC_CYCLES))
    return {"cycles": len(outputs), "comparisons": sum(cycle.result is not None for cycle in outputs)}


_PAIRS = "Every pair of operands gives the exact result, in every operation."
_CORNERS = "A million cases aimed at ties, cancellation and overflow give the exact result."
_DIVISORS = "Means and sums of every number of operands, on and beside ties, are rounded once."
_WIDER = "The same with `mixed_precision`, in means and wider results too."
_FP8, _FLOATS = [dtype for dtype in DType if dtype.itemsize == 1], [dtype for dtype in DType if dtype.format]
_MIXED = "Interleaved operations on all types equal the golden model in every cycle"
_TESTS: dict[str, tuple[str, Callable[[int], Figures]]] = {
    **{f"{dtype.label}_pairs": (_PAIRS, partial(_pairs, full_bench, dtype)) for dtype in _FP8},
    **{f"{dtype.label}_corners": (_CORNERS, partial(_corners, full_bench, dtype)) for dtype in DType},
    **{
        f"{dtype.label}_mean_pairs": (f"{_PAIRS} {_WIDER}", partial(_pairs, mixed_bench, dtype))
        for dtype in _FP8
    },
    **{
        f"{dtype.label}_mean_corners": (f"{_CORNERS} {_WIDER}", partial(_corners, mixed_bench, dtype))
        for dtype in _FLOATS
    },
    **{f"{dtype.label}_mean_divisors": (_DIVISORS, partial(_divisors, dtype)) for dtype in _FLOATS},
    "mixed_ecc": (f"{_MIXED}, with ECC.", partial(_traffic, SwitchConfig(ecc=True))),
    "mixed_wide": (f"{_MIXED}, at 512 bits.", partial(_traffic, SwitchConfig(ports=1024, width=512))),
    "mixed_mean": (
        f"{_MIXED}, with means and wider results.",
        partial(_traffic, SwitchConfig(ports=1024, width=128, ecc=True, mixed_precision=True)),
    ),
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
