import re

import pytest

from upn512.export.synth.floorplan import fix_block_rams, plan

BLOCKS = {
    "engine.alu.slice0.accumulators": 15,
    "engine.alu.slice1.accumulators": 15,
    "engine.builder.results": 4,
    "frames.words_i": 4,
    "contributions.words_i": 4,
    "link.buffer.payload": 3,
    "registers.counters.totals": 1,
}


def rams(ports, blocks=BLOCKS):
    return [
        f"port{port}.{block}.words.0.{index}"
        for port in range(ports)
        for block, count in blocks.items()
        for index in range(count)
    ]


def positions(sites, prefix):
    found = (re.match(r"X(\d+)/Y(\d+)", site) for path, site in sites.items() if path.startswith(prefix))
    return [(int(match[1]), int(match[2])) for match in found]


@pytest.mark.parametrize("ports", [2, 3, 4])
def test_every_ram_gets_a_site_of_its_own(ports):
    sites = plan(rams(ports))
    assert sorted(sites) == sorted(rams(ports))
    assert len(set(sites.values())) == len(sites)


def test_four_ports_take_a_quarter_each():
    sites = plan(rams(4))
    quarters = [{(x > 63, y > 47) for x, y in positions(sites, f"port{port}.")} for port in range(4)]
    assert quarters == [{(False, False)}, {(True, False)}, {(False, True)}, {(True, True)}]


@pytest.mark.parametrize(
    ("port", "first", "last"), [(0, "X4/Y22/EBR0", "X35/Y22/EBR2"), (1, "X89/Y22/EBR1", "X120/Y22/EBR3")]
)
def test_an_alu_slice_lies_at_the_edge_with_its_bits_rising_to_the_right(port, first, last):
    sites = plan(rams(4))
    placed = [sites[f"port{port}.engine.alu.slice0.accumulators.words.0.{index}"] for index in range(15)]
    assert (placed[0], placed[-1]) == (first, last)
    assert placed == sorted(placed, key=lambda site: int(site[1:].partition("/")[0]))


def test_what_does_not_fit_or_is_no_switch_is_left_to_the_placer():
    assert plan(rams(4, {"frames.words_i": 27})) == {}
    assert plan(["alu.slice0.accumulators.words.0.0"]) == {}


def test_instances_of_one_module_get_different_sites():
    modules = {
        "DP16KD": {"attributes": {"blackbox": "1"}, "cells": {}},
        "port": {"attributes": {}, "cells": {"frames.words.0.0": {"type": "DP16KD", "attributes": {}}}},
        "top": {"attributes": {}, "cells": {"port0": {"type": "port"}, "port1": {"type": "port"}}},
    }
    fix_block_rams(modules, "top")
    inner = [modules[cell["type"]]["cells"]["frames.words.0.0"] for cell in modules["top"]["cells"].values()]
    assert [ram["attributes"]["BEL"] for ram in inner] == ["X4/Y22/EBR0", "X4/Y82/EBR0"]
