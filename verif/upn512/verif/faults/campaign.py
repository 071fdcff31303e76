"""Many scenarios, and their sums."""

from collections import Counter
from collections.abc import Iterable, Mapping

from upn512.protocol import RunError

from .scenario import run_scenario

_SCENARIOS = {"scenario": 1, "batch": 20}
"""Each check's number of scenarios. Seed s of a batch runs the scenarios from 20 s on."""
_FABRICS = {
    "": "",
    "tier_": " in two tiers",
    "xpu_": " with xPUs in RTL",
    "model_": " on the model",
    "model_tier_": " in two tiers of the model",
}
"""What a check's name can start with."""


def names() -> dict[str, str]:
    """The suite's checks, and what each shows."""
    return {
        fabric + name: f"Random operations under random faults{where} end exactly or with a named error "
        f"({count} a seed)."
        for fabric, where in _FABRICS.items()
        for name, count in _SCENARIOS.items()
    }


def run(name: str, seed: int) -> Mapping[str, int]:
    """Run one check."""
    *fabric, size = name.split("_")
    seeds = range(seed * _SCENARIOS[size], (seed + 1) * _SCENARIOS[size])
    engine = "model" if "model" in fabric else "rtl"
    return run_campaign(seeds, engine, tiers="tier" in fabric, rtl_xpus="xpu" in fabric)


def run_campaign(
    seeds: Iterable[int], engine: str = "rtl", *, tiers: bool = False, rtl_xpus: bool = False
) -> dict[str, int]:
    """The summed figures of these scenarios. The first that breaks a rule raises `RunError`."""
    figures: Counter[str] = Counter()
    for seed in seeds:
        try:
            figures.update(run_scenario(seed, engine, tiers=tiers, rtl_xpus=rtl_xpus))
        except RunError as error:
            fabric = "model_" * (engine == "model") + "tier_" * tiers + "xpu_" * rtl_xpus
            again = f"upn regress --test faults.{fabric}scenario --seed {seed}"
            raise RunError(f"scenario {seed}: {error}. To run it alone: {again}") from error
    return dict(figures)
