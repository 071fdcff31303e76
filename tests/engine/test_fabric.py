"""What both engines promise, tested on both."""

import random
from collections import Counter, defaultdict

import pytest

from upn512.bench.link import bring_up
from upn512.engine import faults, open_fabric
from upn512.engine.faults import Direction
from upn512.engine.tap import ControlSeen, FaultSeen, FrameSeen
from upn512.protocol import InputError, RunError, SwitchConfig
from upn512.protocol.ethernet import ethernet_frame, group_address, port_address
from upn512.protocol.link import TxState
from upn512.protocol.registers import (
    IDENTITY,
    global_address,
    global_registers,
    port_register_address,
    port_registers,
)

CONFIG = SwitchConfig(ports=4)
WIDE = SwitchConfig(ports=3, width=256)
SCRATCH = global_address(global_registers(CONFIG)["scratch"])


@pytest.fixture(params=["model", "rtl"])
def start(request):
    """Opens fabrics on one engine, with retry and credits on unless `plain`."""
    opened = []

    def start(config=CONFIG, plain=False, **options):
        opened.append(open_fabric(config, engine=request.param, **options))
        if not plain:
            bring_up(opened[-1])
        return opened[-1]

    yield start
    for fabric in opened:
        fabric.close()


def frame(source, target, length=200, mark=0, priority=None):
    body = random.Random(mark).randbytes(length)
    return ethernet_frame(port_address(target), source, 0x0800, body, priority)[: max(length, 60)]


def wait(fabric, cycles):
    until, arrivals = fabric.now + cycles, []
    while fabric.now < until:
        arrivals += fabric.run(until)
    return arrivals


def register(name, port):
    return port_register_address(port_registers(CONFIG)[name], port)


def stream(fabric, source, target, count, length=200, vc=0, priority=None):
    frames = [frame(source, target, length, mark, priority) for mark in range(count)]
    for each in frames:
        fabric.send(0, source, vc, each)
    return frames


def test_it_starts_as_a_plain_switch_on_every_plane(start):
    fabric = start(plain=True, planes=2)
    wait(fabric, 10)
    fabric.send(1, 0, 0, frame(0, 3, 101))
    fabric.send(0, 2, 0, frame(2, 2)[:20])
    assert [arrival[1:] for arrival in wait(fabric, 300)] == [
        (0, 2, 0, frame(2, 2)[:20] + bytes(40)),
        (1, 3, 0, frame(0, 3, 101)),
    ]
    assert (
        fabric.link_status(0, 0)["llr_tx_state"] == fabric.read(0, register("llr_tx_state", 0)) == TxState.OFF
    )
    assert fabric.usage(1, 0, Direction.UP) == fabric.usage(1, 3, Direction.DOWN) == (113, 15, 1)
    assert (fabric.wire_bytes, fabric.first_offered) == (2 * 113 + 2 * 72, 10)
    fabric.restart_statistics()
    assert (fabric.wire_bytes, fabric.first_offered) == (0, None)


@pytest.mark.parametrize(("config", "link_delay"), [(CONFIG, 0), (CONFIG, 50), (WIDE, 16)])
def test_noisy_links_deliver_everything_once_and_in_order(start, config, link_delay):
    fabric, rng = start(config, ber=2e-5, link_delay=link_delay, seed=3), random.Random(1)
    sent, received = defaultdict(list), defaultdict(list)
    for mark in range(200):
        source, target, vc = rng.randrange(config.ports), rng.randrange(config.ports), rng.randrange(2)
        sent[source, target, vc].append(frame(source, target, rng.choice([60, 61, 333, 1000, 4220]), mark))
        fabric.send(0, source, vc, sent[source, target, vc][-1])
    while arrivals := wait(fabric, 6000):
        for arrival in arrivals:
            received[arrival.frame[11], arrival.port, arrival.vc].append(arrival.frame)
    assert received == sent
    for port in range(config.ports):
        status = fabric.link_status(0, port)
        assert (
            fabric.link_counters(0, port)["llr_tx_replay"]
            > 0
            < fabric.read(0, register("llr_tx_replay", port))
        )
        assert (status["tx_credits_vc0"], status["tx_credits_vc1"]) == (config.credits, config.credits)
        assert fabric.read(0, register("buffer_cells", port)) == 0


