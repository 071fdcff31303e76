"""Many scenarios, and their sums."""

from collections import Counter
from collections.abc import Iterable, Mapping

from upn512.protocol import RunError

from .scenario import run_scenario

_SCENARIOS = {"scenario": 1, "batch": 20, "tier_scenario": 1, "tier_batch": 20}
"""Each check's number of scenarios. Seed s of a batch runs the scenarios from 20 s on."""


def names() -> dict[str, str]:
    """The suite's checks, and what each shows."""
    return {
        name: f"Random operations under random faults{' in two tiers' * name.startswith('tier')} "
        f"end exactly or with a named error ({count} a seed)."
        for name, count in _SCENARIOS.items()
    }


def run(name: str, seed: int) -> Mapping[str, int]:
    """Run one check on the RTL."""
    count = _SCENARIOS[name]
    return run_campaign(range(seed * count, (seed + 1) * count), tiers=name.startswith("tier"))


def run_campaign(seeds: Iterable[int], engine: str = "rtl", *, tiers: bool = False) -> dict[str, int]:
    """The summed figures of these scenarios. The first that breaks a rule raises `RunError`."""
    figures: Counter[str] = Counter()
    for seed in seeds:
        try:
            figures.update(run_scenario(seed, engine, tiers=tiers))
        except RunError as error:
            again = f"upn regress --test faults.{'tier_' * tiers}scenario --seed {seed}"
            raise RunError(f"scenario {seed}: {error}. To run it alone: {again}") from error
    return dict(figures)
