"""Time a mixture-of-experts layer through the switch and by unicast.

`bound` is the time that the busiest link needs for its payload alone, with that algorithm. `speedup`
is the row's time over that of `switch`. The baseline sends a token once to each rank that needs it.

  upn bench moe
  upn bench moe --ports 16 --tokens 64 --routing uniform
"""

from argparse import ArgumentParser, Namespace

from upn512.bench.comparison import Row
from upn512.bench.moe import ALGOS, sweep_moe
from upn512.bench.plot import Series, save_plot
from upn512.cli.arguments import fabric, moe, sweep
from upn512.cli.printing import cell, progress
from upn512.cli.report import Report
from upn512.host.moe.routing import PATTERNS

_COLUMNS = {
    "routing": "routing",
    "tokens": "tokens",
    "algo": "algo",
    "time_us": "time (us)",
    "algbw": "algbw (GB/s)",
    "wrong": "#wrong",
    "cycles": "cycles",
    "of_bound": "bound / time",
    "payload_bytes": "payload (B)",
    "wire_bytes": "wire (B)",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--routing",
        action="append",
        metavar="F",
        help="uniform, skewed, or a .npy or JSON Lines file; may be repeated (default both patterns)",
    )
    moe.add_layer_options(parser, several=True)
    fabric.add_group_options(parser)
    fabric.add_fabric_options(parser)
    fabric.add_tier_options(parser)
    fabric.add_xpu_options(parser)
    sweep.add_compare_option(parser, ("model",))
    sweep.add_file_options(parser)


def run(args: Namespace) -> Report:
    testbed = fabric.testbed_from(args)
    sweep.check_file_options(args)
    layers = [
        (source, moe.routing_from(args, source, testbed.config.xpus, count))
        for source in dict.fromkeys(args.routing or PATTERNS)
        for count in (sorted(set(args.tokens)) if args.tokens else [None])
    ]
    with progress("moe", len(layers) * len(ALGOS)) as update:
        rows = sweep_moe(
            testbed, layers, args.hidden, sweep.compared(args), update, overlap=not args.no_overlap
        )
    if args.plot:
        _plot(args, rows, str(testbed))
    routing = layers[0][1]
    shape = f"Tokens of {args.hidden:,} values, top {routing.choices} of {routing.experts} experts."
    parts = [f"{testbed}\n{shape}", sweep.gain_table(args, rows, _COLUMNS, _case)]
    return sweep.report(args, testbed, rows, parts, hidden=args.hidden)


def _case(row: Row) -> str:
    return f"with {cell(row['routing'])} routing of {row['tokens']} tokens"


def _plot(args: Namespace, rows: list[Row], title: str) -> None:
    curves: dict[str, list[Row]] = {}
    for row in rows:
        # Between two dollar signs, a file's name would be set as a formula.
        curves.setdefault(f"{row['algo']}, {row['routing']}".replace("$", r"\$"), []).append(row)
    series = [
        Series(label, [row["tokens"] for row in points], [row["time_us"] for row in points])
        for label, points in curves.items()
    ]
    save_plot(args.plot, series, title=f"moe\n{title}", xlabel="tokens on each rank", ylabel="time, us")
