"""Sets the rows of a sweep beside each other: the switch beside its baselines, and engine beside engine."""

from collections.abc import Mapping, Sequence
from typing import Any

from upn512.host.collectives.call import Algo

Row = dict[str, Any]
"""One measurement, under the keys that `--json` and `--csv` give it."""

BASELINES = (Algo.RING, Algo.DIRECT)


def add_gains(rivals: Sequence[Row], loads: Mapping[str, float]) -> None:
    """Compare rows that did the same work, each by its own `algo`.

    `loads` is the payload on the busiest link for each algorithm, in any one unit. Where bandwidth
    alone counts, times are in the ratio of these loads, so a larger gain has another reason.
    """
    switch = next((row for row in rivals if row["algo"] == Algo.SWITCH), None)
    baselines = [row for row in rivals if row["algo"] in BASELINES]
    best = min(baselines, key=lambda row: row["cycles"], default=None)
    for row in rivals:
        # A baseline is the loser of its comparison with the switch; any other row, the winner of its own.
        slow, fast = (row, switch) if row["algo"] in BASELINES else (best, row)
        gain = _ratio(slow, fast)
        limit = None
        if slow and fast and loads[fast["algo"]]:
            limit = loads[slow["algo"]] / loads[fast["algo"]]
        reason = None
        if slow and gain is not None and gain > max(1, limit or 0):
            reason = "replays" if slow["bottleneck"] == "replays" else "latency"
        row["speedup"] = _ratio(row, switch)
        row["speedup_vs_best"] = _ratio(best, row)
        row["best_baseline"] = best and best["algo"]
        row["bandwidth_limit"] = limit
        row["above_limit"] = reason


def _ratio(slow: Row | None, fast: Row | None) -> float | None:
    return slow["cycles"] / fast["cycles"] if slow and fast and fast["cycles"] else None


def add_error(row: Row, engine: str, cycles: int) -> None:
    """Set another engine's time beside a row's own."""
    row[f"{engine}_cycles"] = cycles
    row[f"{engine}_error"] = cycles / row["cycles"] - 1 if row["cycles"] else 0.0
