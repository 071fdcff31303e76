"""The ALU's golden model on its own."""

import pytest

from upn512.model.alu import LATENCY, SPACING, AluModel, Beat, Result
from upn512.protocol import DType, Op, SwitchConfig

CONFIG = SwitchConfig(ports=2, dtypes=(DType.BF16, DType.FP16))
FIRST = Beat(address=3, data=0x4000_3F80, op=Op.SUM, dtype=DType.BF16, first=True)
NEXT = FIRST._replace(first=False)


def play(beats, gap=SPACING):
    model = AluModel(CONFIG)
    inputs = [item for beat in beats for item in [beat, *[None] * (gap - 1)]] + [None] * LATENCY
    return {cycle: result for cycle, beat in enumerate(inputs) if (result := model.step(beat).result)}


def test_a_final_beat_gives_the_sum_after_the_latency():
    assert play([FIRST, NEXT._replace(final=True, tag=9)]) == {SPACING + LATENCY: Result(3, 0x4080_4000, 9)}


@pytest.mark.parametrize(
    ("beats", "gap", "cause"),
    [
        ([FIRST, NEXT], SPACING - 1, "cycles ago"),
        ([NEXT], SPACING, "no first beat"),
        ([FIRST, NEXT._replace(dtype=DType.FP16)], SPACING, "no first beat"),
        ([FIRST, NEXT, NEXT], SPACING, "already holds 2"),
        ([FIRST._replace(dtype=DType.FP32)], SPACING, "cannot hold fp32"),
        ([FIRST._replace(address=2048)], SPACING, "does not exist"),
    ],
)
def test_a_breach_of_the_interface_is_named(beats, gap, cause):
    with pytest.raises(ValueError, match=cause):
        play(beats, gap)
