import pytest
from hypothesis import given
from hypothesis import strategies as st

from upn512.model import Departure, SwitchModel
from upn512.protocol import DType, SwitchConfig
from upn512.protocol.ethernet import ethernet_frame, group_address, port_address
from upn512.protocol.registers import global_address, global_registers, port_register_address, port_registers
from upn512.protocol.shim import FIELDS, Computation, Kind

CONFIG = SwitchConfig(ports=6, dtypes=(DType.BF16, DType.FP32))
GROUP = 21
PUSH = Computation(Kind.PUSH, target=2, source=1, group=GROUP, payload=bytes(32))
REQUEST = Computation(Kind.REQUEST, target=1, source=1, group=GROUP, ports=(0, 2), length=32)
DISPATCH = Computation(Kind.DISPATCH, GROUP, 1, GROUP, multicast=True, ports=(2, 1, 2), payload=b"token")


def command(switch, name, members, value=1):
    switch.write(global_address(global_registers(CONFIG)["members"]), members)
    switch.write(port_register_address(port_registers(CONFIG)[name], 1), value)


@pytest.fixture
def switch():
    """Port 1 is in a group with 0, 2 and 3, and may reach 0, 1, 2 and 4."""
    switch = SwitchModel(CONFIG)
    command(switch, "compute_enable", 0)
    command(switch, "check_source", 0)
    command(switch, "group_bind", 0b001111, GROUP)
    command(switch, "group_bind", 0b000010, 3)
    command(switch, "group_bind", 0b000101, 4)
    command(switch, "group_bind", 0b000111, 6)
    command(switch, "reach_load", 0b010111)
    return switch


def plain(target, source=1, **options):
    return ethernet_frame(target, source, 0x0800, b"body", **options)


def shim(base, **forged):
    frame = bytearray(base.encode(CONFIG.beat_bytes))
    for name, value in forged.items():
        field = FIELDS[name]
        word = int.from_bytes(frame[field.offset : field.offset + field.size])
        word ^= (field.read(frame) ^ value) << field.shift
        frame[field.offset : field.offset + field.size] = word.to_bytes(field.size)
    return bytes(frame)


def test_out_of_reset_frames_pass_unchanged_whatever_they_hold():
    switch = SwitchModel(CONFIG)
    for frame, port in ((plain(port_address(1), source=5), 1), (shim(PUSH, kind=15), 2)):
        assert switch.receive(1, frame, vc=1) == [Departure(port, 1, frame)]


@pytest.mark.parametrize(
    ("frame", "drop"),
    [
        (plain(port_address(2))[:59], "rx_runt"),
        (plain(port_address(2)).ljust(4221, b"\0"), "rx_giant"),
        (plain(port_address(7), source=2), "drop_source"),
        (plain(port_address(6)), "drop_unknown"),
        (plain(b"\xff" * 6), "drop_unknown"),
        (shim(PUSH, kind=Kind.RESULT, group=9), "drop_malformed"),
        (shim(PUSH._replace(multicast=True, target=GROUP)), "drop_malformed"),
        (shim(REQUEST, target=2), "drop_malformed"),
        (shim(DISPATCH, target=6), "drop_malformed"),
        (shim(DISPATCH, listed=0), "drop_malformed"),
        (shim(PUSH, listed=1), "drop_malformed"),
        (shim(PUSH._replace(payload=bytes(200)), listed=17, payload_offset=88, length=2), "drop_malformed"),
        (shim(PUSH._replace(payload=bytes(200)), payload_offset=136, length=2), "drop_malformed"),
        (shim(PUSH, payload_offset=52, length=2), "drop_malformed"),
        (shim(PUSH, length=34), "drop_malformed"),
        (shim(PUSH, length=31), "drop_malformed"),
        (shim(REQUEST, length=2050), "drop_malformed"),
        (shim(PUSH, op=3), "drop_malformed"),
        (shim(PUSH, dtype=DType.FP16), "drop_malformed"),
        (shim(PUSH, dtype=7), "drop_malformed"),
        (shim(PUSH, slot=8), "drop_malformed"),
        (shim(PUSH, group=GROUP + CONFIG.groups), "drop_group"),
        (shim(PUSH, group=4), "drop_group"),
        (shim(REQUEST._replace(ports=(4,))), "drop_group"),
        (shim(DISPATCH._replace(ports=(2, 60000))), "drop_group"),
        (plain(group_address(3)), "drop_group"),
        (plain(port_address(5)), "drop_tenant"),
        (plain(group_address(GROUP)), "drop_tenant"),
        (shim(PUSH, target=3), "drop_tenant"),
        (shim(REQUEST, whole_group=1), "drop_tenant"),
        (shim(DISPATCH._replace(ports=(3,))), "drop_tenant"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_first_check_that_fails_drops_and_counts(switch, frame, drop):
    assert switch.receive(1, frame) == []
    assert {name: count for name, count in switch.ports[1].counters.items() if count} == {drop: 1}


@pytest.mark.parametrize(
    ("frame", "outputs", "engine"),
    [
        (plain(port_address(4)).ljust(4220, b"\0"), 0b10000, None),
        (plain(group_address(6)), 0b101, None),
        (shim(DISPATCH, op=3, dtype=7, slot=200), 0b110, None),
        (shim(PUSH), 0, 2),
        (shim(PUSH, kind=Kind.ANSWER), 0, 2),
        (shim(REQUEST, length=2048), 0, 1),
    ],
    ids=["largest", "group", "dispatch", "push", "answer", "request"],
)
def test_good_frames_find_their_way(switch, frame, outputs, engine):
    verdict = switch.classify(1, frame)
    assert (verdict.drop, verdict.outputs, verdict.engine) == (None, outputs, engine)


def test_the_class_is_the_priority_up_to_the_highest(switch):
    frames = [plain(port_address(2), priority=priority) for priority in (None, 2, 7)] + [
        shim(PUSH, priority=1)
    ]
    assert [switch.classify(1, frame).traffic_class for frame in frames] == [0, 2, 3, 1]


@given(
    st.sampled_from([PUSH, REQUEST, DISPATCH]),
    st.dictionaries(st.integers(0, 59), st.integers(0, 255), max_size=4),
    st.integers(0, 200),
)
def test_any_bytes_get_one_verdict_and_stay_within_reach(base, changes, length):
    switch = SwitchModel(CONFIG)
    command(switch, "compute_enable", 0)
    command(switch, "group_bind", 0b001111, GROUP)
    command(switch, "reach_load", 0b000111)
    frame = bytearray(shim(base).ljust(200, b"\0"))
    for index, value in changes.items():
        frame[index] = value
    verdict = switch.classify(1, bytes(frame[:length]))
    assert [bool(verdict.drop), bool(verdict.outputs), verdict.engine is not None].count(True) == 1
    assert all(departure.port < 3 for departure in switch.receive(1, bytes(frame[:length])))
