import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from upn512.protocol import DType, InputError, Op
from upn512.protocol.shim import SHIM_FIELDS, Computation, Kind, decode_bitmap, encode_bitmap

PUSH = Computation(
    Kind.PUSH,
    target=0x0102,
    source=3,
    group=0x0405,
    priority=2,
    op=Op.MAX,
    dtype=DType.FP8E5M2,
    saturate=True,
    next_ethertype=0x0800,
    epoch=0x0607,
    generation=0x08090A0B,
    slot=12,
    total_length=0x0D0E0F10,
    chunk=0x11121314,
    collective=0x15161718,
    tag=0x191A,
    ports=(0x01FF,),
    carrier=b"carry!",
    payload=b"abc",
)


def test_a_frame_has_the_documented_bytes():
    assert PUSH.encode(8) == bytes.fromhex(
        "0255504e0102 0255504e0003 88b5 41 32 0800 38 01 0405 0607 08090a0b 0c 00 0003"
        "0d0e0f10 11121314 15161718 ffff 191a 01ff 636172727921 616263 00"
    )


@pytest.mark.parametrize(("beat_bytes", "offset"), [(8, 56), (16, 64), (32, 64), (64, 64)])
def test_the_payload_starts_on_a_beat(beat_bytes, offset):
    frame = PUSH.encode(beat_bytes)
    assert frame[offset : offset + 3] == b"abc"
    assert Computation.decode(frame) == PUSH._replace(length=3, carrier=b"carry!".ljust(offset - 50, b"\0"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"slot": 256}, "slot must be from 0 to 255"),
        ({"generation": -1}, "generation must be"),
        ({"ports": tuple(range(17))}, "at most 16 ports"),
        ({"ports": (65536,)}, "listed port"),
        ({"carrier": bytes(79)}, "the most is 128"),
    ],
)
def test_a_frame_that_cannot_be_encoded_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        PUSH._replace(**change).encode(8)


@given(st.sets(st.integers(0, 1023)))
def test_a_bitmap_names_its_ports(ports):
    assert decode_bitmap(encode_bitmap(ports, 1024)) == tuple(sorted(ports))


def test_the_manual_gives_every_field_its_place():
    manual = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (\d+)(?:-(\d+))? \| ?(\d*):?(\d*) \| `(\w+)`", manual, re.MULTILINE)
    places = {}
    for first, last, high, low, name in rows:
        size = int(last or first) - int(first) + 1
        shift = int(low or high or 0)
        places[name] = (int(first), size, shift, int(high) - shift + 1 if high else 8 * size)
    del places["priority"]
    assert places == {name: field[:4] for name, field in SHIM_FIELDS.items()}
