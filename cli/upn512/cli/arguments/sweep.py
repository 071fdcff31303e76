"""What the sweeps share: their output files, and the words that go under their tables."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence

from upn512.bench.comparison import BASELINES, Row
from upn512.bench.plot import check_plot_path
from upn512.bench.testbed import Testbed
from upn512.cli import options
from upn512.cli.printing import table, write_csv
from upn512.cli.report import Report
from upn512.host.collectives.call import Algo
from upn512.protocol import InputError
from upn512.workloads.access import check_writable

GAIN_COLUMNS = {
    "speedup": "speedup",
    "speedup_vs_best": "vs best",
    "bandwidth_limit": "limit",
    "bottleneck": "bottleneck",
}
_REASONS = {
    "latency": "latency is the reason: the baseline pays more for its steps, round trips and headers",
    "replays": "latency is the reason: the baseline waits for link replays",
}


def add_file_options(parser: ArgumentParser) -> None:
    """Add `--csv` and `--plot`, which `check_file_options` checks."""
    add = parser.add_argument_group("files").add_argument
    add("--csv", type=options.path, metavar="FILE", help="write the table")
    add("--plot", type=options.path, metavar="FILE", help="write a .png, .svg or .pdf")


def add_compare_option(parser: ArgumentParser, engines: Sequence[str]) -> None:
    """Add `--compare`, which `compared` reads."""
    parser.add_argument(
        "--compare",
        type=options.list_of(options.choice(*engines)),
        default=[],
        metavar="ENGINE,...",
        help=f"also give the error in time of {' or '.join(engines)}, against --engine",
    )


def compared(args: Namespace) -> list[str]:
    """The other engines, once each."""
    return list(dict.fromkeys(getattr(args, "compare", ())))


def check_file_options(args: Namespace) -> None:
    """Refuse outputs that cannot be written before the sweep, not after."""
    for path in filter(None, (args.csv, args.plot)):
        check_writable(path)
    if args.plot:
        check_plot_path(args.plot)
        if args.csv and args.csv.resolve() == args.plot.resolve():
            raise InputError(f"--csv and --plot name the same file, {args.csv}")


def gain_table(
    args: Namespace, rows: Sequence[Row], columns: Mapping[str, str], case: Callable[[Row], str]
) -> str:
    """The rows, then where the switch loses and where it gains more than bandwidth explains.

    `case` names the work that a row did, as in "at 4 KiB".
    """
    others, columns = compared(args), {**columns, **GAIN_COLUMNS}
    cells = [
        [*(row[key] for key in columns), *(f"{row[f'{engine}_error']:+.1%}" for engine in others)]
        for row in rows
    ]
    lines = [table([*columns.values(), *others], cells)]
    if contests := [row for row in rows if row["algo"] == Algo.SWITCH and row["speedup_vs_best"] is not None]:
        losses = [
            f"{case(row)} ({row['best_baseline']} takes {row['speedup_vs_best']:.2f} of its time)"
            for row in contests
            if row["speedup_vs_best"] <= 1
        ]
        lines.append(
            f"The switch does not win {', '.join(losses)}." if losses else "The switch wins in every case."
        )
    for reason, words in _REASONS.items():
        beaten: dict[str, dict[str, None]] = {}
        for row in rows:
            if row["above_limit"] == reason:
                baseline = row["algo"] if row["algo"] in BASELINES else row["best_baseline"]
                beaten.setdefault(baseline, {})[case(row)] = None
        if beaten:
            cases = "; ".join(f"over {baseline} {', '.join(where)}" for baseline, where in beaten.items())
            lines += [f"The gain is above the bandwidth limit {cases}.", f"There, {words}."]
    return "\n".join(lines)


def write_rows(args: Namespace, testbed: Testbed, rows: Sequence[Row]) -> None:
    """Write the CSV if one was asked for. Each row ends with the link's rate and delay."""
    if args.csv:
        write_csv(
            args.csv, [*rows[0], *testbed.link], [[*row.values(), *testbed.link.values()] for row in rows]
        )


def report(
    args: Namespace, testbed: Testbed, rows: Sequence[Row], parts: Sequence[str], **more: object
) -> Report:
    """Write the CSV, and put the other engines' errors under the text. `more` adds keys to the JSON."""
    write_rows(args, testbed, rows)
    lines = list(parts)
    for engine in compared(args):
        errors = [abs(row[f"{engine}_error"]) for row in rows]
        mean = sum(errors) / len(errors)
        lines.append(f"Error of the {engine}: {mean:.1%} on average, {max(errors):.1%} at most.")
    wrong = sum(row["wrong"] or 0 for row in rows)
    failure = f"{wrong:,} elements differ from the reference" if wrong else None
    data = {**testbed.summary(), "slots": testbed.group_slots, **more, "rows": rows}
    return Report(data, "\n\n".join(lines), failure)
