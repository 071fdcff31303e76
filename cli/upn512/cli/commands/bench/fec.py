"""Count the codewords that RS-FEC loses at each raw bit error rate, beside the formula.

upn bench fec --phy 25gbase-r --plot loss.png
"""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict, astuple

import numpy as np

from upn512.bench.fec import default_rates, fec_mode, sweep_codeword_loss
from upn512.bench.plot import Series, save_plot
from upn512.cli import options
from upn512.cli.arguments import fabric, sweep
from upn512.cli.printing import progress, table
from upn512.cli.report import Report
from upn512.engine.media import codeword_loss

_HEADERS = ("raw error rate", "codewords", "corrected", "failed", "loss", "formula", "deviation")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_options(parser)
    options.add_seed_option(parser)
    fabric.add_engine_option(parser)
    add = parser.add_argument
    add(
        "--raw-ber",
        type=options.list_of(options.number),
        metavar="P,...",
        help="default: up to a loss of 10%%",
    )
    add("--codewords", type=options.count, default=10_000, metavar="N", help="at each rate (default 10000)")
    sweep.add_file_options(parser)


def run(args: Namespace) -> Report:
    testbed = fabric.plain_testbed(args, args.engine)
    mode = fec_mode(testbed)
    sweep.check_file_options(args)
    rates = args.raw_ber or default_rates(mode)
    with progress("rates", len(rates)) as update:
        points = sweep_codeword_loss(testbed, rates, args.codewords, update)

    code = f"{mode.name}, RS({mode.codeword_symbols},514)"
    sweep.write_rows(args, testbed, [{"engine": args.engine, **asdict(point)} for point in points])
    if args.plot:
        curve, shown = np.linspace(min(rates), max(rates)).tolist(), [p for p in points if p.fec_failed]
        series = [
            Series(
                "independent errors", curve, [codeword_loss(ber, mode.correctable) for ber in curve], "line"
            ),
            Series(
                args.engine, [point.raw_ber for point in shown], [point.loss for point in shown], "points"
            ),
        ]
        save_plot(
            args.plot,
            series,
            title=code,
            xlabel="raw bit error rate",
            ylabel="codewords lost",
            ylog=bool(shown),
        )
    worst = max(abs(point.deviation) for point in points)
    rows = [(*astuple(point)[:-1], round(point.deviation, 1) or 0) for point in points]
    verdict = f"The failures are within {worst:.1f} standard deviations of the formula's."
    data = {"engine": args.engine, "phy": mode.name, "points": points, "worst_deviation": worst}
    return Report(data, f"{args.engine}: {code}\n\n{table(_HEADERS, rows)}\n\n{verdict}")
