"""The model's completion times against the RTL's."""

import random

import pytest

from upn512.bench.collectives import run_collective
from upn512.bench.link import bring_up
from upn512.engine import Cluster, open_fabric
from upn512.host.collectives.call import Algo, Call, Collective
from upn512.numerics import random_tensor
from upn512.protocol import DType, SwitchConfig
from upn512.protocol.ethernet import ethernet_frame, port_address

CONFIGS = pytest.mark.parametrize(
    "config", [SwitchConfig(), SwitchConfig(ports=3, width=256)], ids=["8x64", "3x256"]
)


@CONFIGS
@pytest.mark.parametrize(("length", "count"), [(60, 1), (1020, 1), (252, 100), (4220, 8)])
def test_random_unicast(config, length, count):
    def cycles(engine):
        rng = random.Random(length)
        with open_fabric(config, engine=engine) as fabric:
            bring_up(fabric)
            for port in list(range(config.ports)) * count:
                target = port_address(rng.randrange(config.ports))
                fabric.send(0, port, 0, ethernet_frame(target, port, 0x0800, bytes(length - 14)))
            arrivals = []
            while len(arrivals) < config.ports * count and fabric.now < 100_000:
                arrivals += fabric.run(100_000)
            return fabric.now - fabric.first_offered

    assert cycles("model") == pytest.approx(cycles("rtl"), rel=0.1)


@CONFIGS
@pytest.mark.parametrize("elements", [120, 12000])
@pytest.mark.parametrize(
    ("collective", "algo"),
    [("all-reduce", "switch"), ("all-reduce", "ring"), ("all-reduce", "pull"), ("broadcast", "switch")],
)
def test_collectives(config, collective, algo, elements):
    def cycles(engine):
        call = Call(Collective(collective), Algo(algo), DType.BF16, elements)
        with Cluster(config, engine=engine) as cluster:
            run = run_collective(
                cluster, cluster.group(), call, random_tensor((config.ports, elements), DType.BF16, 1)
            )
        assert run.wrong == 0
        return run.costs.cycles

    assert cycles("model") == pytest.approx(cycles("rtl"), rel=0.1)
