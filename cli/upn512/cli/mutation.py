"""`upn regress --suite mutation`."""

from argparse import Namespace

from upn512.cli.printing import fields, note, table
from upn512.cli.report import Report
from upn512.protocol import InputError
from upn512.verif.mutation.campaign import GOAL_MUTANTS, SURVIVED, Tally, run_campaign
from upn512.verif.mutation.record import FATES, by_block, write_record
from upn512.verif.mutation.targets import Target, share_out
from upn512.verif.regression import request
from upn512.verif.regression.job import Options

_FOREIGN = ("variant", "verilog", "top", "waves", "line_coverage", "fail_fast", "config", "ports", "width")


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
    jobs = request.processes(args.jobs, len(plan))
    request.prepare(options, ["verilator"], args.scheduler)
    so_far = Tally()

    def keep(part: Tally) -> None:
        """A run takes long, so one that breaks off leaves the verdicts that it has."""
        note(f"{part.verdicts[0].target.bench}: " + ", ".join(f"{part.count(fate)} {fate}" for fate in FATES))
        so_far.verdicts += part.verdicts
        so_far.unchanged += part.unchanged
        write_record(so_far, options)

    tally = run_campaign(plan, args.seed, options, jobs=jobs, scheduler=args.scheduler, notify=keep)
    data = write_record(tally, options)
    summary = [("killed", f"{tally.killed:.1%} of those not shown equivalent"), ("report", data["report"])]
    return Report(
        data, "\n\n".join([*_survivors(tally), _score_table(tally), fields(summary)]), tally.shortfall()
    )


def _survivors(tally: Tally) -> list[str]:
    return [
        f"survived: {v.target.bench} {v.mutant.number}, {v.mutant.place}\n"
        f"  {v.mutant.code}\n  {v.mutant.change}"
        for v in tally.verdicts
        if v.fate == SURVIVED
    ]


def _score_table(tally: Tally) -> str:
    rows = [
        (name, len(part.verdicts), *map(part.count, FATES))
        for name, part in (by_block(tally) | {"all": tally}).items()
    ]
    return table(("block", "mutants", *FATES), rows)
