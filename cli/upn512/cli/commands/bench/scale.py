"""Build the RTL from an empty cache at each radix, and run an all-reduce and an all-to-all on all ports."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from upn512.bench.scale import ALL_REDUCE_BYTES, ALL_TO_ALL_BYTES, ScalePoint, measure_scale
from upn512.cli import options
from upn512.cli.arguments import fabric, sweep
from upn512.cli.printing import note, table
from upn512.cli.report import Report
from upn512.workloads.access import check_writable
from upn512.workloads.values import format_size

_MIB = 1 << 20


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_options(parser)
    options.add_seed_option(parser)
    add = parser.add_argument
    add("--radices", type=options.list_of(options.count), metavar="N,...", help="several values of --ports")
    add("--csv", type=options.path, metavar="FILE", help="write the table")


def run(args: Namespace) -> Report:
    testbed = fabric.plain_testbed(args)
    base = testbed.config
    configs = [replace(base, ports=ports) for ports in args.radices or [base.ports]]
    if args.csv:
        check_writable(args.csv)
    points = []
    for config in configs:
        note(f"building and running {config.ports} ports")
        points.append(measure_scale(replace(testbed, config=config)))

    rows = [_row(point) for point in points]
    headers, cells = list(rows[0]), [list(row.values()) for row in rows]
    sweep.write_rows(args, testbed, rows)
    title = (
        f"rtl: ports of {testbed.rate}, link delay {testbed.link_delay}\n"
        f"{base.dtypes[0].label} all-reduce of {format_size(ALL_REDUCE_BYTES)} for each rank, "
        f"and all-to-all of {ALL_TO_ALL_BYTES} B for each pair"
    )
    wrong = sum(point.all_reduce.wrong + point.all_to_all.wrong for point in points)
    data = {
        "engine": "rtl",
        "width": base.width,
        **testbed.link,
        "wrong": wrong,
        "points": points,
    }
    failure = f"{wrong:,} elements differ from the reference" if wrong else None
    return Report(data, f"{title}\n\n{table(headers, cells)}", failure)


def _row(point: ScalePoint) -> dict[str, int]:
    return {
        "ports": point.ports,
        "build CPU s": round(point.build_cpu_seconds),
        "build MiB": point.build_peak_bytes // _MIB,
        "run MiB": point.all_to_all.peak_bytes // _MIB,
        "cycles/s": round(point.all_reduce.cycles_per_second),
        "all-reduce cycles": point.all_reduce.cycles,
        "all-to-all cycles": point.all_to_all.cycles,
        "wrong": point.all_reduce.wrong + point.all_to_all.wrong,
        "total s": round(point.seconds),
    }
