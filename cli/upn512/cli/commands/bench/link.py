"""Measure a link's goodput against its bit error rate, beside a formula for go-back-N."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from upn512.bench.frames import check_frame_bytes
from upn512.bench.link import MOST_DEFAULT_LOSS, LinkPoint, default_rates, go_back_n, sweep_goodput
from upn512.bench.plot import Series, save_plot
from upn512.cli import options
from upn512.cli.arguments import fabric, sweep
from upn512.cli.printing import progress, table
from upn512.cli.report import Report
from upn512.engine.media import MEDIA
from upn512.protocol import SwitchConfig

_CURVE_POINTS = 200


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_options(parser)
    options.add_seed_option(parser)
    fabric.add_engine_option(parser)
    add = parser.add_argument
    add(
        "--ber",
        type=options.list_of(options.number),
        metavar="RATE,...",
        help=f"bit error rates after FEC (default: until {MOST_DEFAULT_LOSS:.0%}% of frames fail)",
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
    length("--link-delay", type=options.count, metavar="CYCLES", help=options.LINK_DELAY_HELP)
    length("--medium", type=options.choice(*MEDIA), help=f"take the delay of {', '.join(MEDIA)}")
    options.add_clock_option(parser)
    sweep.add_file_options(parser)


def run(args: Namespace) -> Report:
    testbed = fabric.plain_testbed(args, args.engine)
    config = testbed.config
    sweep.check_file_options(args)
    rates = args.ber or default_rates(check_frame_bytes(config, args.frame_bytes))
    with progress("frames", len(rates) * args.frames) as update:
        points = sweep_goodput(testbed, rates, args.frame_bytes, args.frames, update)

    title = f"{testbed}; {args.frame_bytes}-byte frames"
    sweep.write_rows(args, testbed, [{"engine": args.engine, **asdict(point)} for point in points])
    if args.plot:
        _plot(args, config, testbed.link_delay, points, title)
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
        **{key: value for key, value in testbed.summary().items() if key not in ("ber", "planes")},
        "frame_bytes": args.frame_bytes,
        "frames": args.frames,
        "points": points,
        "worst_deviation": worst,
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
