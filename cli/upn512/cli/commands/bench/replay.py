"""Run a small training step with its data, and give the error of `upn replay` on it.

Without a file, the step has tensor-, expert- and data-parallel groups that overlap on every xPU.

  upn bench replay --preset 100g
  upn bench replay examples/data/transformer.txt --xpus 8 --shrink 4096 --preset 100g --engine model
"""

from argparse import ArgumentParser, Namespace

from upn512.bench.replay.accuracy import compare_step, sample_step, shrunk
from upn512.bench.replay.costs import ALGOS
from upn512.cli import options
from upn512.cli.arguments import fabric
from upn512.cli.printing import progress, table
from upn512.cli.report import Report
from upn512.workloads.jobs import read_job

_COLUMNS = {
    "algo": "algo",
    "wrong": "#wrong",
    "compute_cycles": "compute",
    "cycles": "cycles",
    "replay_cycles": "replay",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", type=options.path, metavar="FILE", help="a workload, or one rank's trace")
    add("--xpus", type=options.count, metavar="N", help="the job's size (default: the file's, or --ports)")
    add("--shrink", type=options.count, default=1, metavar="N", help="divide all sizes and times by N")
    fabric.add_fabric_options(parser)


def run(args: Namespace) -> Report:
    testbed = fabric.testbed_from(args)
    ports = testbed.config.ports
    job = read_job(args.file, xpus=args.xpus, default_xpus=ports) if args.file else sample_step(testbed)
    with progress("replay", len(ALGOS)) as update:
        rows = compare_step(testbed, shrunk(job, args.shrink), update)
    cells = [[*(row[key] for key in _COLUMNS), f"{row['replay_error']:+.1%}"] for row in rows]
    wrong = sum(row["wrong"] for row in rows)
    return Report(
        {**testbed.summary(), "rows": rows},
        f"{testbed}\n\n{table([*_COLUMNS.values(), 'error'], cells)}",
        f"{wrong:,} elements differ from the reference" if wrong else None,
    )
