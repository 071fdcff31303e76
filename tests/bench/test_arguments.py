"""The benchmarks as a library. Narrow NumPy integers would overflow, so they show a missed conversion."""

from dataclasses import replace

import numpy as np
import pytest

from upn512.bench.link import go_back_n, sweep_goodput
from upn512.bench.moe import sweep_moe
from upn512.bench.plan import plan_fabric
from upn512.bench.sweep import plan_calls, sweep_collectives
from upn512.bench.testbed import Testbed
from upn512.bench.traffic import sweep_traffic
from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.ethernet import ethernet_frame, port_address
from upn512.protocol.link import fabric_settings
from upn512.protocol.shim import encode_bitmap
from upn512.workloads.moe import load_routing


def bed(n):
    return Testbed.preset("100g", ports=n(3), engine="model", link_delay=n(40), seed=n(2), slots=n(2))


def untimed(rows):
    return [row | {"host_share": None} for row in rows]


CALLS = {
    "collectives": lambda n: untimed(sweep_collectives(bed(n), plan_calls(n(3), sizes=[n(20000)]))),
    "moe": lambda n: untimed(
        sweep_moe(
            bed(n), [("a", load_routing("skewed", n(3), tokens=n(2), experts=n(200), seed=n(1)))], n(256)
        )
    ),
    "link": lambda n: sweep_goodput(bed(n), [1e-5], n(4000), n(20)),
    "formula": lambda n: go_back_n(SwitchConfig(), n(20000), n(4000), 1e-6),
    "traffic": lambda n: [
        replace(result, cycles_per_second=0)
        for result in sweep_traffic(bed(n), "incast", [n(999)], cycles=n(700))
    ],
    "plan": lambda n: plan_fabric(n(1024), n(64), SwitchConfig(), n(800)),
    "settings": lambda n: fabric_settings(SwitchConfig(), n(30000)),
    "frames": lambda n: (
        ethernet_frame(port_address(n(700)), n(3), n(0x800), b""),
        encode_bitmap([n(99)], n(100)),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_numpy_integers_are_integers(name):
    assert CALLS[name](np.int16) == CALLS[name](int)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Testbed(engine="fpga"), "engine"),
        (lambda: Testbed(slots=9), "from 1 to 8"),
        (lambda: Testbed.preset("1t"), "10g, 100g, 400g"),
        (lambda: plan_calls(8, sizes=[1.5]), "whole number"),
        (lambda: plan_calls(0), "rank"),
        (lambda: load_routing("uniform", 4, tokens=True), "whole number"),
    ],
)
def test_bad_arguments_are_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
