import math
from dataclasses import replace

import numpy as np
import pytest

from upn512.bench.link import bring_up
from upn512.engine import open_fabric
from upn512.engine.media import MEDIA, assumed, codeword_loss
from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.ethernet import ethernet_frame, port_address
from upn512.protocol.link import wire_cycles

CONFIG = SwitchConfig(ports=4)
ENGINES = pytest.mark.parametrize("engine", ["model", "rtl"])
NOISY = replace(MEDIA["lpo"], raw_ber=assumed(2e-3, "far past what FEC is made for"))


def exchange(fabric, ports, count, length):
    """Two ports stream to each other. Returns the frames sent to the first, and its arrivals."""
    for port, other in (ports, ports[::-1]):
        frames = [
            ethernet_frame(port_address(other), port, 0x0800, n.to_bytes(length - 14)) for n in range(count)
        ]
        for frame in frames:
            fabric.send(0, port, 0, frame)
    arrivals, quiet = [], 0
    while len(arrivals) < count and quiet < 20:
        arrived = fabric.run(fabric.now + 1000)
        arrivals += [arrival for arrival in arrived if arrival.port == ports[0]]
        quiet = 0 if arrived else quiet + 1
    return frames, arrivals


def test_codeword_loss_agrees_with_drawn_errors_and_with_the_known_threshold():
    wrong_bits = np.random.default_rng(1).binomial(10, 2e-3, (4000, 544))
    assert codeword_loss(2e-3) == pytest.approx(((wrong_bits > 0).sum(axis=1) > 15).mean(), abs=0.012)
    assert 1e-13 < codeword_loss(2.4e-4) < 1e-11
    assert (codeword_loss(0), codeword_loss(0.5)) == (0, pytest.approx(1))


def test_a_medium_gives_the_delay_at_a_clock():
    assert {name: medium.link_delay(1000) for name, medium in MEDIA.items()} == {
        "copper": 110,
        "retimed": 350,
        "lpo": 250,
        "npo": 250,
    }
    assert open_fabric(CONFIG, engine="model", medium=" LPO").link_delay == 40
    with pytest.raises(InputError, match="length_m"):
        replace(MEDIA["copper"], length_m=assumed(math.nan, ""))


@ENGINES
def test_codewords_are_lost_whole_and_at_their_rate(engine):
    with open_fabric(CONFIG, engine=engine, medium=NOISY, seed=2) as fabric:
        _, arrivals = exchange(fabric, (0, 1), 600, 616)
    # A frame and its gap fill one codeword, so it touches two on each of its two links.
    assert len(arrivals) / 600 == pytest.approx((1 - NOISY.codeword_loss) ** 4, abs=0.06)


@ENGINES
def test_retry_repairs_lost_codewords(engine):
    with open_fabric(CONFIG, engine=engine, medium=NOISY) as fabric:
        bring_up(fabric)
        sent, arrivals = exchange(fabric, (0, 1), 60, 616)
        assert [arrival.frame for arrival in arrivals] == sent
        assert fabric.link_counters(0, 1)["llr_tx_replay"] > 0


def rate_and_warnings(config, engine, link_delay):
    with open_fabric(config, engine=engine, link_delay=link_delay) as fabric:
        bring_up(fabric)
        _, arrivals = exchange(fabric, (0, 1), 50, 4220)
        return 24 * wire_cycles(config, 4220) / (arrivals[39].cycle - arrivals[15].cycle), fabric.warnings


@ENGINES
def test_the_warning_comes_where_the_rate_begins_to_fall(engine):
    assert rate_and_warnings(CONFIG, engine, 280) == (pytest.approx(1, abs=0.01), [])
    rate, warnings = rate_and_warnings(CONFIG, engine, 600)
    assert rate < 0.9
    assert warnings == [
        "replay_bytes = 16384 is too small for line rate over links of 600 cycles: set it to 32768"
    ]


@pytest.mark.parametrize(("width", "link_delay"), [(64, 2000), (512, 280)])
def test_the_sizes_that_a_warning_names_reach_line_rate(width, link_delay):
    small = SwitchConfig(ports=2, width=width)
    sized = small.sized_for(link_delay)
    assert rate_and_warnings(sized, "model", link_delay) == (pytest.approx(1, abs=0.01), [])
    rate, (warning,) = rate_and_warnings(replace(sized, buffer_bytes=small.buffer_bytes), "model", link_delay)
    assert rate < 0.9
    assert warning.endswith(f"set it to {sized.buffer_bytes}")
