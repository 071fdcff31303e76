"""Scoreboards refuse what they should, and say where the difference is."""

import pytest

from upn512.model.cycle import Beat
from upn512.protocol import DType
from upn512.protocol.shim import Computation, Kind
from upn512.verif.agents.beats import Assembler
from upn512.verif.kit.checks import Failure, Mismatch
from upn512.verif.scoreboards.replies import Debts


def reply(kind=Kind.RESULT, payload=bytes(8), **fields):
    return Computation(kind, 7, 2, 7, multicast=True, dtype=DType.BF16, payload=payload, **fields).encode(8)


@pytest.mark.parametrize(
    ("actual", "words"),
    [
        (
            reply(payload=bytes(4) + b"\x81\x3f\0\0"),
            ["port 3", "element 2 of RESULT", "expected 0x0000, actual 0x3f81"],
        ),
        (reply(generation=9), ["generation, expected 0, actual 9"]),
        (reply() + b"\0", ["length, expected 60, actual 61"]),
        (reply()[:-1] + b"\1", ["byte 59, expected 0, actual 1"]),
    ],
)
def test_a_mismatch_names_the_first_part_that_differs(actual, words):
    message = str(Mismatch("frame", reply(), actual, 3))
    assert all(word in message for word in words), message


def test_a_reply_is_due_once_and_may_come_as_often_as_it_was_asked_for():
    debts = Debts(owner=2, linger=10)
    assert [debts.owe(0b10, reply()) for _ in range(2)] == [False, True]
    assert len(list(debts.waits())) == 1
    debts.settle(1, reply(), 5)
    assert list(debts.waits()) == []
    debts.settle(1, reply(), 6)
    with pytest.raises(Failure, match="unexpected reply"):
        debts.settle(1, reply(), 7)


def test_a_reply_to_another_port_or_with_other_bytes_is_refused():
    debts = Debts(owner=2, linger=10)
    debts.owe(0b10, reply())
    with pytest.raises(Failure, match="unexpected reply"):
        debts.settle(0, reply(), 5)
    with pytest.raises(Mismatch, match="element 0"):
        debts.settle(1, reply(payload=b"\1" + bytes(7)), 5)


def test_a_void_reply_may_start_only_until_its_deadline():
    debts = Debts(owner=2, linger=10)
    debts.owe(0b11, reply())
    assert debts.void(0, deadline=20)
    assert list(debts.waits()) == []
    debts.settle(0, reply(), 20)
    with pytest.raises(Failure, match="unexpected reply"):
        debts.settle(1, reply(), 21)


@pytest.mark.parametrize(
    "beats", [[Beat(b"a", False, True)], [Beat(b"a", True, False), None], [Beat(b"a", True, False)] * 2]
)
def test_a_stream_must_keep_its_framing(beats):
    assembler = Assembler()
    with pytest.raises(Failure, match="framing"):
        for beat in beats:
            assembler.take(beat)
