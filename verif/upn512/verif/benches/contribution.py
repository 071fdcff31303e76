"""The crossbar that feeds the engines, under those of the forwarding crossbar's tests that apply to it."""

from . import crossbar
from .crossbar.environment import CONTRIBUTION_BENCH as BENCH

__all__ = ["BENCH"]

for _body in (crossbar.random_traffic, crossbar.back_to_back, crossbar.nobody_starves):
    BENCH.test()(_body)
