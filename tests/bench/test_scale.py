import pytest

from upn512.bench.scale import measure_all_reduce
from upn512.bench.testbed import Testbed
from upn512.protocol import SwitchConfig


def test_a_measurement_in_its_own_process_checks_and_counts_the_run():
    cost = measure_all_reduce(Testbed(SwitchConfig(ports=4)), 16384)
    assert cost.wrong == 0
    assert 16384 // 8 < cost.cycles < 2 * 16384 // 8
    assert 0 < cost.host_share < 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("scale", "--radices", "8,1025"), "ports must be from 2 to 1024"),
        (("speed", "--size", "8"), "at least 1024 bytes"),
        (("speed", "--size", "1000G"), "of memory"),
    ],
)
def test_an_impossible_measurement_is_refused_before_any_build(upn, words, cause):
    done = upn("bench", *words)
    assert done.status == 2
    assert cause in done.stderr
