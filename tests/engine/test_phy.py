"""Fabrics whose links run through PHYs. The cases on the RTL build switches: `make test-phy` runs them."""

import pytest

from upn512.engine import Cluster, faults, open_fabric
from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.ethernet import ethernet_frame, port_address
from upn512.protocol.registers import port_register_address, port_registers

RTL = pytest.param("rtl", marks=pytest.mark.phy)
NOISY = [("25gbase-r", 4e-4), ("100gbase-r", 1.5e-3)]


@pytest.mark.parametrize("engine", ["model", RTL])
@pytest.mark.parametrize(("phy", "raw_ber"), NOISY)
def test_an_all_reduce_is_exact_although_codewords_fail(upn, engine, phy, raw_ber):
    words = "--size", "256K", "--phy", phy, "--raw-ber", raw_ber, "--ppm", 100, "--engine", engine, "--json"
    report = upn("run", "all-reduce", *words).json
    assert report["wrong"] == 0
    assert report["fec_corrected"] > 10 * report["fec_failed"] > 0
    assert report["llr_replays"] > 0 == report["e2e_retries"]
    assert (report["link_gbps"], report["warnings"]) == (int(phy.partition("g")[0]), [])


@pytest.mark.parametrize("engine", ["model", RTL])
def test_health_names_a_degrading_link_before_it_loses_a_frame(engine):
    with Cluster(phy="25gbase-r", engine=engine, raw_ber=1e-6) as cluster:
        assert cluster.manager.health().healthy
        cluster.inject(faults.ErrorRate(2, 1.5e-4, direction=faults.Direction.UP))
        cluster.inject(faults.ErrorRate(5, 1.5e-4, direction=faults.Direction.DOWN))
        cluster.run(8000)
        found = cluster.manager.health().findings
        assert [(each.kind, each.port, each.direction) for each in found] == [
            ("degrading", 2, "up"),
            ("degrading", 5, "down"),
        ]
        counts = cluster.statistics()
        assert counts.fec_corrected > 0 == counts.fec_failed == counts.llr_replays


@pytest.mark.phy
@pytest.mark.parametrize("clock_mhz", [390.625, 402.83])
def test_saturated_links_lose_no_frame_without_retry(clock_mhz):
    config = SwitchConfig.preset("10g", phy="25gbase-r")
    with open_fabric(config, clock_mhz=clock_mhz, ppm=100) as fabric:
        sizes = [config.max_frame_bytes - 18] * 30 + [46, 47, 53] * 200
        for port in (0, 1):
            fabric.write(0, port_register_address(port_registers(config)["credit_enable"], port), 1)
            fabric.configure_link(0, port, {"credit_enable": 1})
        sent = [
            [ethernet_frame(port_address(1 - n), n, 0x0800, bytes([n]) * size) for size in sizes]
            for n in (0, 1)
        ]
        for port, frames in enumerate(sent):
            for frame in frames:
                fabric.send(0, port, 0, frame)
        arrivals, end = [], fabric.now + 28_000
        while fabric.now < end:
            arrivals += fabric.run(end)
        assert [[each.frame for each in arrivals if each.port == 1 - port] for port in (0, 1)] == sent
        for port in (0, 1):
            for name in ("phy_tx_rate_errors", "phy_rx_rate_errors"):
                at_switch = fabric.read(0, port_register_address(port_registers(config)[name], port))
                assert at_switch == fabric.phy_status(0, port)[name] == 0


def test_the_model_loses_codewords_as_the_formula_says(upn):
    report = upn("bench", "fec", "--phy", "100gbase-r", "--ports", 2, "--engine", "model", "--json").json
    assert 0 < report["worst_deviation"] < 4


@pytest.mark.parametrize(
    ("words", "width", "clock_mhz"),
    [
        (("--phy", "10gbase-r"), 64, 160),
        (("--phy", "10GBASE-R", "--clock-mhz", 156.25), 64, 156.25),
        (("--phy", "25gbase-r", "--preset", "100g"), 64, 400),
        (("--phy", "100gbase-r", "--width", 256), 256, 400),
        (("--phy", "100gbase-r", "--preset", "400g"), 512, 200),
    ],
)
def test_a_phy_picks_its_width_and_clock_unless_they_are_given(upn, words, width, clock_mhz):
    report = upn("run", "barrier", "--engine", "model", "--ports", 2, "--json", *words).json
    assert (report["width"], report["clock_mhz"]) == (width, clock_mhz)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"phy": "40gbase-r"}, "phy must be one of"),
        ({"phy": "100gbase-r", "width": 64}, "needs width 128 or 256 or 512"),
        ({"phy": "25gbase-r", "clock_mhz": 156.25}, "core clock from 390.625 to 402.832 MHz"),
        ({"phy": "25gbase-r", "ber": 1e-6}, "give raw_ber"),
        ({"phy": "25gbase-r", "ppm": 1e6}, "ppm"),
        ({"raw_ber": 1e-4}, "need phy"),
        ({"ppm": 100}, "need phy"),
    ],
)
def test_what_does_not_suit_the_phy_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Cluster(engine="model", **arguments)


@pytest.mark.parametrize("settings", [{"phy": "10gbase-r"}, {}, {"phy": "25gbase-r"}])
def test_a_marker_period_needs_fec_and_room_for_skew(settings):
    with pytest.raises(InputError, match="marker_period"):
        SwitchConfig(marker_period=4, **settings)
