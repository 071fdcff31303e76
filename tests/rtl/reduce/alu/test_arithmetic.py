"""The values that the ALU's Verilog computes."""

import itertools

import numpy as np
import pytest

from upn512.numerics import bits_of, convert, from_bits
from upn512.protocol import DType, Op, RunError, SwitchConfig
from upn512.verif.arithmetic import suite
from upn512.verif.arithmetic.bench import AluBench
from upn512.verif.arithmetic.cases import aimed_operands, all_pairs
from upn512.verif.arithmetic.traffic import mixed_traffic

BF16, FP16, FP32, E4M3, E5M2, INT32 = DType
FLOATS = [BF16, FP16, FP32, E4M3, E5M2]
PLAIN_OPS = [Op.SUM, Op.MIN, Op.MAX]
FP32_MAX = float(np.finfo(np.float32).max)


def in_every_order(bench, dtype, op, values, saturate=False):
    """The set of results over every order of the values, each order in every position of a beat."""
    orders = convert(np.array(list(itertools.permutations(values))).T, dtype)
    return set(bits_of(bench.reduce(np.repeat(orders, 8, axis=1), op, saturate=saturate)).tolist())


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        (FP16, [-2, 2], 0x0000),
        (FP16, [2.0**-24, 2.0**-24], 0x0002),
        (FP32, [1e8, 1, -1e8, 1], 0x40000000),
        (FP32, [FP32_MAX, FP32_MAX, -FP32_MAX], 0x7F7FFFFF),
        (FP32, [FP32_MAX, 2.0**-149, -FP32_MAX], 0x00000001),
        (FP32, [-1, -(2.0**-24)], 0xBF800000),
        (FP32, [-1, -(2.0**-24), -(2.0**-149)], 0xBF800001),
        (BF16, [256, 1, 1], 0x4381),
        (BF16, [1, 2.0**-8, 2.0**-60], 0x3F81),
        (INT32, [2**31 - 1, 1], 0x80000000),
    ],
)
def test_a_sum_is_exact_and_rounded_once(bench, dtype, values, expected):
    assert in_every_order(bench, dtype, Op.SUM, values) == {expected}


@pytest.mark.parametrize(
    ("dtype", "values", "plain", "saturated"),
    [
        (E4M3, [448, 16], 0x7E, 0x7E),
        (E4M3, [448, 32], 0x7F, 0x7E),
        (E4M3, [-448, -32], 0x7F, 0xFE),
        (FP16, [65504, 16], 0x7C00, 0x7BFF),
        (FP16, [65504, 16, -(2.0**-24)], 0x7BFF, 0x7BFF),
        (BF16, [-np.inf, 1], 0xFF80, 0xFF7F),
        (E5M2, [np.inf, -np.inf], 0x7E, 0x7E),
        (FP32, [np.nan, np.inf], 0x7FC00000, 0x7FC00000),
    ],
)
def test_overflow_and_infinity(bench, dtype, values, plain, saturated):
    assert in_every_order(bench, dtype, Op.SUM, values) == {plain}
    assert in_every_order(bench, dtype, Op.SUM, values, saturate=True) == {saturated}


@pytest.mark.parametrize("dtype", FLOATS)
def test_signed_zeros(bench, dtype):
    minus_zero = dtype.format.sign_bit
    assert in_every_order(bench, dtype, Op.SUM, [-0.0, -0.0, -0.0]) == {minus_zero}
    assert in_every_order(bench, dtype, Op.SUM, [-0.0, -0.0, 0.0]) == {0}
    assert in_every_order(bench, dtype, Op.MIN, [0.0, -0.0]) == {minus_zero}
    assert in_every_order(bench, dtype, Op.MAX, [0.0, -0.0]) == {0}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", PLAIN_OPS)
def test_any_nan_gives_the_canonical_one(bench, dtype, op):
    shape = dtype.format
    assert in_every_order(bench, dtype, op, [1, np.nan, 3, 4]) == {shape.canonical_nan}
    alone = from_bits([[shape.highest + 1, 2 * shape.sign_bit - 1]], dtype)
    assert bits_of(bench.reduce(alone, op)).tolist() == [shape.canonical_nan] * 2


@pytest.mark.parametrize("dtype", DType)
def test_negative_values_are_ordered(bench, dtype):
    minus_three, minus_five = bits_of(convert(np.array([-3, -5]), dtype)).tolist()
    assert in_every_order(bench, dtype, Op.MAX, [-3, -5]) == {minus_three}
    assert in_every_order(bench, dtype, Op.MIN, [-3, -5, 2]) == {minus_five}


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_every_fp8_pair(bench, dtype):
    assert suite.check(bench, all_pairs(dtype), itertools.product(PLAIN_OPS, [False, True])) == 6 * 65536


@pytest.mark.parametrize("dtype", DType)
def test_corners_with_up_to_512_operands(bench, dtype):
    rng = np.random.default_rng(1)
    for ranks, count in [(1, 500), (2, 4000), (3, 4000), (8, 1000), (512, 80)]:
        assert suite.check(bench, aimed_operands(rng, dtype, ranks, count)) == 4 * count


@pytest.mark.parametrize(
    ("dtypes", "ports", "width"),
    [
        ((BF16,), 2, 128),
        ((FP32,), 5, 64),
        ((FP16, E5M2), 1024, 64),
        ((E4M3,), 3, 256),
        ((INT32,), 8, 512),
    ],
)
@pytest.mark.matrix
def test_other_types_ports_and_widths(dtypes, ports, width):
    other = AluBench(SwitchConfig(dtypes=dtypes, ports=ports, width=width, slots=3))
    rng = np.random.default_rng(2)
    for dtype in dtypes:
        for ranks in (2, ports):
            assert suite.check(other, aimed_operands(rng, dtype, ranks, 20_000 // ranks + 64))
    assert any(cycle.result for cycle in other.compare(mixed_traffic(other, 1, 300)))


def test_the_check_fails_when_the_guard_bits_run_out(ecc_bench):
    too_many = from_bits(np.full((16, 1), BF16.format.largest), BF16)
    with pytest.raises(RunError, match="bf16 sum, element 0: expected 0x7f80"):
        suite.check(ecc_bench, too_many)


def test_the_suite_runs_by_name():
    assert "fp8e4m3_pairs" in suite.names()
    assert suite.run("fp8e4m3_pairs", seed=1) == {"cases": 65536, "comparisons": 4 * 65536}
