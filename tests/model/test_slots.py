import struct

import pytest

from upn512.model import SwitchModel
from upn512.protocol import DType, Op, SwitchConfig
from upn512.protocol.events import ENGINE_EVENTS
from upn512.protocol.registers import global_address, global_registers, port_register_address, port_registers
from upn512.protocol.shim import Computation, Kind

CONFIG = SwitchConfig(ports=4)
GROUP, EPOCH, SLOT, OWNER = 5, 7, 2, 1
LAST = 0xFFFFFFFF
RESULT, NOTICE, PULL, MISSING, ERROR = Kind.RESULT, Kind.NOTICE, Kind.PULL, Kind.MISSING, Kind.ERROR


class Bench:
    """All four ports are in the group, but only 0 to 2 in the slot, whose generation is about to wrap."""

    def __init__(self):
        self.switch = SwitchModel(CONFIG)
        self.write("select", 0b1111)
        self.write("members", 0b1111)
        self.write("compute_enable", 1, None)
        self.write("group_bind", GROUP, None)
        self.bind(EPOCH)

    def write(self, name, value, port=OWNER):
        shared = global_registers(CONFIG).get(name)
        address = (
            global_address(shared) if shared else port_register_address(port_registers(CONFIG)[name], port)
        )
        self.switch.write(address, value)

    def read(self, name):
        return self.switch.read(port_register_address(port_registers(CONFIG)[name], OWNER))

    def bind(self, epoch):
        self.write("members", 0b0111)
        self.write("bind_epoch", epoch)
        self.write("bind_generation", LAST)
        self.write("slot_bind", SLOT << 16 | GROUP)

    def send(self, rank, value=0, kind=Kind.PUSH, **fields):
        """The (port, kind) of each reply. The frames stay in `replies`."""
        usual = {"epoch": EPOCH, "generation": LAST, "slot": SLOT, "dtype": DType.INT32, "length": 4}
        payload = b"" if kind == Kind.REQUEST else struct.pack("<i", value)
        frame = Computation(kind, OWNER, rank, GROUP, payload=payload)._replace(**usual | fields)
        self.replies = self.switch.receive(rank, frame.encode(CONFIG.beat_bytes))
        assert all(reply.vc == (Computation.decode(reply.frame).kind != PULL) for reply in self.replies)
        return sorted((reply.port, Computation.decode(reply.frame).kind) for reply in self.replies)

    def payload(self):
        return Computation.decode(self.replies[-1].frame).payload

    def counts(self):
        return {name.removeprefix("reduce_"): self.read(name) for name in ENGINE_EVENTS if self.read(name)}


@pytest.fixture
def bench():
    return Bench()


def test_a_repeat_is_never_added_and_names_the_missing_rank(bench):
    assert bench.send(0, 1) == bench.send(1, 2) == []
    assert bench.send(1, 2) == [(1, MISSING)]
    assert (bench.payload(), bench.read("missing"), bench.read("slots_busy")) == (b"\x04", 0b100, 1 << SLOT)
    assert bench.send(2, 3) == [(0, RESULT), (1, RESULT), (2, RESULT)]
    assert bench.payload() == struct.pack("<i", 6)
    assert bench.counts() == {"added": 3, "completed": 1, "repeat": 1, "missing": 1}
    assert bench.read("slots_busy") == 0


def test_a_result_has_the_first_priority_and_the_owners_template(bench):
    signature = {"op": Op.MAX, "total_length": 40, "chunk": 9, "collective": 0x01020304, "tag": 0xBEEF}
    bench.send(0, -3, priority=5, carrier=b"not this", **signature)
    bench.send(1, -5, priority=1, next_ethertype=0x0800, ports=(3,), carrier=b"owner", **signature)
    bench.send(2, -4, **signature)
    assert bench.replies[0].frame == bytes.fromhex(
        "0355504e0005 0255504e0001 88b5 a8 16 0800 38 01 0005 0007 ffffffff 02 00 0004"
        "00000028 00000009 01020304 ffff beef 0003 6f776e6572 00 fdffffff"
    )


