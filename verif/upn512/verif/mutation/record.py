"""The record of a campaign: its score and every verdict, as mutation.json holds them."""

import json
from dataclasses import asdict
from typing import Any

from upn512.tools import write_atomically
from upn512.verif.regression.job import Options
from upn512.verif.regression.runner import Results
from upn512.verif.report.coverage import Coverage

from .campaign import EQUIVALENT, KILLED, SURVIVED, Tally

FATES = (KILLED, EQUIVALENT, SURVIVED)


def write_record(tally: Tally, options: Options) -> dict[str, Any]:
    """Write mutation.json into the run's folder, and return its contents."""
    results, path = Results(options, tally.unchanged), options.out / "mutation.json"
    record = {
        "killed": tally.killed,
        "mutants": len(tally.verdicts),
        "counts": {fate: tally.count(fate) for fate in FATES},
        "passed": results.passed,
        "failed": results.failed,
        "coverage": Coverage.of(results).bin_fraction,
        "verdicts": [
            {"block": v.target.block, "bench": v.target.bench, **asdict(v.mutant)}
            | {"fate": v.fate, "test": v.test, "cause": v.cause}
            for v in tally.verdicts
        ],
        "report": str(path),
    }
    write_atomically(path, json.dumps(record))
    return record


def by_block(tally: Tally) -> dict[str, Tally]:
    """The verdicts on each block's mutants."""
    parts: dict[str, Tally] = {}
    for verdict in tally.verdicts:
        parts.setdefault(verdict.target.block, Tally()).verdicts.append(verdict)
    return parts
