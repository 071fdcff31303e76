"""The `faults` suite: random operations under random faults. docs/faults.md describes it."""

from .campaign import names, run, run_campaign
from .scenario import run_scenario

__all__ = ["names", "run", "run_campaign", "run_scenario"]
