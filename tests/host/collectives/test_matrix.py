"""All-reduce of every type and operation on the RTL, over noisy links, with lengths that divide nothing."""

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.numerics import count_differing, from_bits, random_tensor, reduce
from upn512.protocol import DType, Op

ELEMENTS = 1009
ARITHMETIC = [(Op.SUM, False), (Op.SUM, True), (Op.MIN, False), (Op.MAX, False)]


def operands(ranks, dtype):
    """Ordinary values, and then any bits: NaNs, infinities, subnormals and overflow."""
    values = random_tensor((ranks, ELEMENTS), dtype, ranks)
    values[:, 500:] = from_bits(
        np.random.default_rng(dtype).integers(0, 1 << 32, (ranks, ELEMENTS - 500)), dtype
    )
    return values


def check_every_reduction(ports, width, sizes):
    with Cluster(ports=ports, width=width, ber=1e-5, seed=ports) as cluster:
        for ranks in sizes:
            group = cluster.group(range(ports - ranks, ports))
            for dtype in DType:
                for op, saturate in ARITHMETIC:
                    inputs = operands(ranks, dtype)
                    expected = np.broadcast_to(reduce(inputs, op, saturate=saturate), inputs.shape)
                    outputs = group.all_reduce(inputs, op=op, saturate=saturate).wait()
                    assert count_differing(outputs, expected) == 0, (ranks, dtype, op, saturate)
            group.free()
        counts = cluster.statistics()
        assert counts.llr_replays > 0 and counts.e2e_retries == 0


@pytest.mark.parametrize(("ports", "width", "sizes"), [(8, 64, (3, 5, 8)), (3, 256, (3,))])
def test_on_some_ports_of_a_switch(ports, width, sizes):
    check_every_reduction(ports, width, sizes)


@pytest.mark.matrix
@pytest.mark.parametrize("width", [64, 256])
@pytest.mark.parametrize("ports", [3, 5, 8])
def test_on_all_ports_of_a_switch(ports, width):
    check_every_reduction(ports, width, [ports])
