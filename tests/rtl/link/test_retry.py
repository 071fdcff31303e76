"""Link layer retry between the RTL (`a`) and the golden partner (`b`)."""

import pytest

from upn512.model.link import Fate, with_fcs
from upn512.protocol.link import FrameAction, RxState, TxState, Word, WordType, fabric_settings

SEQS = 1 << 20


def data_of(deliveries):
    return [delivery.data for delivery in deliveries]


def once(fate, condition):
    """A tamper hook that strikes the first frame or word to meet `condition`."""
    struck = []

    def tamper(word, data):
        if not struck and condition(word, data):
            struck.append(word)
            return fate
        return None

    return tamper


def frame_number(seq):
    return lambda word, data: data is not None and word.seq == seq


def send(end, frames):
    for frame in frames:
        end.send(frame)


def flushes(end):
    return {name: count for name, count in end.counters.items() if name.startswith("flush_")}


def test_a_corrupt_frame_is_replayed_after_one_nack(fabric, frames):
    rig, sent = fabric(), frames([100] * 8)
    rig.b.tamper_rx, rig.b.tamper_tx = (
        once(Fate.CORRUPT, frame_number(2)),
        once(Fate.CORRUPT, frame_number(2)),
    )
    send(rig.a, sent)
    send(rig.b, sent)
    rig.drain()
    assert data_of(rig.a.received) == data_of(rig.b.received) == sent
    counters = rig.a.counters
    for name in ("llr_tx_nack_ctl_os", "llr_rx_nack_ctl_os", "llr_tx_replay", "llr_rx_replay", "llr_rx_bad"):
        assert counters[name] == 1, name
    assert (counters["llr_rx_expected_seq_good"], counters["llr_rx_expected_seq_bad"]) == (8, 1)
    assert counters["llr_rx_missing_seq"] == counters["llr_rx_ok"] - 8 > 0
    assert counters["llr_tx_ok"] == len(rig.ab.frames) > 8
    assert counters["replay_timeout"] == 0


def test_a_frame_that_never_arrives_flushes_the_link_which_starts_again(fabric, config, frames):
    rig, sent, later = fabric(replay_count_max=4), frames([80] * 8), frames([90] * 4)
    rig.b.tamper_rx = lambda word, data: Fate.CORRUPT if data == sent[5] else None
    send(rig.a, sent)
    rig.drain()
    assert flushes(rig.a) == {"flush_replay_limit": 1}
    assert (rig.a.counters["llr_tx_replay"], rig.a.counters["llr_tx_discard"]) == (4, 3)
    send(rig.a, later)
    rig.drain()
    assert data_of(rig.b.received) == sent[:5] + later
    assert rig.a.status["tx_credits_vc0"] == config.credits


@pytest.mark.parametrize("lost", ["last frame", "nack", "acks"])
def test_the_timer_repairs_a_silent_loss(fabric, frames, lost):
    rig, sent = fabric(), frames([70] * 6)
    if lost == "acks":
        rig.b.tamper_tx = lambda word, data: None if rig.a.counters["llr_tx_replay"] else Fate.LOSE
    else:
        rig.b.tamper_rx = once(Fate.LOSE, frame_number(5 if lost == "last frame" else 2))
        rig.b.tamper_tx = once(Fate.CORRUPT, lambda word, data: word.type is WordType.NACK)
    send(rig.a, sent)
    rig.drain()
    assert data_of(rig.b.received) == sent
    assert rig.a.counters["replay_timeout"] == rig.a.counters["llr_tx_replay"] == 1
    assert rig.a.counters["rx_bad_control_word"] == (lost == "nack")


def test_a_nack_for_the_frame_on_the_wire_starts_a_replay(fabric, config, frames):
    rig, sent = fabric(), frames([519])
    rig.b.tamper_rx = once(Fate.LOSE, frame_number(0))
    rig.b.send_word(Word(WordType.NACK, seq=SEQS - 1))
    rig.run(12)
    send(rig.a, sent)
    rig.drain()
    assert data_of(rig.b.received) == sent
    assert (rig.a.counters["llr_tx_replay"], rig.a.counters["replay_timeout"]) == (1, 0)


def test_duplicates_are_dropped_silently(fabric, frames):
    rig, sent = fabric(), frames([70] * 4)
    rig.b.tamper_rx = lambda word, data: None if rig.a.counters["llr_rx_duplicate_seq"] == 4 else Fate.LOSE
    send(rig.b, sent)
    rig.drain()
    assert data_of(rig.a.received) == sent
    assert (rig.a.counters["llr_rx_duplicate_seq"], rig.a.counters["llr_tx_nack_ctl_os"]) == (4, 0)


