"""The means and wider results that the ALU's Verilog computes."""

import itertools

import numpy as np
import pytest
from amaranth.hdl import _dsl

from upn512.export.blocks import convert_block
from upn512.numerics import bits_of, convert
from upn512.protocol import DType, Op, SwitchConfig
from upn512.verif.arithmetic import suite
from upn512.verif.arithmetic.cases import aimed_operands
from upn512.verif.arithmetic.traffic import mixed_traffic

BF16, FP16, FP32, E4M3, E5M2, _ = DType
FLOATS = [BF16, FP16, FP32, E4M3, E5M2]
FP32_MAX = float(np.finfo(np.float32).max)


@pytest.fixture(scope="module")
def mixed():
    return suite.mixed_bench()


def test_elaboration_does_not_double_with_each_conversion(monkeypatch):
    walked, check = itertools.count(), _dsl._check_rhs
    monkeypatch.setattr(_dsl, "_check_rhs", lambda value: (next(walked), check(value)))
    convert_block("alu", SwitchConfig(slots=1, mixed_precision=True))
    assert 0 < next(walked) < 500_000


@pytest.mark.parametrize(
    ("dtype", "op", "out_dtype", "values", "expected"),
    [
        (E4M3, Op.SUM, None, [96] * 8, 0x7F),
        (E4M3, Op.AVG, None, [96] * 8, 0x6C),
        (E4M3, Op.SUM, BF16, [96] * 8, 0x4440),
        (E4M3, Op.SUM, FP16, [448] * 147, 0x7C00),
        (E4M3, Op.AVG, FP16, [2.0**-9, *[0] * 511], 0x0040),
        (E5M2, Op.MIN, BF16, [2.0**-16, 1], 0x3780),
        (FP32, Op.AVG, None, [1, 0, 0], 0x3EAAAAAB),
        (FP32, Op.AVG, None, [FP32_MAX] * 7, 0x7F7FFFFF),
        (FP32, Op.AVG, None, [3, 3 * 2.0**-24, 0], 0x3F800000),
        (FP32, Op.AVG, None, [3, 3 * 2.0**-24, 2.0**-149], 0x3F800001),
        (FP32, Op.AVG, None, [-(2.0**-149), 0], 0x80000000),
        (FP32, Op.AVG, None, [-(2.0**-149), 2.0**-149], 0x00000000),
        (FP16, Op.AVG, None, [-0.0] * 3, 0x8000),
        (FP16, Op.AVG, FP32, [-(2.0**-24), 0, 0], 0xB2AAAAAB),
        (FP16, Op.SUM, FP32, [65504, 65504], 0x47FFE000),
        (FP16, Op.MAX, FP32, [np.nan, 1], 0x7FC00000),
        (BF16, Op.SUM, FP32, [1, 2.0**-24, 2.0**-60], 0x3F800001),
        (BF16, Op.AVG, FP32, [np.inf, 1], 0x7F800000),
    ],
)
def test_known_results_in_every_position(mixed, dtype, op, out_dtype, values, expected):
    operands = np.repeat(convert(np.array(values, np.float64), dtype)[:, np.newaxis], 8, axis=1)
    assert set(bits_of(mixed.reduce(operands, op, out_dtype=out_dtype)).tolist()) == {expected}


@pytest.mark.parametrize("dtype", DType)
def test_corners_in_every_mode(mixed, dtype):
    rng = np.random.default_rng(1)
    for ranks, count in [(1, 300), (2, 1000), (3, 1000), (7, 500), (512, 16)]:
        assert suite.check_every_result(mixed, aimed_operands(rng, dtype, ranks, count)) >= 4 * count


@pytest.mark.parametrize(("dtype", "ranks"), list(itertools.product(FLOATS, [3, 5, 8, 12, 257, 511])))
def test_ties_of_a_quotient(mixed, dtype, ranks):
    assert suite.check_ties(mixed, np.random.default_rng(ranks), dtype, ranks, 2000 // ranks + 8)


def test_interleaved_traffic_matches_the_model_in_every_cycle(mixed):
    assert mixed.alu.latency == 27
    assert sum(cycle.result is not None for cycle in mixed.compare(mixed_traffic(mixed, 1, 1500))) > 250
