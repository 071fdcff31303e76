"""Credits and the promise of room, between the RTL (`a`) and the golden partner (`b`)."""

from dataclasses import replace

import pytest

from upn512.model.link import Fate, LinkPartner
from upn512.protocol.link import WordType
from upn512.verif.link.ends import PushEnd
from upn512.verif.link.soak import soak


@pytest.mark.parametrize("length", [60, 129, 519])
@pytest.mark.parametrize("spare_cells", [0, 9])
def test_a_held_vc_never_overflows_nor_blocks_the_other(fabric, config, frames, length, spare_cells):
    rig = fabric(partner_buffer=(config.reserve_cells + spare_cells) * config.cell_bytes)
    requests, responses = frames([length] * 40), frames([70] * 5)
    for end in (rig.a, rig.b):
        end.hold[0] = True
        for vc, group in enumerate((requests, responses)):
            for frame in group:
                end.send(frame, vc)
    rig.run(1500)
    for end in (rig.a, rig.b):
        assert [frame.data for frame in end.received if frame.vc] == responses
        assert 5 < len(end.received) < 45
        end.release(0)
    assert rig.a.counters["credit_stall_vc0"] >= 1
    rig.drain()
    for end in (rig.a, rig.b):
        assert [frame.data for frame in end.received if not frame.vc] == requests
        assert end.violations == []


@pytest.mark.parametrize("victim", ["a", "b"])
def test_held_credits_survive_the_other_end_s_reset(fabric, config, victim):
    rig = fabric()
    reset, holder = (rig.a, rig.b) if victim == "a" else (rig.b, rig.a)
    holder.hold[1] = True
    for _ in range(3):
        reset.send(bytes(60), 1)
    rig.drain()
    reset.reset()
    rig.run(100)
    rig.bring_up()
    available = rig.a.status["tx_credits_vc1"] if victim == "a" else rig.b.credit_sender.available(1)
    assert available == config.credits - 3


def test_the_consumed_count_never_overtakes_a_frame_that_awaits_replay(fabric):
    rig = fabric()
    rig.b.tamper_rx = lambda word, data: Fate.LOSE if data and rig.a.counters["llr_tx_replay"] < 3 else None
    rig.a.send(bytes(60))
    rig.until(lambda: rig.ab.frames)
    rig.ab.words.clear()
    rig.until(lambda: rig.b.received)
    assert WordType.CC_UPDATE not in {word.type for word in rig.ab.words}
    rig.drain()
    assert [word.vc0 for word in rig.ab.words if word.type is WordType.CC_UPDATE][-1] == 1


def test_credits_of_frames_lost_without_llr_come_back(fabric, config):
    rig = fabric(mode_local=0, mode_remote=0)
    rig.b.tamper_rx = rig.b.tamper_tx = lambda word, data: Fate.CORRUPT if data else None
    for end in (rig.a, rig.b):
        for _ in range(3 * config.credits):
            end.send(bytes(60), 1)
    rig.drain()
    assert rig.a.status["tx_credits_vc1"] == rig.b.credit_sender.available(1) == config.credits


def test_a_stalled_vc_is_discarded_after_its_timeout_and_then_works_again(fabric, frames):
    rig, sent = fabric(stall_timeout=300), frames([200] * 60)
    rig.b.hold[0] = True
    for frame in sent[:-1]:
        rig.a.send(frame)
    rig.a.send(bytes(60), 1)
    rig.drain()
    assert rig.a.counters["tx_stall_timeout"] == 1
    assert rig.a.counters["llr_tx_discard"] == 60 - len(rig.b.received) > 0
    assert sum(frame.vc for frame in rig.b.received) == 1
    rig.b.release(0)
    rig.run(60)
    rig.a.send(sent[-1])
    rig.drain()
    assert rig.b.received[-1].data == sent[-1]
    assert rig.b.violations == []


def test_an_idle_link_acknowledges_and_returns_credit_within_a_round_trip(fabric, config):
    rig = fabric()
    rig.a.send(bytes(60))
    rig.until(lambda: rig.b.received)
    rig.until(lambda: rig.a.idle and rig.a.status["tx_credits_vc0"] == config.credits, 16 + 12)
    rig.b.send(bytes(60))
    rig.until(lambda: rig.a.received)
    rig.until(lambda: rig.b.idle and rig.b.credit_sender.available(0) == config.credits, 16 + 12)
    assert rig.a.counters["llr_tx_replay"] == rig.b.counters["llr_tx_replay"] == 0


def test_queue_bytes_max_keeps_the_queue_short(fabric, config):
    waits = []
    for limit in (128, config.replay_bytes):
        rig = fabric(queue_bytes_max=limit, partner_buffer=65536)
        for _ in range(150):
            rig.a.send(bytes(60))
        rig.drain()
        starts = [frame.start // config.beat_bytes for frame in rig.ab.frames]
        waits.append(max(start - pushed for start, pushed in zip(starts, rig.a.started, strict=True)))
    assert waits[0] < waits[1] / 2


def test_random_traffic_with_noise_and_faults(config):
    figures = soak(PushEnd(config), LinkPartner(replace(config, buffer_bytes=6144)), seed=1, rounds=6)
    assert min(figures.values()) > 0
