"""The references, against values worked out by hand, and the cutting of buffers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from upn512.host.collectives.call import Algo, Call, Collective
from upn512.host.collectives.reference import reference
from upn512.host.collectives.sizes import Pieces, Sizing
from upn512.numerics import convert
from upn512.protocol import DType, Op, SwitchConfig

INPUTS = np.array([[1, 2, 3, 4], [10, 20, 30, 40]], np.int32)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (Call(Collective.ALL_REDUCE), [[11, 22, 33, 44]] * 2),
        (Call(Collective.ALL_REDUCE, Algo.RING, op=Op.MIN), [[1, 2, 3, 4]] * 2),
        (Call(Collective.REDUCE, root=1), [[1, 2, 3, 4], [11, 22, 33, 44]]),
        (Call(Collective.REDUCE_SCATTER), [[11, 22], [33, 44]]),
        (Call(Collective.ALL_GATHER), [[1, 2, 3, 4, 10, 20, 30, 40]] * 2),
        (Call(Collective.BROADCAST, root=1), [[10, 20, 30, 40]] * 2),
        (Call(Collective.ALL_TO_ALL), [[1, 2, 10, 20], [3, 4, 30, 40]]),
    ],
    ids=str,
)
def test_each_collective(call, expected):
    assert reference(call, INPUTS).tolist() == expected


def test_a_ring_rounds_at_each_hop_in_the_order_of_its_block():
    # In BF16 256 + 1 is 256, so only the block that meets 256 last keeps both ones.
    inputs = convert(np.array([[256.0] * 3, [1.0] * 3, [1.0] * 3]), DType.BF16)
    assert reference(Call(Collective.ALL_REDUCE, Algo.RING), inputs)[0].tolist() == [258, 256, 256]
    assert reference(Call(Collective.ALL_REDUCE), inputs)[0].tolist() == [258, 258, 258]


@given(st.integers(0, 300), st.sampled_from([1, 2, 4]), st.integers(1, 9), st.integers(1, 20))
def test_pieces_cover_a_buffer_once_in_whole_elements(count, itemsize, blocks, words):
    pieces = Pieces(count, itemsize, blocks, 4 * words)
    spans = [pieces.span(index) for block in range(blocks) for index in pieces.of_block(block)]
    assert [byte for span in spans for byte in range(span.start, span.stop)] == list(range(count * itemsize))
    assert all(span.start % itemsize == 0 and span.stop - span.start <= 4 * words for span in spans)
    assert len(spans) == len(pieces) >= blocks


@given(st.integers(0, 1 << 32), st.integers(1, 1024), st.sampled_from([64, 512]), st.integers(0, 5000))
def test_every_size_fits_its_slot_or_frame(total, ranks, width, link_delay):
    config = SwitchConfig(width=width)
    sizing = Sizing(config, ranks, 2, 4, link_delay)
    assert 0 < sizing.chunk(total) <= config.slot_bytes and sizing.chunk(total) % 4 == 0
    for size in (
        sizing.ring_segment(total),
        sizing.stream_segment(total, ranks),
        sizing.direct_segment(total, ranks),
    ):
        assert 0 < size <= sizing.largest_segment and size % 4 == 0
