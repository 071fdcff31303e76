"""Running one job, in whichever process the runner gave it to."""

import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cocotb_tools.config as cocotb_config

from upn512.protocol import RunError
from upn512.tools import cache_root, run_tool, tool_env
from upn512.tools.libpython import require_libpython
from upn512.verif.kit.bench import Bench

from . import build, catalog, commercial, lines
from .assertions import failed_assertions
from .checks import run_check
from .filelist import FileList
from .job import JOB_FILE, RECORDS_FILE, Case, Job, Options, Outcome, Start
from .views import write_bench_view

_START_SECONDS = 120
_ENTRY_MODULE = "upn512.verif.regression.entry"
_TOOLS = {"verilator": "verilator", "icarus": "iverilog"}


@dataclass
class JobResult:
    """The outcomes of a job's cases, and the lines of Verilog that they reached."""

    outcomes: list[Outcome] = field(default_factory=list)
    points: lines.Points = field(default_factory=lines.Points)


def execute(job: Job) -> JobResult:
    """Run every case of a job; with `fail_fast`, up to the first that fails."""
    if not job.cases[0].simulator:
        return JobResult([run_check(case) for case in job.cases])
    result = JobResult()
    try:
        # A simulator that stops takes only its current case with it: the rest get a new one.
        while remaining := job.cases[len(result.outcomes) :]:
            _simulate(remaining, job.options, result)
            if job.options.fail_fast and not all(outcome.passed for outcome in result.outcomes):
                break
    except RunError as error:
        remaining = job.cases[len(result.outcomes) :]
        result.outcomes += [Outcome(case, "the build failed", str(error), error=True) for case in remaining]
    return result


def _simulate(cases: Sequence[Case], options: Options, result: JobResult) -> None:
    """Start a simulator once, and add at least one outcome."""
    first = cases[0]
    assert first.config is not None
    bench = catalog.find(first.test, options.modules).bench
    files = build.files_of(bench, first.config, options.verilog)
    assert files.top is not None
    options.out.mkdir(parents=True, exist_ok=True)
    log = options.out / f"{first.label}.log"
    with tempfile.TemporaryDirectory(prefix="upn-regress-") as scratch:
        folder, env = Path(scratch), _environment(files.top, first.simulator)
        command = _command(first, bench, files, options, folder)
        (folder / JOB_FILE).write_bytes(pickle.dumps(Job(tuple(cases), options)))
        death = ""
        try:
            run_tool(
                command, cwd=folder, env=env, log=log, timeout=_START_SECONDS + options.timeout * len(cases)
            )
        except RunError as error:
            death = str(error)
        outcomes = _judge(cases, list(_read_records(folder / RECORDS_FILE)), death, log, options.timeout)
        for outcome in outcomes:
            outcome.log = log
        product = commercial.PRODUCTS.get(first.simulator)
        if options.waves and (dump := folder / (product.waves if product else build.WAVES_FILE)).exists():
            outcomes[0].waves = waves = options.out / f"{first.label}{dump.suffix}"
            shutil.rmtree(waves, ignore_errors=True)  # Xcelium's waves are a folder
            shutil.move(dump, waves)
            if not product:
                write_bench_view(waves, bench, first.config, outcomes[0], files.top)
        if (folder / build.COVERAGE_FILE).exists() and all(outcome.passed for outcome in outcomes):
            result.points.update(lines.read_points(folder / build.COVERAGE_FILE, bench.name))
    result.outcomes += outcomes


def _command(case: Case, bench: Bench, files: FileList, options: Options, folder: Path) -> list[str]:
    if case.simulator == "icarus":
        return build.icarus_command(files, waves=options.waves)
    if case.simulator == "verilator":
        return build.verilator_command(
            files,
            waves=options.waves,
            line_coverage=options.line_coverage,
            seed=case.seed,
            backdoor=bench.backdoor or bool(case.config and case.config.ecc),
        )
    return commercial.command(case.simulator, files, _ENTRY_MODULE, folder, waves=options.waves)


def _judge(
    cases: Sequence[Case], records: list[Start | Outcome], death: str, log: Path, timeout: float
) -> list[Outcome]:
    """The outcome of each case that began, from its record, the way the simulator ended, and its log."""
    text = log.read_text(errors="replace")
    ending = death or "\n  ".join(
        ["the simulator ended without a verdict; its log ends:", *text.splitlines()[-15:]]
    )
    starts = [record for record in records if isinstance(record, Start)]
    outcomes = [record for record in records if isinstance(record, Outcome)]
    if not starts:
        return [Outcome(case, "the simulator did not start", ending, error=True) for case in cases]
    if len(outcomes) < len(starts) or (death and outcomes[-1].passed):
        last = len(starts) - 1
        # The first is how Python's watchdog thread announces itself.
        if "\nTimeout (" in f"\n{text}" or "did not finish in" in death:
            cause, ending = "the test timed out", f"no verdict after {timeout:g} s; see {log}"
        else:
            cause = "the simulator died"
        outcomes[last:] = [Outcome(cases[last], cause, ending, error=True)]
    # Backwards, so that the first assertion of a case names its failure.
    for failed in reversed(failed_assertions(text, cases[0].simulator)):
        index = max((index for index, start in enumerate(starts) if start.time < failed.time), default=0)
        outcome, start = outcomes[index], starts[index]
        outcome.cause, outcome.message = failed.cause, failed.message(*start)
        outcome.cycles, outcome.error = failed.cycle(*start), False
    return outcomes


def _read_records(path: Path) -> Iterator[Start | Outcome]:
    if not path.exists():
        return
    with path.open("rb") as file:
        while True:
            try:
                yield pickle.load(file)
            except (EOFError, pickle.UnpicklingError):
                return


def _environment(top: str, simulator: str) -> dict[str, str]:
    env = tool_env(_TOOLS[simulator]) if simulator in _TOOLS else dict(os.environ)
    # Settings left from the user's own cocotb work would filter or steer these tests.
    env = {
        name: value
        for name, value in env.items()
        if not name.startswith(("COCOTB_", "GPI_", "PYTEST_")) and name not in ("WAVES", "GUI")
    }
    libraries = [str(cocotb_config.libs_dir), *filter(None, [env.get("LD_LIBRARY_PATH")])]
    if env.pop("PYTHONDONTWRITEBYTECODE", None):
        # Each simulator would compile every module again. The cache keeps the user's folders clean.
        env.setdefault("PYTHONPYCACHEPREFIX", str(cache_root() / "bytecode"))
    return env | {
        "GPI_USERS": f"{require_libpython()};{cocotb_config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(os.path.abspath(folder) for folder in sys.path),
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "COCOTB_TOPLEVEL": top,
        "TOPLEVEL_LANG": "verilog",
        "COCOTB_TEST_MODULES": _ENTRY_MODULE,
        "COCOTB_TRUST_INERTIAL_WRITES": str(int(simulator == "verilator")),
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "COCOTB_ANSI_OUTPUT": "0",
        "COCOTB_LOG_PREFIX": "{record.levelname:<8}",
        "OPENBLAS_NUM_THREADS": "1",
    }
