"""The tiled crossbar's rates and latency. `make test-matrix` runs them on the RTL."""

import pytest

from upn512.bench.sweep import plan_calls, sweep_collectives
from upn512.bench.testbed import Testbed
from upn512.bench.traffic import sweep_traffic
from upn512.host.collectives.call import Algo, Collective

ENGINES = pytest.mark.parametrize("engine", ["model", pytest.param("rtl", marks=pytest.mark.matrix)])


@ENGINES
@pytest.mark.parametrize(
    ("preset", "ports", "pattern", "sizes", "cycles", "least"),
    [
        ("100g", 2, "permutation", [64, 69, 133], 3000, 0.95),
        ("400g", 2, "permutation", [64], 3000, 0.60),
        ("400g", 2, "permutation", [256, 261, 301], 3000, 0.85),
        ("100g", 8, "uniform", [69], 3000, 0.90),
        ("400g", 8, "uniform", [4096], 10_000, 0.90),
    ],
)
def test_plain_traffic(engine, preset, ports, pattern, sizes, cycles, least):
    testbed = Testbed.preset(preset, ports=8 if engine == "rtl" else ports, engine=engine)
    for result in sweep_traffic(testbed, pattern, sizes, cycles=cycles):
        assert (result.lost, result.throughput >= least, result.latency_min_cycles <= 48) == (
            0,
            True,
            True,
        ), result


@ENGINES
def test_an_all_gather_by_multicast_fills_the_links(engine):
    calls = plan_calls(8, [Collective.ALL_GATHER], [1 << 20], [Algo.SWITCH])
    (row,) = sweep_collectives(Testbed.preset("100g", engine=engine), calls)
    assert row["busbw_of_line_rate"] >= 0.93 and row["wrong"] == 0
