"""Saturate the crossbar with unicast frames, with link retry and credits on, and check every frame."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import asdict, astuple, fields

from upn512.bench.plot import Series, save_plot
from upn512.bench.traffic import PATTERNS, TrafficResult, check_traffic, run_traffic
from upn512.cli import options
from upn512.cli.printing import progress, table, write_csv
from upn512.cli.report import Report
from upn512.cli.workloads.fabric import (
    add_fabric_options,
    check_fabric_options,
    describe_fabric,
    fabric_data,
    open_cluster,
)
from upn512.cli.workloads.sweep import check_sweep_options
from upn512.protocol import InputError

_HEADERS = ("frame bytes", "throughput", "slowest output", "frames", "lost", "idle latency", "cycles")


def add_arguments(parser: ArgumentParser) -> None:
    add_fabric_options(parser)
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
    add("--csv", type=options.path, metavar="FILE", help="write the table")
    add("--plot", type=options.path, metavar="FILE", help="write a .png, .svg or .pdf")


def run(args: Namespace) -> Report:
    config = options.config_from(args)
    check_fabric_options(args)
    if args.planes != 1:
        raise InputError(f"the load test drives one switch, so --planes must be 1, not {args.planes}")
    for size in args.frame_bytes:
        check_traffic(config, size, args.cycles)
    check_sweep_options(args)

    results: list[TrafficResult] = []
    for size in args.frame_bytes:
        with (
            open_cluster(args, config, cut_through=args.cut_through) as cluster,
            progress(f"{size} B", unit="cycles") as update,
        ):
            choices = {"cycles": args.cycles, "seed": args.seed, "progress": update}
            results.append(run_traffic(cluster.fabric, args.pattern, size, **choices))

    mode = "cut-through" if args.cut_through else "store and forward"
    title = f"{describe_fabric(args, config)}; {args.pattern}, {mode}"
    if args.csv:
        names = ["engine", "pattern", *(field.name for field in fields(TrafficResult))]
        write_csv(args.csv, names, [(args.engine, args.pattern, *astuple(result)) for result in results])
    if args.plot:
        _plot(args, results, title)
    text = table((*_HEADERS, "cycles/s", "bottleneck"), map(astuple, results))
    lost = sum(result.lost for result in results)
    # With several sizes, the summary is that of the one with the least throughput.
    data = {
        "engine": args.engine,
        **fabric_data(args, config),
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
