"""Measure two tiers: by default 4 leaves and 4 spines of 8 ports. Each trial places the xPUs at random.

permutation  every xPU pushes to one on another leaf: by packet, by planned paths and by flow hash
jobs         jobs with a rank on each leaf all-reduce by ring at once, in the same three ways
incast       a flow to an idle xPU beside a 7-to-1 incast, with the switches' marks and without
diagnosis    how often the health report names a slow rank or link, and how often it raises a false alarm

  upn bench tiers --measures permutation,jobs --engine model
  upn bench tiers --measures diagnosis --trials 100 --engine model
"""

from argparse import ArgumentParser, Namespace

from upn512.bench.tiers import MEASURES, sweep_tiers
from upn512.cli import options
from upn512.cli.arguments import fabric, sweep
from upn512.cli.printing import progress, table
from upn512.cli.report import Report
from upn512.workloads.access import check_writable

_COLUMNS = ("measure", "case", "mean", "least", "most", "unit", "wrong")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--measures",
        "--measure",
        type=options.list_of(options.choice(*MEASURES)),
        default=list(MEASURES),
        metavar="NAME,...",
        help="default all",
    )
    add(
        "--size",
        type=options.size,
        default=1 << 20,
        metavar="BYTES",
        help="of each push or ring (default 1MiB)",
    )
    add("--trials", type=options.count, default=1, metavar="N", help="placements (default 1)")
    add("--csv", type=options.path, metavar="FILE", help="write the rows")
    fabric.add_fabric_options(parser)
    options.add_tier_options(parser)


def run(args: Namespace) -> Report:
    testbed = fabric.testbed_from(args, options.config_from(args, leaves=4, spines=4))
    if args.csv:
        check_writable(args.csv)
    measures = list(dict.fromkeys(args.measures))
    with progress("tiers", len(measures) * args.trials) as update:
        rows = sweep_tiers(testbed, measures, args.size, args.trials, update)
    cells = [[row[name] for name in _COLUMNS] for row in rows]
    return sweep.report(args, testbed, rows, [str(testbed), table(_COLUMNS, cells)], size=args.size)
