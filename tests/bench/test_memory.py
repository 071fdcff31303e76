import pytest

from upn512.bench.collectives import run_collective
from upn512.bench.memory import run_accesses
from upn512.bench.testbed import Testbed
from upn512.export.handoff.latencies import latencies
from upn512.host.collectives.call import Call, Collective
from upn512.numerics import random_tensor
from upn512.protocol import DType, SwitchConfig


def test_python_xpus_pack_their_stores(upn):
    report = upn("bench", "memory", "--engine", "model", "--bytes", 64, "--count", 2000, "--json").json
    assert report["goodput"] > 0.7
    assert report["frames"] < report["count"] / 10
    assert report["memory_latency"] == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--bytes", 257), "from 1 to 256"),
        (("--count", 0), "count"),
        (("--xpu", "rtl"), "needs the rtl engine"),
    ],
)
def test_what_cannot_be_measured_is_refused(upn, words, cause):
    outcome = upn("bench", "memory", "--engine", "model", *words)
    assert outcome.status == 2
    assert cause in outcome.stderr


@pytest.mark.matrix
def test_the_rtl_meets_its_targets():
    testbed = Testbed(xpu="rtl")
    assert run_accesses(testbed, "store", 64, 10_000).goodput >= 0.80
    assert run_accesses(testbed, "store", 256, 3000).goodput >= 0.90
    assert run_accesses(testbed, "store", 8, 1).issue_cycles == latencies("xpu", SwitchConfig())[0][1] <= 24
    loads = {
        latency: run_accesses(Testbed(xpu="rtl", memory_latency=latency), "load", 64, 1).latency_cycles
        for latency in (1, 2, 100, 700)
    }
    assert loads == {1: 241, 2: 240, 100: 240, 700: 240}
    call = Call(Collective.ALL_REDUCE, dtype=DType.BF16, elements=1 << 19)
    with testbed.open() as cluster:
        run = run_collective(cluster, cluster.group(), call, random_tensor((8, call.elements), call.dtype, 1))
    assert (run.wrong, run.costs.doorbells) == (0, 8)
    assert testbed.of_line_rate(call.nbytes, run.costs.cycles) >= 0.90
