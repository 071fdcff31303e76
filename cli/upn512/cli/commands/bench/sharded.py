"""Time a reduce-scatter beside an all-gather, as in sharded training.

Each runs in its own group of all ports. Through the switch they fill opposite directions of every link.

  upn bench sharded --preset 100g
  upn bench sharded --preset 400g --sizes 8MiB --engine model
"""

from argparse import ArgumentParser, Namespace

from upn512.bench.plot import Series, save_plot
from upn512.bench.sharded import ALGOS, sweep_sharded
from upn512.cli import options
from upn512.cli.arguments import fabric, sweep
from upn512.cli.printing import progress
from upn512.cli.report import Report
from upn512.workloads.values import format_size

_COLUMNS = {
    "size": "size (B)",
    "algo": "algo",
    "time_us": "time (us)",
    "wrong": "#wrong",
    "cycles": "cycles",
    "wire_bytes": "wire (B)",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--sizes",
        "--size",
        type=options.list_of(options.size),
        default=[1 << 20],
        metavar="BYTES,...",
        help="each rank's larger buffer in both, rounded down to whole blocks (default 1MiB)",
    )
    fabric.add_fabric_options(parser)
    sweep.add_compare_option(parser, ("model",))
    sweep.add_file_options(parser)


def run(args: Namespace) -> Report:
    testbed, sizes = fabric.testbed_from(args), sorted(set(args.sizes))
    sweep.check_file_options(args)
    with progress("sharded", len(sizes) * len(ALGOS)) as update:
        rows = sweep_sharded(testbed, sizes, sweep.compared(args), update)
    if args.plot:
        series = [
            Series(str(algo), sizes, [row["time_us"] for row in rows if row["algo"] == algo])
            for algo in ALGOS
        ]
        title = f"reduce-scatter beside all-gather\n{testbed}"
        save_plot(args.plot, series, title=title, xlabel="bytes on each rank", ylabel="time, us")
    table = sweep.gain_table(args, rows, _COLUMNS, lambda row: f"at {format_size(row['size'])}")
    return sweep.report(args, testbed, rows, [str(testbed), table])