def test_a_seed_decides_the_whole_run(start):
    def cycles(seed):
        fabric = start(ber=1e-4, seed=seed)
        stream(fabric, 0, 1, 30)
        return [arrival.cycle for arrival in wait(fabric, 2000)]

    assert cycles(1) == cycles(1) != cycles(2)


def test_bit_errors_strike_data_and_control_bits_at_their_rate(start):
    fabric = start(plain=True)
    fabric.inject(faults.ErrorRate(0, 5e-4, direction=Direction.UP))
    stream(fabric, 0, 1, 1500, length=140)
    survival = (1 - 5e-4) ** (9 * 153)
    assert len(wait(fabric, 32000)) / 1500 == pytest.approx(survival, abs=0.03)


def test_run_stops_for_an_arrival_a_drained_queue_and_an_interrupt(start):
    fabric = start()
    fabric.write(0, register("irq_enable", 0), port_registers(CONFIG)["irq_enable"].pack(violation=1))
    frames, limit = stream(fabric, 0, 1, 3, vc=1), fabric.now + 1000
    assert (fabric.backlog(0, 0, 1), fabric.drained()) == (600, [])
    assert fabric.run(limit, low_water=200) == []
    assert (fabric.backlog(0, 0, 1), fabric.drained(), fabric.drained()) == (200, [(0, 0, 1)], [])
    fabric.discard(0, 0)
    (first,) = fabric.run(limit)
    assert first == (fabric.now, 0, 1, 1, frames[0])
    for _ in range(10):
        fabric.read(0, SCRATCH)
    assert [arrival.frame for arrival in fabric.run(limit)] == [frames[1]]

    fabric.send(0, 0, 0, ethernet_frame(group_address(1), 0, 0x0800, b""))
    assert (fabric.run(limit, low_water=100), fabric.irq(0)) == ([], True)
    assert fabric.now < limit
    assert (fabric.run(limit), fabric.now) == ([], limit)


def test_refused_accesses_raise_and_the_bus_goes_on(start):
    fabric = start(plain=True)
    for address in (0x7FC, 2, register("ready", CONFIG.ports), register("slot_bind", 0)):
        with pytest.raises(RunError, match="refused the read"):
            fabric.read(0, address)
    with pytest.raises(RunError, match="refused the write"):
        fabric.write(0, 0, 1)
    assert fabric.read(0, 0) == IDENTITY


def test_held_credits_stop_requests_but_not_responses(start):
    fabric = start()
    fabric.hold_requests(0, 1, True)
    requests, responses = stream(fabric, 0, 1, 45, 1024), stream(fabric, 2, 1, 5, 1024, vc=1)
    early = wait(fabric, 7500)
    assert Counter(arrival.vc for arrival in early) == {
        0: (CONFIG.credits - CONFIG.reserve_cells) // 8 + 1,
        1: 5,
    }
    fabric.hold_requests(0, 1, False)
    arrivals = sorted(early + wait(fabric, 3000), key=lambda arrival: arrival.vc)
    assert [arrival.frame for arrival in arrivals] == requests + responses


def test_a_stalled_port_is_drained_after_its_timeout(start):
    fabric = start()
    fabric.write(0, register("stall_timeout", 1), 500)
    fabric.hold_requests(0, 1, True)
    stream(fabric, 0, 1, 70, 1024)
    fabric.send(0, 0, 0, frame(0, 2))
    arrivals = wait(fabric, 10500)
    assert arrivals[-1].frame == frame(0, 2)
    assert fabric.read(0, register("llr_tx_discard", 1)) == 71 - len(arrivals) > 0


def test_inputs_share_an_output_in_turn_and_classes_by_weight(start):
    fabric = start()
    for source in (0, 1, 3):
        stream(fabric, source, 2, 60)
    shares = Counter(arrival.frame[11] for arrival in wait(fabric, 5500)[:150])
    assert all(49 <= shares[source] <= 51 for source in (0, 1, 3))
    fabric.write(0, register("class_weight0", 2), 2)
    fabric.write(0, register("class_weight1", 2), 6)
    stream(fabric, 0, 2, 300)
    stream(fabric, 1, 2, 400, priority=1)
    shares = Counter(arrival.frame[11] for arrival in wait(fabric, 13000)[50:450])
    assert shares[1] / 400 == pytest.approx(0.75, abs=0.03)


