"""Run cocotb and pyuvm tests on the exported Verilog, or a suite of proofs or sweeps.

Writes report.html, junit.xml, logs and waves to the folder of --out.
"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from textwrap import indent

from upn512.cli import options
from upn512.cli.mutation import list_mutants, plan_mutants, run_mutants
from upn512.cli.printing import fields, note, table
from upn512.cli.report import Report
from upn512.protocol import InputError
from upn512.verif.regression import catalog, request
from upn512.verif.regression.job import DEFAULT_TIMEOUT, SIMULATORS, Options, Outcome
from upn512.verif.regression.runner import run_cases
from upn512.verif.report.summary import Summary, write_reports

_REPEATED = ("verilog", "top", "preset", "config", "ports", "width")
"""The options that the command which reproduces a failure needs too."""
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
        help="verilator (default) or icarus; questa, vcs or xcelium (untested); or several",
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
    add("--top", metavar="NAME", help="the top module of --verilog, if it is not the bench's own")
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
    if args.suite == catalog.MUTATION:
        plan = plan_mutants(args)
        return list_mutants(plan) if args.list else run_mutants(args, plan, _options(args))
    if args.count is not None:
        raise InputError("--count applies only to --suite mutation")
    # With nothing chosen, a listing shows every bench test.
    suite = args.suite or ("nightly" if args.list and not args.test else None)
    seeds, settings = range(args.seed, args.seed + args.seeds), options.settings_from(args)
    selection = catalog.Selection(suite, args.test, args.sim, seeds, args.variant, settings, args.module)
    cases, verilog = request.select(selection, args.verilog, args.top)
    if args.list:
        return _listing(catalog.describe(cases, args.module))
    run_options, jobs = replace(_options(args), verilog=verilog), request.processes(args.jobs, len(cases))
    request.prepare(run_options, {case.simulator for case in cases if case.simulator}, args.scheduler)
    note(f"Running {len(cases):,} cases. A design that has not been built yet takes up to a minute more.")
    results = run_cases(cases, run_options, jobs=jobs, scheduler=args.scheduler, notify=_announce)
    summary = write_reports(results, selection)
    return Report(summary.record(), _text(summary), summary.failure)


def _options(args: Namespace) -> Options:
    repeated = [("--module", path) for path in args.module]
    repeated += [(f"--{name}", getattr(args, name)) for name in _REPEATED]
    return Options(
        out=args.out.resolve(),
        waves=args.waves,
        line_coverage=args.line_coverage or args.suite == "nightly",
        fail_fast=args.fail_fast,
        timeout=args.timeout,
        modules=tuple(path.resolve() for path in args.module),
        arguments=tuple(str(word) for pair in repeated if pair[1] is not None for word in pair),
    )


def _listing(tests: list[catalog.Description]) -> Report:
    rows = [(test.name, test.suite, " ".join(test.variants), test.summary) for test in tests]
    headers = ("test", "suite", "variants", "checks that")
    suites = fields(catalog.SUITES.items())
    data = {
        "tests": [test.name for test in tests],
        "summaries": {test.name: test.summary for test in tests},
        "suites": list(catalog.SUITES),
    }
    return Report(data, f"{table(headers, rows)}\n\nSuites:\n{indent(suites, '  ')}")


def _announce(outcome: Outcome) -> None:
    note(f"{'pass' if outcome.passed else 'FAIL'}  {outcome.case.label}  ({outcome.seconds:.1f} s)")


def _text(summary: Summary) -> str:
    results, coverage = summary.results, summary.coverage
    blocks = []
    for cause, (first, *others) in results.failures.items():
        lines = [f"{first.case.label}: {first.message}", f"reproduce: {first.command(results.options)}"]
        if others:
            labels = [outcome.case.label for outcome in others[:_OTHERS_SHOWN]]
            lines.append(f"also: {', '.join(labels)}{', ...' * (len(others) > _OTHERS_SHOWN)}")
        blocks.append(f"{cause} ({1 + len(others)})\n" + indent("\n".join(lines), "  "))
    hit = len(coverage.bins) - len(coverage.holes)
    totals: list[tuple[str, object]] = [
        ("passed", results.passed),
        ("failed", results.failed),
        ("comparisons", sum(outcome.comparisons for outcome in results.outcomes)),
        ("planned bins", f"{hit} of {len(coverage.bins)} ({coverage.bin_fraction:.1%})"),
    ]
    if coverage.line_fraction is not None:
        totals.append(
            ("lines", f"{coverage.lines_hit} of {len(coverage.lines)} ({coverage.line_fraction:.1%})")
        )
    totals += [("waves", outcome.waves) for outcome in results.outcomes if outcome.waves]
    totals.append(("report", summary.page))
    return "\n\n".join([*blocks, fields(totals)])
