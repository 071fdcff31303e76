from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.routes import Route
from upn512.protocol.topology import Topology
from upn512.protocol.transport import (
    TAGGED_BYTES,
    TRANSPORT_FIELDS,
    Opcode,
    Segment,
    decode_numbers,
    encode_numbers,
)

SEGMENT = Segment(Opcode.DATA, 1, 0x01020304, 0x05060708, 0x1112131415161718, 0x21222324, b"abc")
TOPOLOGY = Topology.of(SwitchConfig(ports=16))
ROUTES = [Route((3,)), Route((1, 2), 7), Route((1,), 7, True), Route(tuple(range(16)), 7, True)]


def test_the_field_table_describes_the_encoded_header():
    header = ROUTES[0].frame(SwitchConfig(), TOPOLOGY, 0, 0, SEGMENT)[TAGGED_BYTES:]
    expected = SEGMENT._asdict() | {"length": 3}
    assert {name: field.read(header) for name, field in TRANSPORT_FIELDS.items()} == {
        name: expected[name] for name in TRANSPORT_FIELDS
    }


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("width", [64, 512])
@pytest.mark.parametrize("sizes", [{}, {"max_frame_bytes": 256, "slot_bytes": 64}])
def test_padded_and_largest_segments_survive_every_route(route, width, sizes):
    config = SwitchConfig(width=width, **sizes)
    for segment in (SEGMENT, SEGMENT._replace(payload=b"\x5a" * route.segment_bytes(config))):
        frame = route.frame(config, TOPOLOGY, 2, 5, segment)
        assert 60 <= len(frame) <= config.max_frame_bytes - 4
        assert Segment.decode(frame) == segment


def test_a_frame_that_is_cut_short_is_refused():
    frame = ROUTES[0].frame(SwitchConfig(), TOPOLOGY, 0, 0, SEGMENT._replace(payload=bytes(100)))
    with pytest.raises(InputError, match="ends before its 100 bytes"):
        Segment.decode(frame[:-1])


@given(st.sampled_from(ROUTES), st.integers(0, 60), st.binary(max_size=120))
def test_any_bytes_decode_or_are_refused(route, kept, junk):
    frame = route.frame(SwitchConfig(), TOPOLOGY, 0, 0, SEGMENT)[:kept] + junk
    with suppress(InputError):
        segment = Segment.decode(frame)
        assert segment is None or segment.payload in frame


def test_lists_of_numbers():
    assert decode_numbers(encode_numbers([0, 7, 2**32 - 1])) == (0, 7, 2**32 - 1)