def test_a_flipped_bit_cannot_renumber_a_frame(fabric, frames):
    rig, sent = fabric(), frames([60, 60])
    rig.b.tamper_tx = once(Fate.LOSE, frame_number(0))
    preamble, put = int.from_bytes(Word(WordType.FRAME, seq=1, llr=1).encode(), "little"), rig.ba.put

    def renumber(data, control):
        hit = data & (1 << 64) - 1 == preamble and not rig.a.counters["rx_bad_preamble"]
        put(data ^ hit << 12, control)

    rig.ba.put = renumber
    send(rig.b, sent)
    rig.drain()
    assert rig.a.counters["rx_bad_preamble"] == 1
    assert data_of(rig.a.received) == sent


def test_numbers_and_credits_wrap_with_a_loss_and_a_stale_ack(fabric, config, frames):
    rig, sent = fabric(init_seq=SEQS - 2, init_credit=(1 << 14) - 2), frames([200] * 6)
    rig.b.tamper_rx, rig.b.tamper_tx = once(Fate.LOSE, frame_number(0)), once(Fate.LOSE, frame_number(0))
    send(rig.a, sent)
    send(rig.b, sent)
    rig.until(lambda: rig.a.counters["llr_tx_replay"])
    rig.b.send_word(Word(WordType.ACK, seq=SEQS - 2))
    rig.b.send_word(Word(WordType.NACK, seq=40))
    rig.drain()
    assert data_of(rig.a.received) == data_of(rig.b.received) == sent
    assert [frame.preamble.seq for frame in rig.ab.frames[:3]] == [SEQS - 2, SEQS - 1, 0]
    assert rig.a.counters["llr_rx_ack_nack_seq_error"] == 2
    assert rig.a.status["tx_credits_vc0"] == config.credits


def test_poison_is_accepted_charged_and_not_replayed(fabric, frames):
    rig, [frame] = fabric(), frames([130])
    rig.a.hold[1] = True
    for end in (rig.a, rig.b):
        end.send(frame, 1, poisoned=True)
    rig.drain()
    assert data_of(rig.a.poisoned) == data_of(rig.b.poisoned) == [frame]
    assert rig.a.status["rx_held_vc1"] == rig.a.config.cells(130)
    assert rig.a.counters["llr_tx_poisoned"] == rig.a.counters["llr_rx_expected_seq_poisoned"] == 1
    assert rig.a.counters["llr_tx_nack_ctl_os"] == rig.a.counters["llr_tx_replay"] == 0


@pytest.mark.parametrize(
    ("limit", "most"), [({"outstanding_frames_max": 2}, 2), ({"outstanding_bytes_max": 700}, 3)]
)
def test_outstanding_limits(fabric, frames, limit, most):
    rig, sent = fabric(replay_timer_max=0, **limit), frames([256] * 5)
    rig.b.tamper_tx = lambda word, data: Fate.LOSE
    send(rig.a, sent)
    rig.run(500)
    assert len(rig.ab.frames) == most
    rig.b.tamper_tx = None
    rig.drain()
    assert data_of(rig.b.received) == sent


@pytest.mark.parametrize("action", FrameAction)
@pytest.mark.parametrize("state", [TxState.INIT, TxState.FLUSH])
def test_frame_actions(fabric, frames, state, action):
    actions = {f"{state.name.lower()}_llr_frame_action": action}
    rig = fabric(re_init_on_flush=state is TxState.INIT, credit_enable=0, **actions)
    rig.b.settings["mode_local"] = 0
    rig.b.send_word(Word(WordType.RESTART))
    rig.run(60)
    assert (rig.a.status["llr_tx_state"], rig.a.pins["tx_llr"]) == (state, 0)
    sent = frames([64] * 3)
    send(rig.a, sent)
    rig.run(200)
    assert data_of(rig.b.received) == (sent if action is FrameAction.BEST_EFFORT else [])
    assert rig.a.counters["llr_tx_discard"] == (3 if action is FrameAction.DISCARD else 0)
    rig.b.settings["mode_local"] = rig.a.settings["re_init_on_flush"] = 1
    rig.bring_up()
    rig.drain()
    assert data_of(rig.b.received) == ([] if action is FrameAction.DISCARD else sent)


def test_data_age_flushes_when_replays_are_unlimited(fabric):
    rig = fabric(replay_count_max=255, data_age_timeout=1000)
    rig.b.tamper_rx = lambda word, data: Fate.LOSE if data else None
    rig.a.send(bytes(60))
    rig.until(lambda: flushes(rig.a))
    assert flushes(rig.a) == {"flush_data_age": 1}
    assert 1000 < rig.cycle - rig.a.started[0] < 1030


