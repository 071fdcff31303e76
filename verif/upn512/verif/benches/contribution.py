"""The crossbar that feeds the engines, under those of the forwarding crossbar's tests that apply to it."""

from . import crossbar
from .crossbar import tiled
from .crossbar.environment import CONTRIBUTION_BENCH as BENCH
from .crossbar.environment import FLAT

__all__ = ["BENCH"]

for _body in (crossbar.random_traffic, crossbar.back_to_back):
    BENCH.test()(_body)
BENCH.test(variants=FLAT, tile_ports=0)(crossbar.nobody_starves)
for _body in (
    tiled.every_pair,
    tiled.two_at_a_time,
    tiled.losers_keep_their_turn,
    tiled.starved_input_goes_first,
):
    BENCH.test(suite="nightly", variants=("tiled",), least_ports=4, tile_ports=2)(_body)
for _body in (crossbar.classes_take_turns, crossbar.higher_class_first, crossbar.lower_class_moves):
    BENCH.test(variants=("small", "tiled"), least_ports=4, traffic_classes=2)(_body)
