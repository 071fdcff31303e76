"""`reduce` against exact rationals rounded by gfloat, and against SoftFloat."""

import itertools
import math
from fractions import Fraction

import gfloat
import numpy as np
import pytest
import softfloatpy as sf
from gfloat import formats

from upn512.numerics import (
    bits_of,
    convert,
    count_differing,
    extend_mean,
    from_bits,
    numpy_dtype,
    random_tensor,
    reduce,
)
from upn512.protocol import DType, InputError, Op
from upn512.verif.arithmetic.cases import near_ties

GFLOAT = {
    DType.BF16: formats.format_info_bfloat16,
    DType.FP16: formats.format_info_binary16,
    DType.FP32: formats.format_info_binary32,
    DType.FP8E4M3: formats.format_info_ocp_e4m3,
    DType.FP8E5M2: formats.format_info_ocp_e5m2,
}


def to_odd(exact):
    """The float64 next to `exact` with an odd significand, which any narrower format rounds as `exact`."""
    near = float(exact)
    if Fraction(near) == exact or np.float64(near).view(np.uint64) & 1:
        return near
    return math.nextafter(near, math.inf if exact > near else -math.inf)


PLAIN_OPS = (Op.SUM, Op.MIN, Op.MAX)
RESULTS = [(dtype, result) for dtype in GFLOAT for result in (dtype, *dtype.wider)]


def reference(column, dtype, op, saturate, result_type=None):
    values = [gfloat.decode_float(GFLOAT[dtype], int(bits)).fval for bits in column]
    dtype = dtype if result_type is None else result_type
    info, divisor = GFLOAT[dtype], len(values) if op == Op.AVG else 1
    if any(map(math.isnan, values)):
        result = math.nan
    elif op in (Op.MIN, Op.MAX):
        result = (min if op == Op.MIN else max)(values, key=lambda value: (value, math.copysign(1, value)))
    elif any(map(math.isinf, values)) or not any(values):
        result = gfloat.round_float(info, sum(values, -0.0), sat=saturate)
    else:
        result = gfloat.round_float(info, to_odd(sum(map(Fraction, values)) / divisor), sat=saturate)
    return dtype.format.canonical_nan if math.isnan(result) else gfloat.encode_float(info, result)


def awkward_bits(dtype, ranks, count):
    """Columns of random patterns, of special values, and of large terms that cancel around small ones."""
    rng, shape = np.random.default_rng(ranks), dtype.format
    signs = rng.integers(0, 2, (ranks, count)) * shape.sign_bit
    finite = rng.integers(0, shape.largest + 1, (ranks, count)) | signs
    special = (
        rng.choice([0, 0, 0, 1, shape.largest, shape.highest, shape.sign_bit - 1], (ranks, count)) | signs
    )
    cancelling = finite.copy()
    pairs = max(0, ranks - 2) // 2
    cancelling[:pairs] = finite[pairs : 2 * pairs] ^ shape.sign_bit
    sparse = finite & ~((1 << shape.fraction_bits - 1) - 1)
    return np.hstack([finite, special, cancelling, sparse, signs])


@pytest.mark.parametrize("dtype", GFLOAT)
@pytest.mark.parametrize(("ranks", "count"), [(1, 40), (2, 60), (3, 60), (8, 30), (512, 1)])
def test_floats_match_exact_rationals(dtype, ranks, count):
    bits = awkward_bits(dtype, ranks, count)
    for op, saturate in [(Op.SUM, False), (Op.SUM, True), (Op.MIN, False), (Op.MAX, True)]:
        actual = bits_of(reduce(from_bits(bits, dtype), op, saturate=saturate))
        assert actual.tolist() == [reference(column, dtype, op, saturate) for column in bits.T]


@pytest.mark.parametrize("dtype", [DType.FP8E4M3, DType.FP8E5M2])
@pytest.mark.parametrize("saturate", [False, True])
def test_every_fp8_pair_matches_gfloat(dtype, saturate):
    info, bits = GFLOAT[dtype], np.indices((256, 256)).reshape(2, -1)
    with np.errstate(invalid="ignore"):
        left, right = gfloat.decode_ndarray(info, bits)
        rounded = gfloat.round_ndarray(info, left + right, sat=saturate)
        expected = np.where(
            np.isnan(rounded), dtype.format.canonical_nan, gfloat.encode_ndarray(info, rounded)
        )
    assert np.array_equal(bits_of(reduce(from_bits(bits, dtype), Op.SUM, saturate=saturate)), expected)


