"""Saturate the crossbar with unicast frames, with link retry and credits on, and check every frame."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import asdict, astuple

from upn512.bench.plot import Series, save_plot
from upn512.bench.traffic import PATTERNS, TrafficResult, sweep_traffic
from upn512.cli import options
from upn512.cli.arguments import fabric, sweep
from upn512.cli.printing import progress, table
from upn512.cli.report import Report

_HEADERS = ("frame bytes", "throughput", "slowest output", "frames", "lost", "idle latency", "cycles")


def add_arguments(parser: ArgumentParser) -> None:
    fabric.add_fabric_options(parser)
    add = parser.add_argument
    add("--pattern", type=options.choice(*PATTERNS), default="uniform", help=f"{', '.join(PATTERNS)}")
    add(
        "--frame-bytes",
        type=options.list_of(options.size),
        default=[1024],
        metavar="N,...",
        help="with the FCS (default 1024)",
    )
    add("--cycles", type=options.count, metavar="N", help="to measure over (default: about 600 frames)")
    add("--cut-through", action=BooleanOptionalAction, default=True, help="on by default")
    sweep.add_file_options(parser)


def run(args: Namespace) -> Report:
    testbed = fabric.testbed_from(args)
    sweep.check_file_options(args)
    with progress("traffic", 100, "%") as update:
        results = sweep_traffic(
            testbed,
            args.pattern,
            args.frame_bytes,
            cycles=args.cycles,
            cut_through=args.cut_through,
            progress=lambda done: update(int(100 * done / len(args.frame_bytes))),
        )

    mode = "cut-through" if args.cut_through else "store and forward"
    title = f"{testbed}; {args.pattern}, {mode}"
    rows = [{"engine": args.engine, "pattern": args.pattern, **asdict(result)} for result in results]
    sweep.write_rows(args, testbed, rows)
    if args.plot:
        _plot(args, results, title)
    text = table((*_HEADERS, "cycles/s", "bottleneck"), map(astuple, results))
    lost = sum(result.lost for result in results)
    # With several sizes, the summary is that of the one with the least throughput.
    data = {
        **testbed.summary(),
        "pattern": args.pattern,
        "cut_through": args.cut_through,
        **asdict(min(results, key=lambda result: result.throughput)),
        "lost": lost,
        "points": results,
    }
    legend = "Throughput is a fraction of line rate; latency is in cycles, from pin to pin."
    return Report(data, f"{title}\n\n{text}\n\n{legend}", f"{lost:,} frames were lost" if lost else None)


def _plot(args: Namespace, results: list[TrafficResult], title: str) -> None:
    ordered = sorted(results, key=lambda result: result.frame_bytes)
    sizes = [result.frame_bytes for result in ordered]
    series = [
        Series("mean of the outputs", sizes, [result.throughput for result in ordered]),
        Series("slowest output", sizes, [result.slowest_output for result in ordered]),
    ]
    save_plot(args.plot, series, title=title, xlabel="frame bytes", ylabel="fraction of line rate", xlog=True)