def test_a_tap_sees_frames_replays_words_and_faults(start):
    fabric, events = start(), []
    fabric.tap(events.append)
    burst = faults.Burst(0, 3, direction=Direction.UP)
    fabric.inject(burst, 200, from_first_frame=True)
    wait(fabric, 77)
    (sent,) = stream(fabric, 0, 1, 1, 1024, vc=1)
    assert [arrival.frame for arrival in wait(fabric, 2500)] == [sent]
    frames = [event for event in events if isinstance(event, FrameSeen)]
    assert [seen[3:] for seen in frames] == [
        (0, Direction.UP, 1, 0, sent, False, True, False),
        (0, Direction.UP, 1, 0, sent, False, False, True),
        (1, Direction.DOWN, 1, 0, sent, False, False, False),
    ]
    assert [seen.end - seen.cycle for seen in frames] == [129] * 3
    assert FaultSeen(fabric.first_offered + 200, burst) in events
    words = {event[2:] for event in events if isinstance(event, ControlSeen)}
    assert {(0, Direction.DOWN, "NACK", 0xFFFFF), (0, Direction.DOWN, "ACK", 0)} <= words


def test_a_frame_that_cuts_through_and_turns_out_bad_leaves_poisoned(start):
    fabric = start()
    fabric.write(0, register("cut_through", 1), 1)
    fabric.inject(faults.Burst(0, 3, direction=Direction.UP), 220, from_first_frame=True)
    sent = stream(fabric, 0, 1, 1, 1024)
    assert [arrival.frame for arrival in wait(fabric, 2500)] == sent
    assert fabric.link_counters(0, 1)["rx_poisoned"] == 1
    assert fabric.link_status(0, 0)["tx_credits_vc0"] == CONFIG.credits


def test_short_flaps_lose_nothing(start):
    fabric = start()
    fabric.inject(faults.Flap(0, down=100, period=700, count=3), fabric.now + 100)
    sent = stream(fabric, 0, 1, 60)
    assert [arrival.frame for arrival in wait(fabric, 9000)] == sent
    assert fabric.link_counters(0, 0)["signal_loss"] == fabric.read(0, register("signal_loss", 0)) == 3


def test_a_link_that_is_down_one_way_flushes_and_comes_back(start):
    fabric = start()
    fabric.inject(faults.LinkDown(1, direction=Direction.UP))
    stream(fabric, 1, 0, 2)
    assert wait(fabric, 4000) == []
    # The switch sees a local fault, and its remote fault tells the xPU.
    assert (fabric.read(0, register("signal_lost", 1)), fabric.link_status(0, 1)["signal_lost"]) == (1, 1)
    assert fabric.read(0, register("flush_signal_loss", 1)) == 1
    fabric.inject(faults.LinkUp(1))
    wait(fabric, 2000)
    sent = stream(fabric, 0, 1, 3)
    assert [arrival.frame for arrival in wait(fabric, 500)] == sent
    assert fabric.read(0, register("tx_credits_vc0", 1)) == CONFIG.credits


def test_credits_return_to_a_busy_sender_after_its_partner_has_restarted_them(start):
    fabric = start()
    sent = stream(fabric, 0, 1, 60)
    arrivals = wait(fabric, 500)
    fabric.configure_link(0, 1, {"credit_enable": 0})
    arrivals += wait(fabric, 100)
    fabric.configure_link(0, 1, {"credit_enable": 1})
    assert [arrival.frame for arrival in arrivals + wait(fabric, 20_000)] == sent
    assert fabric.read(0, register("tx_credits_vc0", 1)) == CONFIG.credits


def test_a_link_that_damages_every_frame_flushes_at_the_replay_limit(start):
    fabric = start()
    fabric.configure_link(0, 0, {"replay_count_max": 3})
    fabric.inject(faults.Burst(0, 6500, direction=Direction.UP, ber=0.01))
    stream(fabric, 0, 1, 1)
    assert wait(fabric, 7000) == []
    counters = fabric.link_counters(0, 0)
    assert [counters[name] for name in ("llr_tx_replay", "flush_replay_limit", "llr_tx_discard")] == [3, 1, 1]
    assert fabric.link_status(0, 0)["tx_credits_vc0"] == CONFIG.credits


