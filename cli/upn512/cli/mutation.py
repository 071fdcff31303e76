"""`upn regress --suite mutation`."""

import os
from argparse import Namespace
from dataclasses import asdict

from upn512.cli.printing import fields, note, table
from upn512.cli.report import Report, to_json
from upn512.protocol import InputError
from upn512.tools import write_atomically
from upn512.verif.mutation.campaign import EQUIVALENT, GOAL_MUTANTS, KILLED, SURVIVED, Tally, run_campaign
from upn512.verif.mutation.targets import Target, share_out
from upn512.verif.regression.job import Options
from upn512.verif.regression.runner import Results
from upn512.verif.report.coverage import Coverage

_FATES = (KILLED, EQUIVALENT, SURVIVED)
_FOREIGN = ("variant", "verilog", "waves", "line_coverage", "fail_fast", "config", "ports", "width")


def plan_mutants(args: Namespace) -> dict[Target, int]:
    """The mutants for each bench. Options that this suite would ignore are refused."""
    given = [name.replace("_", "-") for name in _FOREIGN if getattr(args, name)]
    given += ["sim"] * (args.sim != ["verilator"]) + ["seeds"] * (args.seeds != 1)
    if given:
        raise InputError(f"--{given[0]} does not apply to the mutation suite")
    return share_out(GOAL_MUTANTS if args.count is None else args.count, args.test)


def list_mutants(plan: dict[Target, int]) -> Report:
    """What a run would make."""
    rows = [(target.block, target.bench, count) for target, count in plan.items()]
    return Report({"tests": [row[1] for row in rows]}, table(("block", "bench", "mutants"), rows))


def run_mutants(args: Namespace, plan: dict[Target, int], options: Options) -> Report:
    """Judge the mutants, and write every verdict to mutation.json."""
    jobs = min(args.jobs or len(os.sched_getaffinity(0)), len(plan))
    tally = run_campaign(plan, args.seed, options, jobs=jobs, scheduler=args.scheduler, notify=_announce)
    results, report = Results(options, tally.unchanged), options.out / "mutation.json"
    data = {
        "killed": tally.killed,
        "mutants": len(tally.verdicts),
        "counts": {fate: tally.count(fate) for fate in _FATES},
        "passed": results.passed,
        "failed": results.failed,
        "coverage": Coverage.of(results).bin_fraction,
        "verdicts": [
            {"block": v.target.block, "bench": v.target.bench, **asdict(v.mutant)}
            | {"fate": v.fate, "test": v.test, "cause": v.cause}
            for v in tally.verdicts
        ],
        "report": report,
    }
    write_atomically(report, to_json(data))
    summary = [("killed", f"{tally.killed:.1%} of those not shown equivalent"), ("report", report)]
    return Report(
        data, "\n\n".join([*_survivors(tally), _by_block(tally), fields(summary)]), tally.shortfall()
    )


def _announce(part: Tally) -> None:
    note(f"{part.verdicts[0].target.bench}: " + ", ".join(f"{part.count(fate)} {fate}" for fate in _FATES))


def _survivors(tally: Tally) -> list[str]:
    return [
        f"survived: {v.target.bench} {v.mutant.number}, {v.mutant.place}\n"
        f"  {v.mutant.code}\n  {v.mutant.change}"
        for v in tally.verdicts
        if v.fate == SURVIVED
    ]


def _by_block(tally: Tally) -> str:
    blocks = dict.fromkeys(verdict.target.block for verdict in tally.verdicts)
    parts = {block: Tally([v for v in tally.verdicts if v.target.block == block]) for block in blocks}
    rows = [
        (name, len(part.verdicts), *map(part.count, _FATES))
        for name, part in (parts | {"all": tally}).items()
    ]
    return table(("block", "mutants", *_FATES), rows)
