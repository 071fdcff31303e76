"""Framing, FCS, gaps and latency, with LLR and credits off."""

import random
from itertools import pairwise

import pytest

from upn512.model.link import Encoder, Verdict, with_fcs
from upn512.protocol.link import Char, Word, WordType, wire_cycles
from upn512.verif.link.ends import PushEnd

PREAMBLE = Word(WordType.PLAIN).encode()


def data_of(deliveries):
    return [delivery.data for delivery in deliveries]


def feed(end, chars, control):
    """Play characters into the receive pins, then idles."""
    size = end.config.beat_bytes
    padding = -len(chars) % size + 12 * size
    control |= (1 << padding) - 1 << len(chars)
    chars += bytes([Char.IDLE]) * padding
    for low in range(0, len(chars), size):
        end.step(int.from_bytes(chars[low : low + size], "little"), control >> low & (1 << size) - 1)


def test_every_length_passes_both_ways_back_to_back_at_line_rate(plain, config, frames):
    sent = frames([*range(60, 200), 518, 519])
    random.Random(1).shuffle(sent)
    for frame in sent:
        plain.a.send(frame)
        plain.b.send(frame)
    plain.drain()
    assert data_of(plain.a.received) == data_of(plain.b.received) == sent
    assert plain.a.violations == plain.b.violations == []
    assert plain.ab.words == []
    assert {frame.preamble.type for frame in plain.ab.frames} == {WordType.PLAIN}
    assert plain.a.counters == {"rx_frames": len(sent), "tx_frames": len(sent)}
    # The deficit never exceeds three bytes, so each frame starts where a mean gap of 12 puts it.
    due = plain.ab.frames[0].start
    for frame in plain.ab.frames:
        assert 0 <= due - frame.start <= 3
        due += wire_cycles(config, len(frame.data)) * config.beat_bytes
    if config.width == 64:
        assert {frame.start % 8 for frame in plain.ab.frames} == {0, 4}
        assert {after.start - before.end for before, after in pairwise(plain.ab.frames)} == set(range(9, 16))


def test_runts_are_counted_and_the_next_frame_is_intact(plain, frames):
    good = frames([60] * 63)
    for length, frame in enumerate(good, 1):
        plain.b.send_raw(with_fcs(bytes(length - 4)) if length >= 4 else bytes(length))
        plain.b.send(frame)
    plain.drain()
    assert data_of(plain.a.received) == good
    assert plain.a.counters == {"rx_runt": 63, "rx_frames": 63}
    assert plain.a.violations == []


def test_giants_are_dropped_and_the_next_frame_passes(plain, config, frames):
    largest = config.max_frame_bytes - 4
    sent = frames([largest, largest + 1, 60, largest + 64, 61, 4 * config.buffer_bytes, largest])
    for frame in sent:
        plain.b.send(frame)
    plain.drain()
    assert data_of(plain.a.received) == sent[::2]
    assert plain.a.counters == {"rx_giant": 3, "rx_frames": 4}
    assert plain.a.violations == []


def test_a_wrong_fcs_a_wrong_ending_and_poison_are_told_apart(plain, frames):
    sent = frames(range(60, 128))
    for index, frame in enumerate(sent):
        whole = with_fcs(frame)
        plain.b.send_raw((int.from_bytes(whole, "little") ^ 1 << 7 * index).to_bytes(len(whole), "little"))
        plain.b.send_raw(whole, ending=[Char.ERROR, Char.IDLE][index % 2])
        plain.b.send(frame, poisoned=True)
    plain.drain()
    assert plain.a.counters == {"rx_bad_fcs": 2 * len(sent), "rx_poisoned": len(sent)}
    assert not plain.a.received and not plain.a.poisoned


def test_short_poisoned_frames_leave_padded(plain, frames):
    sent = frames(range(16, 66))
    for frame in sent:
        plain.a.send(frame, poisoned=True)
    plain.drain()
    assert data_of(plain.ab.frames) == [frame.ljust(60, b"\0") for frame in sent]
    assert {frame.verdict for frame in plain.ab.frames} == {Verdict.POISONED}


def test_any_flipped_bit_of_a_preamble_drops_the_frame(config):
    end = PushEnd(config)
    for bit in range(8, 64):
        damaged = (int.from_bytes(PREAMBLE, "little") ^ 1 << bit).to_bytes(8, "little")
        feed(end, damaged + with_fcs(bytes(60)) + bytes([Char.TERMINATE]), 1 | 1 << 72)
    assert end.counters == {"rx_bad_preamble": 56}


def test_the_shortest_gaps_are_accepted(config, frames):
    end, step = PushEnd(config), 4 if config.width == 64 else config.beat_bytes
    sent = frames(random.Random(2).choices(range(60, 140), k=200))
    chars, control = b"", 0
    for frame in sent:
        control |= 1 << len(chars)
        chars += PREAMBLE + with_fcs(frame)
        gap = 5 + -(len(chars) + 5) % step
        control |= (1 << gap) - 1 << len(chars)
        chars += bytes([Char.TERMINATE]) + bytes([Char.IDLE]) * (gap - 1)
    feed(end, chars, control)
    assert data_of(end.received) == sent
    assert end.violations == []


def test_a_good_frame_passes_after_any_junk(config, frames):
    end, rng, size = PushEnd(config), random.Random(3), config.beat_bytes
    sent = frames([64] * 150)
    for frame in sent:
        for _ in range(rng.randrange(1, 12)):
            control = rng.choice([0, 0, 1, 16, rng.getrandbits(size)])
            chars = bytes(
                rng.choice(list(Char)) if control >> lane & 1 else rng.randrange(256) for lane in range(size)
            )
            if control == 1 and rng.random() < 0.5:
                chars = PREAMBLE + chars[8:]
            end.step(int.from_bytes(chars, "little"), control)
        encoder = Encoder(config)
        end.step(*encoder.step())
        encoder.add_frame(PREAMBLE, with_fcs(frame))
        while not encoder.free:
            end.step(*encoder.step())
    feed(end, b"", 0)
    assert data_of(end.received) == sent
    assert end.violations == []


@pytest.mark.parametrize("length", [60, 519])
def test_latency(plain, config, length):
    plain.run(20)
    plain.a.send(bytes(length))
    plain.b.send(bytes(length))
    plain.drain()
    size = config.beat_bytes
    first_data_on_rxd = plain.ba.frames[0].start // size + 16 + (config.width == 64)
    receive = plain.a.received[0].start_cycle - first_data_on_rxd
    transmit = plain.ab.frames[0].start // size - plain.a.started[0]
    assert (receive, transmit) == ((6, 6) if config.width == 64 else (7 + (length == 60), 8))