def test_a_reset_forgets_frames_and_settings_and_spares_other_planes(start):
    fabric = start(planes=2)
    for plane in range(2):
        fabric.write(plane, SCRATCH, 9)
        fabric.send(plane, 0, 0, frame(0, 1, 1024))
    fabric.inject(faults.SwitchReset(0), fabric.now + 290)
    assert [arrival.plane for arrival in wait(fabric, 600)] == [1]
    assert [fabric.read(plane, SCRATCH) for plane in range(2)] == [0, 9]
    bring_up(fabric)
    wait(fabric, 500)
    assert fabric.link_counters(0, 0)["flush_partner_reset"] == 1
    sent = stream(fabric, 0, 1, 3)
    assert [arrival.frame for arrival in wait(fabric, 500)] == sent


def test_a_plane_that_is_down_answers_nothing(start):
    fabric = start()
    fabric.inject(faults.PlaneDown(0), fabric.now + 2)
    for _ in range(2):
        with pytest.raises(RunError, match="did not answer"):
            fabric.write(0, SCRATCH, 1)
    wait(fabric, 100)
    assert fabric.link_status(0, 3)["signal_lost"]
    fabric.inject(faults.PlaneUp(0))
    assert (fabric.read(0, 0), fabric.read(0, SCRATCH), fabric.read(0, register("mode_local", 0))) == (
        IDENTITY,
        0,
        0,
    )
    wait(fabric, 100)
    assert not fabric.link_status(0, 3)["signal_lost"]


def test_a_silent_xpu_neither_sends_nor_receives(start):
    fabric = start()
    stream(fabric, 1, 0, 1)
    fabric.inject(faults.Silence(1))
    stream(fabric, 1, 0, 1)
    stream(fabric, 0, 1, 1)
    assert wait(fabric, 500) == []
    assert fabric.link_status(0, 1)["ready"]
    fabric.inject(faults.Resume(1))
    stream(fabric, 1, 1, 1)
    assert len(wait(fabric, 500)) == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda fabric: fabric.send(0, 4, 0, b"x"), "no port 4"),
        (lambda fabric: fabric.send(0, 0, 2, b"x"), "no VC 2"),
        (lambda fabric: fabric.send(0, 0, 0, b""), "a frame has"),
        (lambda fabric: fabric.backlog(-1, 0, 0), "no plane -1"),
        (lambda fabric: fabric.link_status(1, 0), "no plane 1"),
        (lambda fabric: fabric.write(0, SCRATCH, 1 << 32), "32 bits"),
        (lambda fabric: fabric.read(0, 1 << 32), "32 bits"),
        (lambda fabric: fabric.configure_link(0, 0, {"mode": 1}), "not one of the link settings"),
        (lambda fabric: fabric.configure_link(0, 0, {"mode_local": 2}), "cannot hold 2"),
        (lambda fabric: fabric.inject(faults.LinkDown(9)), "no port 9"),
        (lambda fabric: fabric.inject(faults.PlaneDown(0), -1), "from 0 to"),
        (lambda fabric: fabric.inject("link"), "not a fault"),
        (lambda fabric: fabric.inject(faults.Flap(0, 5, 5, 1)), "part of its period"),
    ],
)
def test_bad_calls_are_refused(start, call, cause):
    with pytest.raises(InputError, match=cause):
        call(start(plain=True))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"engine": "fpga"}, "rtl or model"),
        ({"planes": 0}, "planes"),
        ({"ber": float("nan")}, "error rate"),
        ({"link_delay": 1.5}, "link delay"),
        ({"seed": -1}, "seed"),
        ({"medium": "glass"}, "copper, retimed, lpo, npo"),
        ({"engine": "model", "waves": "a.fst"}, "rtl engine"),
        ({"waves": "no/such/folder/a.fst"}, "cannot write waves"),
        ({"planes": 16, "link_delay": 100_000, "config": SwitchConfig(ports=512)}, "2 GiB"),
    ],
)
def test_impossible_fabrics_are_refused_before_any_build(options, cause):
    with pytest.raises(InputError, match=cause):
        open_fabric(**{"config": CONFIG} | options)


def test_a_closed_rtl_fabric_says_so():
    with open_fabric(CONFIG) as fabric:
        fabric.close()
    for call in (lambda: fabric.run(10), lambda: fabric.backlog(0, 0, 0), fabric.drained):
        with pytest.raises(RunError, match="closed"):
            call()