def test_the_finished_generation_answers_repeats_across_the_wrap(bench):
    bench.send(0, 1, destination=2)
    bench.send(1, 1, destination=2)
    assert bench.send(2, 1, destination=2) == [(0, NOTICE), (1, NOTICE), (2, RESULT)]
    assert bench.send(0, 5, generation=0) == []
    assert bench.send(0) == [(0, NOTICE)]
    assert bench.send(2) == [(2, RESULT)]
    assert bench.payload() == struct.pack("<i", 3)
    assert bench.send(2, kind=Kind.ANSWER) == []
    assert bench.counts() == {"added": 4, "completed": 1, "repeat": 3}


def test_a_result_never_goes_outside_the_members(bench):
    assert [bench.send(rank, destination=3) for rank in range(3)][-1] == [(rank, NOTICE) for rank in range(3)]


@pytest.mark.parametrize(
    ("rank", "fields", "counter"),
    [
        (0, {"slot": SLOT + 1}, "drop_epoch"),
        (3, {"epoch": EPOCH + 1}, "drop_epoch"),
        (3, {"generation": 4}, "drop_member"),
        (0, {"generation": 0}, "drop_generation"),
        (0, {"generation": LAST - 1}, "drop_generation"),
        (0, {"kind": Kind.ANSWER}, "drop_generation"),
    ],
)
def test_strays_are_dropped_and_counted(bench, rank, fields, counter):
    assert bench.send(rank, **fields) == []
    assert bench.counts() == {counter: 1}


@pytest.mark.parametrize(
    "fields",
    [
        {"op": Op.MIN},
        {"dtype": DType.FP32},
        {"saturate": True},
        {"payload": bytes(8)},
        {"total_length": 1},
        {"chunk": 1},
        {"collective": 1},
        {"destination": 0},
        {"tag": 1},
        {"kind": Kind.REQUEST},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_mismatch_freezes_the_slot_until_it_is_bound_again(bench, fields):
    for rank in range(3):
        bench.send(rank, 1)
    bench.send(0, generation=0)
    assert bench.send(1, generation=0, **fields) == [(0, ERROR), (1, ERROR), (2, ERROR)]
    assert bench.send(2, generation=0) == [(2, ERROR)]
    assert bench.send(2) == [(2, RESULT)]
    bench.bind(EPOCH + 1)
    assert bench.send(2, 100) == []
    assert [len(bench.send(rank, 2, epoch=EPOCH + 1)) for rank in range(3)] == [0, 0, 3]
    assert bench.payload() == struct.pack("<i", 6)


def test_a_pull_asks_again_only_of_the_missing_ranks(bench):
    assert bench.send(OWNER, kind=Kind.REQUEST, ports=(0, 2, 2, 3)) == [(0, PULL), (2, PULL)]
    assert Computation.decode(bench.replies[0].frame).length == 4
    assert (
        bench.send(0, 10, Kind.ANSWER)
        == bench.send(0, 10, Kind.ANSWER)
        == bench.send(1, 9, Kind.ANSWER)
        == []
    )
    assert bench.send(OWNER, kind=Kind.REQUEST) == [(1, MISSING), (2, PULL)]
    assert bench.send(2, 20, Kind.ANSWER) == bench.send(OWNER, kind=Kind.REQUEST) == [(OWNER, RESULT)]
    assert bench.payload() == struct.pack("<i", 30)


def test_a_pull_from_nobody_completes_at_once_and_one_from_everybody_does_not(bench):
    assert bench.send(OWNER, kind=Kind.REQUEST) == [(OWNER, RESULT)]
    assert bench.payload() == b""
    assert bench.send(OWNER, kind=Kind.REQUEST, whole_group=True, generation=0) == [
        (r, PULL) for r in range(3)
    ]