@pytest.mark.parametrize(
    ("dtype", "kind", "add"), [(DType.FP16, sf.Float16, sf.f16_add), (DType.FP32, sf.Float32, sf.f32_add)]
)
def test_pairs_match_softfloat(dtype, kind, add):
    bits, shape = awkward_bits(dtype, 2, 2000), dtype.format
    expected = []
    for pair in bits.T.tolist():
        total = int.from_bytes(add(*(kind.from_bytes(x.to_bytes(dtype.itemsize)) for x in pair)).to_bytes())
        expected.append(shape.canonical_nan if total & ~shape.sign_bit > shape.highest else total)
    assert bits_of(reduce(from_bits(bits, dtype), Op.SUM)).tolist() == expected


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        (DType.FP32, [1e8, 1, -1e8, 1], 0x40000000),
        (DType.FP32, [2.0**127, 2.0**-149, -(2.0**127)], 0x00000001),
        (DType.FP32, [1, 2.0**-24, 2.0**-149], 0x3F800001),
        (DType.FP32, [-1, -3 * 2.0**-24, 2.0**-149], 0xBF800001),
        (DType.BF16, [1, 2.0**-8, 2.0**-60], 0x3F81),
        (DType.BF16, [2.0**100, -(2.0**100), 2.0**-100, -(2.0**-100)], 0x0000),
        (DType.INT32, [2**31 - 1, 1], 0x80000000),
    ],
)
def test_sums_round_once_in_every_order(dtype, values, expected):
    orders = convert(np.array(list(itertools.permutations(values))).T, dtype)
    assert set(bits_of(reduce(orders, Op.SUM)).tolist()) == {expected}


@pytest.mark.parametrize(("dtype", "result"), RESULTS)
@pytest.mark.parametrize(("ranks", "count"), [(1, 10), (3, 20), (6, 20), (509, 1)])
def test_means_and_wider_results_match_exact_rationals(dtype, result, ranks, count):
    ties = near_ties(np.random.default_rng(ranks), dtype, result, ranks, ranks, 4 * count)
    bits = np.hstack([awkward_bits(dtype, ranks, count), bits_of(ties)])
    modes = [(Op.AVG, False), (Op.AVG, True), (Op.SUM, False), (Op.MIN, False)]
    for op, saturate in modes[: 1 if ranks > 100 else None]:
        actual = bits_of(reduce(from_bits(bits, dtype), op, saturate=saturate, out_dtype=result))
        assert actual.tolist() == [reference(column, dtype, op, saturate, result) for column in bits.T]


@pytest.mark.parametrize("dtype", GFLOAT)
@pytest.mark.parametrize("count", [1, 2, 6])
def test_a_mean_is_extended_with_one_rounding(dtype, count):
    mean, operand = from_bits(awkward_bits(dtype, 2, 200), dtype)
    expected = reduce(np.stack([*[mean] * count, operand]), Op.AVG)
    assert count_differing(extend_mean(mean, count, operand), expected) == 0


def test_results_that_the_arithmetic_lacks_are_refused():
    with pytest.raises(InputError, match="avg is for floating-point types, not for int32"):
        reduce(np.ones((2, 2), np.int32), Op.AVG)
    with pytest.raises(InputError, match="of fp16 gives fp16 or fp32, not bf16"):
        reduce(np.ones((2, 2), np.float16), Op.SUM, out_dtype=DType.BF16)


def test_integers_are_signed():
    operands = np.array([[-3, 7], [-5, -1]], np.int32)
    assert [reduce(operands, op).tolist() for op in PLAIN_OPS] == [[-8, 6], [-5, -1], [-3, 7]]


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (DType.BF16, [0, 0x7F80, 0xFF80]),
        (DType.FP8E4M3, [0, 0x7E, 0xFE]),
        (DType.INT32, [0, 2**31 - 1, 2**31]),
    ],
)
def test_no_operands_give_the_identity_and_no_elements_nothing(dtype, expected):
    assert [bits_of(reduce(np.empty((0, 1), numpy_dtype(dtype)), op)).item() for op in PLAIN_OPS] == expected
    for op in PLAIN_OPS:
        result = reduce(np.empty((3, 0), numpy_dtype(dtype)), op)
        assert (result.shape, result.dtype) == ((0,), numpy_dtype(dtype))


@pytest.mark.parametrize("dtype", [DType.FP16, DType.FP32, DType.INT32])
@pytest.mark.parametrize("op", PLAIN_OPS)
def test_layout_byte_order_and_blocks_do_not_matter(dtype, op):
    operands = random_tensor((5, 30_000), dtype, seed=1)
    stored = np.asfortranarray(operands.astype(operands.dtype.newbyteorder()))
    pieces = np.concatenate([reduce(piece, op) for piece in np.split(operands, 10, axis=1)])
    assert count_differing(reduce(stored, op), pieces) == 0


def test_other_types_and_shapes_are_refused():
    with pytest.raises(InputError, match="float64"):
        reduce(np.zeros((2, 2)), Op.SUM)
    with pytest.raises(InputError, match="shape"):
        reduce(np.zeros(2, np.float32), Op.SUM)
