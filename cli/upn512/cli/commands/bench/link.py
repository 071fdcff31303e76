"""Measure a link's goodput against its bit error rate, beside a formula for go-back-N."""

from argparse import ArgumentParser, Namespace
from dataclasses import astuple, fields

from upn512.bench.link import LinkPoint, check_link_bench, frame_loss, go_back_n, measure_goodput
from upn512.bench.plot import Series, check_plot_path, save_plot
from upn512.cli import options
from upn512.cli.printing import note, progress, table, write_csv
from upn512.cli.report import Report
from upn512.engine.factory import ENGINES, check_fabric, open_fabric
from upn512.engine.media import DEFAULT_CLOCK_MHZ, MEDIA
from upn512.engine.sizing import sizing_warnings
from upn512.protocol import SwitchConfig
from upn512.workloads.access import check_writable

_RATES = (0.0, 1e-7, 1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3)
_MOST_DEFAULT_LOSS = 0.7
_CURVE_POINTS = 200


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_options(parser)
    options.add_seed_option(parser)
    add = parser.add_argument
    add("--engine", type=options.choice(*ENGINES), default="rtl", help="rtl or model (default rtl)")
    add(
        "--ber",
        type=options.list_of(options.number),
        metavar="RATE,...",
        help=f"bit error rates after FEC (default: until {_MOST_DEFAULT_LOSS:.0%}% of frames fail)",
    )
    add("--frame-bytes", type=options.size, default=1024, metavar="N", help="with the FCS (default 1024)")
    add(
        "--frames",
        type=options.count,
        default=8000,
        metavar="N",
        help="delivered at each rate (default 8000)",
    )
    length = parser.add_mutually_exclusive_group().add_argument
    length("--link-delay", type=options.count, default=16, metavar="CYCLES", help="one way (default 16)")
    length("--medium", type=options.choice(*MEDIA), help=f"take the delay of {', '.join(MEDIA)}")
    add("--clock-mhz", type=options.number, default=DEFAULT_CLOCK_MHZ, metavar="MHZ", help="for --medium")
    add("--csv", type=options.path, metavar="FILE", help="write the table")
    add("--plot", type=options.path, metavar="FILE", help="write a .png, .svg or .pdf")


def run(args: Namespace) -> Report:
    config = options.config_from(args)
    delay = MEDIA[args.medium].link_delay(args.clock_mhz) if args.medium else args.link_delay
    check_fabric(engine=args.engine, link_delay=delay, seed=args.seed)
    for ber in args.ber or [0.0]:
        check_link_bench(config, args.frame_bytes, ber, args.frames)
    rates = args.ber or [ber for ber in _RATES if frame_loss(args.frame_bytes, ber) <= _MOST_DEFAULT_LOSS]
    for path in filter(None, (args.csv, args.plot)):
        check_writable(path)
    if args.plot:
        check_plot_path(args.plot)
    warnings = sizing_warnings(config, delay)
    for warning in warnings:
        note(f"warning: {warning}")

    points: list[LinkPoint] = []
    with progress("frames", len(rates) * args.frames) as update:
        for ber in rates:
            with open_fabric(config, engine=args.engine, link_delay=delay, seed=args.seed) as fabric:
                point = measure_goodput(
                    fabric,
                    args.frame_bytes,
                    ber,
                    args.frames,
                    lambda done: update(len(points) * args.frames + done),
                )
            points.append(point)

    title = f"{args.engine}: {args.frame_bytes}-byte frames, width {config.width}, link delay {delay}"
    names = [field.name for field in fields(LinkPoint)]
    if args.csv:
        write_csv(args.csv, ["engine", *names], [(args.engine, *astuple(point)) for point in points])
    if args.plot:
        _plot(args, config, delay, points, title)
    worst = max(abs(point.deviation) for point in points)
    rows = [
        (
            p.ber,
            round(p.frame_loss, 4),
            p.goodput,
            p.formula,
            round(100 * p.deviation, 1) or 0,
            p.replays,
            p.timeouts,
        )
        for p in points
    ]
    headers = ("bit error rate", "frames damaged", "goodput", "formula", "deviation %", "replays", "timeouts")
    verdict = f"Goodput is a fraction of line rate, within {worst:.1%} of the formula."
    data = {
        "engine": args.engine,
        "ports": config.ports,
        "width": config.width,
        "link_delay": delay,
        "frame_bytes": args.frame_bytes,
        "frames": args.frames,
        "seed": args.seed,
        "points": points,
        "worst_deviation": worst,
        "warnings": warnings,
    }
    return Report(data, f"{title}\n\n{table(headers, rows)}\n\n{verdict}")


def _plot(args: Namespace, config: SwitchConfig, delay: int, points: list[LinkPoint], title: str) -> None:
    # A logarithmic axis has no place for a rate of 0, unless that is all there is.
    shown = [point for point in points if point.ber] or points
    low, high = min(point.ber for point in shown), max(point.ber for point in shown)
    rates = [
        low * (high / low) ** (step / _CURVE_POINTS) if low else 0.0 for step in range(_CURVE_POINTS + 1)
    ]
    formula = [go_back_n(config, delay, args.frame_bytes, ber) for ber in rates]
    series = [
        Series("go-back-N with timeouts", rates, formula, "line"),
        Series(args.engine, [point.ber for point in shown], [point.goodput for point in shown], "points"),
    ]
    ylabel = "goodput, fraction of line rate"
    save_plot(args.plot, series, title=title, xlabel="bit error rate after FEC", ylabel=ylabel, xlog=low > 0)
