"""Sweep collectives over sizes, through the switch and by the unicast baselines.

The columns are nccl-tests'. `speedup` is the row's time over that of `switch`, `vs best` the best
baseline's time over the row's, and `limit` the most that bandwidth alone can gain. --engine estimate
simulates nothing, and so takes any size.

  upn bench collectives --preset 100g --plot all-reduce.png
  upn bench collectives --collectives all-gather,broadcast --sizes 4KiB,1MiB --compare model
  upn bench collectives --engine estimate --ports 512 --sizes 1GiB
"""

from argparse import ArgumentParser, Namespace
from itertools import groupby

from upn512.bench.comparison import Row
from upn512.bench.plot import Series, save_plot
from upn512.bench.sweep import DEFAULT_ALGOS, DEFAULT_SIZES, plan_calls, sweep_collectives
from upn512.bench.testbed import ESTIMATE
from upn512.cli import options
from upn512.cli.arguments import collective, fabric, sweep
from upn512.cli.printing import progress
from upn512.cli.report import Report
from upn512.host.collectives.call import SYMMETRIC, Algo, Collective
from upn512.workloads.values import format_size

_COLUMNS = {
    "size": "size (B)",
    "count": "count",
    "dtype": "type",
    "redop": "redop",
    "root": "root",
    "algo": "algo",
    "time_us": "time (us)",
    "algbw": "algbw (GB/s)",
    "busbw": "busbw (GB/s)",
    "wrong": "#wrong",
    "cycles": "cycles",
    "wire_bytes": "wire (B)",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--collectives",
        "--collective",
        type=options.list_of(options.choice(*map(str, SYMMETRIC))),
        default=["all-reduce"],
        metavar="NAME,...",
        help="default all-reduce",
    )
    add(
        "--algos",
        "--algo",
        type=options.list_of(options.choice(*map(str, Algo))),
        default=DEFAULT_ALGOS,
        metavar="NAME,...",
        help="of switch, pull, ring, direct, hierarchical and auto (default switch, ring and direct)",
    )
    add(
        "--sizes",
        "--size",
        type=options.list_of(options.size),
        default=DEFAULT_SIZES,
        metavar="BYTES,...",
        help="each rank's larger buffer, rounded down to whole blocks (default 256 to 256KiB)",
    )
    collective.add_operand_options(parser)
    fabric.add_group_options(parser)
    fabric.add_fabric_options(parser, ("rtl", "model", ESTIMATE))
    fabric.add_tier_options(parser)
    fabric.add_xpu_options(parser)
    sweep.add_compare_option(parser, ("model", ESTIMATE))
    sweep.add_file_options(parser)


def run(args: Namespace) -> Report:
    testbed = fabric.testbed_from(args, collective.config_from(args))
    sweep.check_file_options(args)
    calls = plan_calls(
        testbed.config.xpus,
        map(Collective, args.collectives),
        args.sizes,
        list(map(Algo, args.algos)),
        dtype=collective.default_dtype(args, testbed.config),
        op=args.op,
        saturate=args.saturate,
        root=args.root,
        priority=args.priority,
        out_dtype=args.out_dtype,
    )
    with progress("collectives", len(calls)) as update:
        rows = sweep_collectives(testbed, calls, sweep.compared(args), update)
    if args.plot:
        _plot(args, rows, str(testbed))
    tables = [
        f"{kind}\n{sweep.gain_table(args, list(some), _COLUMNS, _case)}"
        for kind, some in groupby(rows, key=lambda row: row["collective"])
    ]
    return sweep.report(args, testbed, rows, [str(testbed), *tables])


def _case(row: Row) -> str:
    return f"at {format_size(row['size'])}"


def _plot(args: Namespace, rows: list[Row], title: str) -> None:
    kinds = list(dict.fromkeys(row["collective"] for row in rows))
    curves: dict[str, list[Row]] = {}
    for row in rows:
        curves.setdefault(
            f"{row['collective']}, {row['algo']}" if len(kinds) > 1 else row["algo"], []
        ).append(row)
    series = [
        Series(label, [row["size"] for row in points], [row["algbw"] for row in points])
        for label, points in curves.items()
    ]
    heading = f"{', '.join(kinds)}\n{title}"
    log = any(row["size"] for row in rows)
    save_plot(args.plot, series, title=heading, xlabel="bytes on each rank", ylabel="algbw, GB/s", xlog=log)
