"""Run cocotb and pyuvm tests on the exported Verilog, or a suite of proofs or sweeps.

Writes report.html, junit.xml, logs and waves to the folder of --out.
"""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from textwrap import indent

from upn512.cli import options
from upn512.cli.mutation import list_mutants, plan_mutants, run_mutants
from upn512.cli.printing import fields, note, table
from upn512.cli.report import Report
from upn512.protocol import InputError
from upn512.tools import write_atomically
from upn512.verif.regression import catalog
from upn512.verif.regression.filelist import MAX_LIST_BYTES, read_file_list
from upn512.verif.regression.job import DEFAULT_TIMEOUT, SIMULATORS, Case, Options, Outcome
from upn512.verif.regression.runner import Results, run_cases
from upn512.verif.report.coverage import Coverage
from upn512.verif.report.junit import junit_xml
from upn512.verif.report.page import html_page
from upn512.workloads.access import check_writable, decode, reading

MAX_JOBS = 1024
_OTHERS_SHOWN = 6


def add_arguments(parser: ArgumentParser) -> None:
    names = options.list_of(str.strip)
    suites = "; ".join(f"{name}: {summary}" for name, summary in catalog.SUITES.items())
    add = parser.add_argument_group("what to run").add_argument
    add("--suite", type=options.choice(*catalog.SUITES), metavar="NAME", help=f"{suites} (default smoke)")
    add(
        "--test",
        type=names,
        action="extend",
        default=[],
        metavar="NAME",
        help="tests or benches; * is a wildcard",
    )
    simulators = options.list_of(options.choice(*SIMULATORS))
    add(
        "--sim",
        type=simulators,
        default=["verilator"],
        metavar="NAME",
        help="verilator (default), icarus, or both",
    )
    add(
        "--variant",
        type=names,
        default=[],
        metavar="NAME",
        help="named configurations, in place of each test's",
    )
    add("--seeds", type=options.count, default=1, metavar="N", help="run N seeds, counting up from --seed")
    add("--count", type=options.count, metavar="N", help="mutants for the mutation suite (default 200)")
    add("--module", type=options.path, action="append", default=[], metavar="FILE.py", help="more tests")
    add("--verilog", type=options.path, metavar="files.f", help="test this Verilog in place of the generated")
    add("--list", action="store_true", help="list the tests, and run nothing")
    options.add_seed_option(parser)
    options.add_config_options(parser)
    add = parser.add_argument_group("how to run").add_argument
    add("--waves", action="store_true", help="write an FST file for each case")
    add("--line-coverage", action="store_true", help="measure line coverage, as nightly does")
    add("--fail-fast", action="store_true", help="stop at the first failure")
    add(
        "--timeout",
        type=options.number,
        default=DEFAULT_TIMEOUT,
        metavar="S",
        help="for one test (%(default)g)",
    )
    add("--jobs", type=options.count, metavar="N", help="local processes (default: one for each core)")
    add("--scheduler", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")
    add(
        "--out", type=options.path, default=Path("build/regress"), metavar="DIR", help="(default %(default)s)"
    )


def run(args: Namespace) -> Report:
    _check_limits(args)
    if args.suite == catalog.MUTATION:
        plan = plan_mutants(args)
        return list_mutants(plan) if args.list else run_mutants(args, plan, _options(args, []))
    if args.count is not None:
        raise InputError("--count applies only to --suite mutation")
    # With nothing chosen, a listing shows every bench test.
    suite = args.suite or ("nightly" if args.list and not args.test else None)
    seeds, settings = range(args.seed, args.seed + args.seeds), options.settings_from(args)
    cases = catalog.select(
        catalog.Selection(suite, args.test, args.sim, seeds, args.variant, settings, args.module)
    )
    if args.list:
        return _listing(cases, args.module)
    run_options = _options(args, cases)
    jobs = min(args.jobs or len(os.sched_getaffinity(0)), len(cases))
    note(f"Running {len(cases):,} cases. A design that has not been built yet takes up to a minute more.")
    results = run_cases(cases, run_options, jobs=jobs, scheduler=args.scheduler, notify=_announce)
    coverage = Coverage.of(results)
    failure = None
    if not results.outcomes:
        failure = "no test ran"
    elif results.failed:
        failure = f"{results.failed} of {len(results.outcomes)} cases failed"
    elif suite == "nightly" and not (args.test or args.variant or settings):
        failure = coverage.shortfall()
    title = f"upn512 regression: {suite or ', '.join(args.test) or 'smoke'}"
    write_atomically(run_options.out / "junit.xml", junit_xml(results))
    write_atomically(run_options.out / "report.html", html_page(title, results, coverage, failure))
    return Report(_data(results, coverage), _text(results, coverage), failure)


def _check_limits(args: Namespace) -> None:
    for name, high in (("seeds", catalog.MAX_CASES), ("jobs", MAX_JOBS)):
        if (value := getattr(args, name)) is not None and not 1 <= value <= high:
            raise InputError(f"--{name} must be from 1 to {high:,}, not {value}")
    if not 0 < args.timeout <= 1e6:
        raise InputError(f"--timeout must be above 0 and at most a million seconds, not {args.timeout:g}")


def _options(args: Namespace, cases: list[Case]) -> Options:
    verilog = read_file_list(args.verilog, _read_list).sources if args.verilog else ()
    if verilog and len({(case.bench, case.config) for case in cases}) > 1:
        raise InputError("--verilog holds one design: choose one bench with --test, and one --variant")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {args.out}: {error.strerror}") from error
    check_writable(args.out / "report.html")
    repeated = [("--module", path) for path in args.module]
    repeated += [
        (f"--{name}", getattr(args, name)) for name in ("verilog", "preset", "config", "ports", "width")
    ]
    return Options(
        out=args.out.resolve(),
        waves=args.waves,
        line_coverage=args.line_coverage or args.suite == "nightly",
        fail_fast=args.fail_fast,
        timeout=args.timeout,
        modules=tuple(path.resolve() for path in args.module),
        verilog=verilog,
        arguments=tuple(str(word) for pair in repeated if pair[1] is not None for word in pair),
    )


def _read_list(path: Path) -> str:
    with reading(path, MAX_LIST_BYTES) as file:
        return decode(file.read())


def _listing(cases: list[Case], modules: list[Path]) -> Report:
    known = catalog.tests(modules)
    rows = [
        (name, test.suite, " ".join(test.variants), test.summary)
        if (test := known.get(name))
        else (name, name.partition(".")[0], "", "")
        for name in dict.fromkeys(case.test for case in cases)
    ]
    headers = ("test", "suite", "variants", "checks that")
    suites = fields(catalog.SUITES.items())
    data = {"tests": [row[0] for row in rows], "suites": list(catalog.SUITES)}
    return Report(data, f"{table(headers, rows)}\n\nSuites:\n{indent(suites, '  ')}")


def _announce(outcome: Outcome) -> None:
    note(f"{'pass' if outcome.passed else 'FAIL'}  {outcome.case.label}  ({outcome.seconds:.1f} s)")


def _data(results: Results, coverage: Coverage) -> dict[str, object]:
    cases = [
        {
            **{name: getattr(outcome.case, name) for name in ("test", "variant", "simulator", "seed")},
            **{
                name: getattr(outcome, name)
                for name in ("passed", "cycles", "comparisons", "figures", "waves")
            },
        }
        for outcome in results.outcomes
    ]
    failures = [
        {
            "cause": cause,
            "cases": [outcome.case.label for outcome in outcomes],
            "message": outcomes[0].message,
            "command": outcomes[0].command(results.options),
        }
        for cause, outcomes in results.failures.items()
    ]
    return {
        "passed": results.passed,
        "failed": results.failed,
        "coverage": coverage.bin_fraction,
        "line_coverage": coverage.line_fraction,
        "holes": coverage.holes,
        "failures": failures,
        "cases": cases,
        "report": results.options.out / "report.html",
        "junit": results.options.out / "junit.xml",
    }


def _text(results: Results, coverage: Coverage) -> str:
    blocks = []
    for cause, (first, *others) in results.failures.items():
        lines = [f"{first.case.label}: {first.message}", f"reproduce: {first.command(results.options)}"]
        if others:
            labels = [outcome.case.label for outcome in others[:_OTHERS_SHOWN]]
            lines.append(f"also: {', '.join(labels)}{', ...' * (len(others) > _OTHERS_SHOWN)}")
        blocks.append(f"{cause} ({1 + len(others)})\n" + indent("\n".join(lines), "  "))
    hit = len(coverage.bins) - len(coverage.holes)
    summary: list[tuple[str, object]] = [
        ("passed", results.passed),
        ("failed", results.failed),
        ("comparisons", sum(outcome.comparisons for outcome in results.outcomes)),
        ("planned bins", f"{hit} of {len(coverage.bins)} ({coverage.bin_fraction:.1%})"),
    ]
    if coverage.line_fraction is not None:
        summary.append(
            ("lines", f"{coverage.lines_hit} of {len(coverage.lines)} ({coverage.line_fraction:.1%})")
        )
    summary += [("waves", outcome.waves) for outcome in results.outcomes if outcome.waves]
    summary.append(("report", results.options.out / "report.html"))
    return "\n\n".join([*blocks, fields(summary)])
