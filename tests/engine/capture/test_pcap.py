"""Captures, as scapy and as tshark with the generated dissector read them."""

import random
import shutil
import subprocess

import pytest

from upn512.engine.capture.dissector import dissector
from upn512.engine.capture.pcap import PcapWriter
from upn512.engine.faults import Direction
from upn512.engine.tap import FrameSeen
from upn512.protocol import SwitchConfig
from upn512.protocol.routes import Route
from upn512.protocol.shim import FIELDS, SHIM_FIELDS, Computation, Kind, encode_bitmap, read_fields
from upn512.protocol.topology import Topology
from upn512.protocol.transport import Opcode, Segment, Status, encode_numbers

needs_tshark = pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")


def tshark(pcap, *fields):
    """Each packet's fields, as text."""
    command = ["tshark", "-n", "-X", f"lua_script:{pcap}.lua", "-r", pcap, "-T", "fields"]
    command += [word for field in fields for word in ("-e", field)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Lua" not in done.stderr
    return [line.split("\t") for line in done.stdout.splitlines()]


@pytest.fixture
def capture_of(tmp_path):
    def write(frames):
        with (tmp_path / "a.pcap").open("wb") as file:
            writer = PcapWriter(file, lambda cycle: cycle)
            for frame in frames:
                writer.add(FrameSeen(0, 1, 0, 0, Direction.UP, 0, None, frame, False, False, False))
        (tmp_path / "a.pcap.lua").write_text(dissector())
        return tmp_path / "a.pcap"

    return write


def test_any_reader_finds_every_frame_unchanged_and_in_order_of_time(recorded):
    from scapy.utils import RawPcapNgReader

    with RawPcapNgReader(str(recorded.pcap)) as reader:
        packets = [(data, meta.linktype, meta.tslow / meta.tsresol) for data, meta in reader]
    assert packets == [(seen.frame, 1, round(seen.cycle * 6.4) / 10**9) for seen in recorded.frames]


@needs_tshark
def test_tshark_shows_each_frames_place_on_its_link(recorded):
    numbers, marks = ("cycle", "plane", "port", "vc", "sequence"), ("replay", "damaged", "poisoned")
    fields = [f"upn_link.{name}" for name in (*numbers, *marks, "direction")]
    assert tshark(recorded.pcap, *fields, "frame.interface_name", "_ws.lua.error", "_ws.malformed") == [
        [
            *(str(getattr(seen, name)) for name in numbers),
            *("1" * getattr(seen, name) for name in marks),
            *(seen.direction.name.lower(), f"plane{seen.plane}.port{seen.port}", "", ""),
        ]
        for seen in recorded.frames
    ]


@needs_tshark
def test_every_field_of_the_shim_decodes_to_what_was_encoded(capture_of):
    rng, frames = random.Random(1), []
    names = [name for name in ("priority", *SHIM_FIELDS) if name in Computation._fields and name != "kind"]
    for kind in [*Kind] * 4:
        values = {name: rng.getrandbits(FIELDS[name].bits) for name in names}
        ports = tuple(rng.sample(range(1024), rng.randrange(1, 17)))
        frames.append(Computation(kind, 1, 2, ports=ports, payload=rng.randbytes(9), **values).encode(8))
    shown = ["priority", *SHIM_FIELDS]
    rows = tshark(capture_of(frames), "upn.port", "upn.payload", *(f"upn.{name}" for name in shown))
    for frame, (ports, payload, *values) in zip(frames, rows, strict=True):
        decoded, expected = Computation.decode(frame), read_fields(frame)
        assert [int(value, 0) for value in values] == [expected[name] for name in shown]
        assert (ports, payload) == (",".join(map(str, decoded.ports)), decoded.payload.hex())


@needs_tshark
def test_summaries_name_kinds_ranks_and_segments(capture_of):
    config, data = (
        SwitchConfig(),
        Segment(Opcode.DATA, sequence=7, key=1 << 63 | 5, offset=64, payload=b"abc"),
    )
    frames = [
        Computation(
            Kind.MISSING, 3, 1, 3, slot=2, op=2, dtype=3, payload=encode_bitmap([0, 9, 511], 512)
        ).encode(8),
        Route((1,)).frame(config, Topology.of(config), 0, 0, data),
        Route((1, 2), group=4, listed=True).frame(config, Topology.of(config), 0, 0, data),
        Route((1,)).frame(
            config, Topology.of(config), 0, 0, Segment(Opcode.ACK, payload=encode_numbers([3, 4]))
        ),
        Route((1,)).frame(config, Topology.of(config), 0, 0, Segment(Opcode.REPLY, offset=Status.READ_ONLY)),
    ]
    fields = (f"upn_transport.{name}" for name in ("key", "payload", "status"))
    rows = tshark(capture_of(frames), "_ws.col.Info", *fields)
    assert [row[0].removeprefix("[0/0 up] ") for row in rows] == [
        "MISSING group 3 slot 2 generation 0, MAX FP8E4M3 chunk 0 ranks 0,9,511",
        "DATA segment 7 offset 64, 3 bytes",
        "DISPATCH group 4, DATA segment 7 offset 64, 3 bytes",
        "ACK 3,4",
        "REPLY segment 0 offset 2, 0 bytes",
    ]
    assert rows[1][1:] == rows[2][1:] == ["0x8000000000000005", "616263", ""]
    assert rows[4][3] == "2"


@needs_tshark
def test_short_and_scrambled_frames_are_flagged_and_never_break_the_dissector(capture_of):
    rng, segment = random.Random(2), Segment(Opcode.DATA, payload=bytes(40))
    whole = [
        route.frame(SwitchConfig(), Topology.of(SwitchConfig()), 0, 0, segment)
        for route in (Route((1,)), Route((1, 2), 4, listed=True))
    ]
    short = [frame[:length] for frame in whole for length in range(19, len(frame))]
    scrambled = [bytearray(frame) for frame in whole * 200]
    for frame in scrambled:
        for _ in range(3):
            frame[rng.randrange(14, 80)] = rng.choice([0, 1, 11, 48, 56, 255, rng.randrange(256)])
    rows = tshark(
        capture_of([*short, *map(bytes, scrambled)]), "_ws.lua.error", "upn.short", "upn_transport.short"
    )
    assert [row[0] for row in rows] == [""] * (len(short) + len(scrambled))
    assert all(any(row[1:]) for row in rows[: len(short)])
