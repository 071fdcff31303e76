"""What the sweeps of collectives and of MoE share: their output files, and comparing engines."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from upn512.bench.plot import check_plot_path
from upn512.cli import options
from upn512.cli.printing import write_csv
from upn512.protocol import InputError
from upn512.workloads.access import check_writable

Row = dict[str, Any]


def add_sweep_options(parser: ArgumentParser, engines: Sequence[str]) -> None:
    """Add `--compare`, `--csv` and `--plot`."""
    add = parser.add_argument_group("report").add_argument
    add(
        "--compare",
        type=options.list_of(options.choice(*engines)),
        default=[],
        metavar="ENGINE,...",
        help=f"also give the error in time of {' or '.join(engines)}, against --engine",
    )
    add("--csv", type=options.path, metavar="FILE", help="write the table")
    add("--plot", type=options.path, metavar="FILE", help="write a .png, .svg or .pdf")


def check_sweep_options(args: Namespace) -> None:
    """Refuse outputs that cannot be written before the sweep, not after."""
    for path in filter(None, (args.csv, args.plot)):
        check_writable(path)
    if args.plot:
        check_plot_path(args.plot)
        if args.csv and args.csv.resolve() == args.plot.resolve():
            raise InputError(f"--csv and --plot name the same file, {args.csv}")


def add_error(row: Row, engine: str, cycles: int) -> None:
    """Set another engine's time beside a row's own."""
    row[f"{engine}_cycles"] = cycles
    row[f"{engine}_error"] = cycles / row["cycles"] - 1 if row["cycles"] else 0.0


def error_summary(rows: Sequence[Row], engine: str) -> str:
    """How far off another engine was."""
    errors = [abs(row[f"{engine}_error"]) for row in rows]
    return f"Error of the {engine}: {sum(errors) / len(errors):.1%} on average, {max(errors):.1%} at most."


def error_cells(row: Row, engines: Sequence[str]) -> list[str]:
    return [f"{row[f'{engine}_error']:+.1%}" for engine in engines]


def save_rows(args: Namespace, rows: Sequence[Row]) -> None:
    """Write the CSV, if one was asked for."""
    if args.csv:
        write_csv(args.csv, list(rows[0]), [list(row.values()) for row in rows])


def failure_of(rows: Sequence[Row]) -> str | None:
    wrong = sum(row["wrong"] or 0 for row in rows)
    return f"{wrong:,} elements differ from the reference" if wrong else None
