"""The GTKWave view beside a case's waves."""

from pathlib import Path

from upn512.export.waves import Block, cached_outline, switch_view, write_view
from upn512.protocol import SwitchConfig
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.environment import PERIOD_PS

from .job import Outcome

_LEAD_CYCLES = 20


def bench_view(bench: Bench, config: SwitchConfig) -> Block:
    """The groups and traces of a bench's design."""
    if bench.name == "switch":
        return switch_view(config)
    return cached_outline(lambda: bench.design(config), bench.top, [bench.source, config])


def write_bench_view(waves: Path, bench: Bench, config: SwitchConfig, outcome: Outcome, top: str) -> None:
    """The view opens at the end of the test, which for a failure is the cycle that its message names."""
    last = outcome.cycles - outcome.passed
    block = bench_view(bench, config)._replace(scope=top)
    write_view(waves, block, period_ps=PERIOD_PS, cycle=last, lead=_LEAD_CYCLES)