@pytest.mark.parametrize("first", ["a", "b"])
def test_ends_enabled_at_different_times_lose_nothing(plain, config, frames, first):
    sent = frames([100] * 30)
    for end in (plain.a, plain.b):
        send(end, sent)
    for end in (plain.a, plain.b) if first == "a" else (plain.b, plain.a):
        plain.run(30 if config.width == 512 else 200)
        end.settings = fabric_settings(config, 16)
    plain.drain()
    assert data_of(plain.a.received) == data_of(plain.b.received) == sent
    assert plain.a.ready and plain.b.ready


def test_a_plain_frame_passes_an_llr_receiver(fabric, frames):
    rig, sent = fabric(), frames([77])
    rig.b.settings |= {"mode_remote": 0, "credit_enable": 0}
    rig.b.send_raw(with_fcs(sent[0]))
    rig.drain()
    assert rig.ba.frames[0].preamble.type is WordType.PLAIN
    assert data_of(rig.a.received) == sent
    assert rig.a.status["llr_rx_state"] == RxState.SEND_ACKS


@pytest.mark.parametrize("cut", [("ab",), ("ba",), ("ab", "ba")])
@pytest.mark.parametrize("long", [False, True])
def test_the_link_recovers_from_signal_loss(fabric, config, frames, cut, long):
    rig, sent, later = fabric(replay_count_max=4), frames([300] * 10), frames([61] * 3)
    for end in (rig.a, rig.b):
        send(end, sent)
    rig.run(8)
    for state, cycles in ((True, 3000 if long else 60), (False, 0)):
        for name in cut:
            getattr(rig, name).cut = state
        rig.run(cycles)
    rig.drain()
    rig.bring_up()
    for end in (rig.a, rig.b):
        send(end, later)
    rig.drain()
    assert rig.a.counters["signal_loss"] == ("ba" in cut)
    assert flushes(rig.a) == (
        {"flush_signal_loss" if "ba" in cut else "flush_replay_limit": 1} if long else {}
    )
    for end in (rig.a, rig.b):
        arrived = data_of(end.received)
        assert arrived[-3:] == later
        assert arrived == [frame for frame in sent + later if frame in arrived or not long]
    assert rig.a.status["tx_credits_vc0"] == config.credits


def test_a_disabled_port_drains_and_tells_its_partner(fabric, frames):
    rig, sent = fabric(), frames([400] * 20)
    send(rig.a, sent)
    rig.run(20)
    rig.a.settings["port_enable"] = 0
    rig.drain()
    rig.run(600)
    assert rig.a.counters["llr_tx_discard"] >= 20 - len(rig.b.received) > 0
    assert flushes(rig.b) == {"flush_signal_loss": 1}
    assert rig.b.counters["rx_bad_fcs"] == rig.b.counters["rx_runt"] == 0
    rig.a.settings["port_enable"] = 1
    rig.bring_up()
    rig.a.send(sent[0], 1)
    rig.drain()
    assert (rig.b.received[-1].data, rig.b.received[-1].vc) == (sent[0], 1)


@pytest.mark.parametrize("victim", ["a", "b"])
def test_a_reset_at_every_beat_of_a_frame_and_a_replay_lets_nothing_stale_out(fabric, config, frames, victim):
    rig = fabric()
    for beat in range(110 if config.width == 64 else 70):
        old, new = frames([120] * 3), frames([62])
        rig.b.tamper_rx = once(Fate.CORRUPT, lambda word, data: data is not None)
        for end in (rig.a, rig.b):
            send(end, old)
        rig.run(beat)
        getattr(rig, victim).reset()
        rig.run(100)
        rig.bring_up()
        for end in (rig.a, rig.b):
            send(end, new)
        rig.until(
            lambda new=new: all(data_of(end.received)[-1:] == new for end in (rig.a, rig.b)), 2000, every=20
        )
        for end in (rig.a, rig.b):
            arrived = data_of(end.received)
            assert arrived == [frame for frame in old if frame in arrived] + new
            end.received.clear()
    rig.drain()
    assert rig.a.status["tx_credits_vc0"] == config.credits
    assert rig.a.violations == []


@pytest.mark.parametrize("flips", [1, 2])
def test_an_error_in_the_replay_buffer_is_corrected_or_poisons_the_frame(fabric, frames, flips):
    rig, sent = fabric(), frames([60, 65, 129, 300])
    for frame in sent:
        rig.a.send(frame)
        rig.a.send(frame)
        # Only the second copy's last beat is damaged, and it waits behind the first.
        rig.run(2 * -(-len(frame) // rig.a.config.beat_bytes) - 1)
        rig.a.pins["ecc_inject"] = flips
        rig.run(1)
        rig.a.pins["ecc_inject"] = 0
        rig.drain()
    if flips == 1:
        assert data_of(rig.b.received) == [frame for frame in sent for _ in range(2)]
    else:
        assert data_of(rig.b.received) == sent
        assert [len(frame.data) for frame in rig.b.poisoned] == [len(frame) for frame in sent]
    assert rig.a.counters["llr_tx_replay"] == 0
