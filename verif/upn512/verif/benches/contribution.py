"""The crossbar that feeds the engines, under those of the forwarding crossbar's tests that apply to it."""

from . import crossbar
from .crossbar.environment import CONTRIBUTION_BENCH as BENCH

__all__ = ["BENCH"]

for _body in (crossbar.random_traffic, crossbar.back_to_back, crossbar.nobody_starves):
    BENCH.test()(_body)
for _body in (crossbar.classes_take_turns, crossbar.higher_class_first, crossbar.lower_class_moves):
    BENCH.test(variants=("small",), least_ports=4, traffic_classes=2)(_body)
