"""What takes too many cycles for the bench `link`: rates between two real ends, and the soak."""

from dataclasses import replace

import pytest

from upn512.model.link import LinkPartner
from upn512.protocol import SwitchConfig
from upn512.protocol.link import fabric_settings, wire_cycles
from upn512.verif.link.ends import PushEnd, StreamEnd
from upn512.verif.link.rig import Rig
from upn512.verif.link.soak import small_config, soak

CONFIG = SwitchConfig()
LARGEST = CONFIG.max_frame_bytes - 4
PACKED = replace(
    small_config(512, packed_starts=True, ordered_sets=True), buffer_bytes=16384, replay_bytes=8192
)


def pair():
    rig = Rig(*(StreamEnd(CONFIG, fabric_settings(CONFIG, 16)) for _ in range(2)))
    rig.bring_up()
    return rig


def rate(end):
    """The fraction of line rate from the first frame received to the last."""
    first, *rest = end.received
    return sum(wire_cycles(CONFIG, len(frame.data)) for frame in rest) / (
        rest[-1].end_cycle - first.end_cycle
    )


@pytest.mark.parametrize(("length", "least"), [(60, 0.99), (1020, 0.99), (LARGEST, 0.995)])
def test_rate_with_both_directions_saturated(length, least):
    rig = pair()
    count = round(8000 / wire_cycles(CONFIG, length))
    for end in (rig.a, rig.b):
        for _ in range(count):
            end.send(bytes(length))
        rig.run(7)
    rig.drain()
    assert len(rig.a.received) == len(rig.b.received) == count
    assert least <= rate(rig.a) <= 1 and least <= rate(rig.b) <= 1
    assert rig.a.counters["llr_tx_replay"] == 0


@pytest.mark.parametrize(
    ("framed", "least"), [(64, 0.65), (127, 0.99), (256, 0.86), (261, 0.87), (500, 0.99)]
)
@pytest.mark.matrix
def test_packed_starts_keep_up_with_the_line_or_the_receiver_in_both_directions(framed, least):
    config = PACKED
    rig = Rig(*(PushEnd(config, fabric_settings(config, 4)) for _ in range(2)), delay=4)
    rig.bring_up()
    count = round(1000 / wire_cycles(config, framed - 4))
    for end in (rig.a, rig.b):
        for _ in range(count):
            end.send(bytes(framed - 4))
    rig.drain()
    for end in (rig.a, rig.b):
        cycles = end.received[-1].end_cycle - end.received[0].end_cycle
        assert (len(end.received), end.counters["tx_frames"], end.violations) == (count, count, [])
        assert least <= (count - 1) * (framed + 20) / 64 / cycles <= 1


def test_a_noisy_link_never_flushes_and_stays_near_ideal_go_back_n():
    rig, length = pair(), 4092
    for end, wire in ((rig.a, rig.ab), (rig.b, rig.ba)):
        wire.set_ber(1e-5)
        for index in range(40):
            end.send(bytes([index]) * length)
    rig.drain()
    for end, other in ((rig.a, rig.b), (rig.b, rig.a)):
        assert [frame.data[0] for frame in other.received] == list(range(40))
        # An error costs its frame, the one behind it, and one more if the NACK waits behind a frame.
        assert 0 < end.counters["tx_frames"] - 40 <= 3 * other.counters["llr_rx_expected_seq_bad"]
        assert end.counters["replay_timeout"] <= 1


def test_a_blocked_vc_never_blocks_the_other():
    rig = pair()
    rig.b.hold[0] = True
    for index in range(30):
        rig.a.send(bytes(LARGEST if index % 2 else 60), 0)
        rig.a.send(bytes(60), 1)
    rig.until(lambda: sum(frame.vc for frame in rig.b.received) == 30, 6000, every=100)
    assert rig.a.backlog > 0
    assert rig.b.violations == []


@pytest.mark.parametrize(
    ("form", "config"), [(PushEnd, small_config(64)), (StreamEnd, small_config(128)), (PushEnd, PACKED)]
)
def test_a_short_soak(form, config):
    partner = LinkPartner(replace(config, buffer_bytes=6144))
    assert min(soak(form(config), partner, seed=2, rounds=6).values()) > 0
