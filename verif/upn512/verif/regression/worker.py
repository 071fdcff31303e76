"""Running one job, in whichever process the runner gave it to."""

import os
import pickle
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cocotb_tools.config as cocotb_config
from find_libpython import find_libpython

from upn512.protocol import InputError, RunError
from upn512.tools import cache_root, run_tool, tool_env

from . import build, catalog, lines
from .job import JOB_FILE, OUTCOMES_FILE, Case, Job, Options, Outcome
from .views import write_bench_view

_START_SECONDS = 120


@dataclass
class JobResult:
    """The outcomes of a job's cases, and the lines of Verilog that they reached."""

    outcomes: list[Outcome] = field(default_factory=list)
    points: lines.Points = field(default_factory=lines.Points)


def execute(job: Job) -> JobResult:
    """Run every case of a job; with `fail_fast`, up to the first that fails."""
    if not job.cases[0].simulator:
        return JobResult([_check(case) for case in job.cases])
    result = JobResult()
    try:
        # A simulator that dies takes only its current case with it: the rest get a new one.
        while remaining := job.cases[len(result.outcomes) :]:
            _simulate(remaining, job.options, result)
            if job.options.fail_fast and not all(outcome.passed for outcome in result.outcomes):
                break
    except RunError as error:
        remaining = job.cases[len(result.outcomes) :]
        result.outcomes += [Outcome(case, "the build failed", str(error)) for case in remaining]
    return result


def _check(case: Case) -> Outcome:
    outcome, start = Outcome(case), time.monotonic()
    try:
        outcome.figures = dict(catalog.run_check(case.test, case.seed))
    except (RunError, InputError, AssertionError) as error:
        outcome.cause, outcome.message = f"a check of {case.bench} failed", str(error)
    except Exception as error:
        outcome.cause, outcome.message = f"a check raised {type(error).__name__}", traceback.format_exc()
    else:
        outcome.comparisons = int(str(outcome.figures.pop("comparisons", 0)))
        if not outcome.comparisons:
            outcome.cause = outcome.message = "the test compared nothing"
    outcome.seconds = time.monotonic() - start
    return outcome


def _simulate(cases: Sequence[Case], options: Options, result: JobResult) -> None:
    """Start a simulator once, and add at least one outcome."""
    first = cases[0]
    assert first.config is not None
    bench = catalog.find(first.test, options.modules).bench
    sources = list(options.verilog) or build.verilog_of(bench, first.config)
    if first.simulator == "icarus":
        command = build.icarus_command(bench.top, sources, waves=options.waves)
    else:
        command = build.verilator_command(
            bench.top,
            sources,
            waves=options.waves,
            line_coverage=options.line_coverage,
            seed=first.seed,
            backdoor=bench.backdoor,
        )
    options.out.mkdir(parents=True, exist_ok=True)
    log = options.out / f"{first.label}.log"
    with tempfile.TemporaryDirectory(prefix="upn-regress-") as scratch:
        folder = Path(scratch)
        (folder / JOB_FILE).write_bytes(pickle.dumps(Job(tuple(cases), options)))
        death = ""
        try:
            limit = _START_SECONDS + options.timeout * len(cases)
            run_tool(
                command, cwd=folder, env=_environment(bench.top, first.simulator), log=log, timeout=limit
            )
        except RunError as error:
            death = str(error)
        outcomes = list(_read_outcomes(folder / OUTCOMES_FILE))
        stopped = options.fail_fast and not all(outcome.passed for outcome in outcomes)
        if len(outcomes) < len(cases) and not stopped:
            outcomes.append(_lost(cases[len(outcomes)], death, log, options.timeout))
        elif death and outcomes[-1].passed:
            outcomes[-1] = _lost(outcomes[-1].case, death, log, options.timeout)
        for outcome in outcomes:
            outcome.log = log
        if (folder / build.WAVES_FILE).exists():
            waves = options.out / f"{first.label}.fst"
            outcomes[0].waves = Path(shutil.move(folder / build.WAVES_FILE, waves))
            write_bench_view(waves, bench, first.config, outcomes[0])
        if (folder / build.COVERAGE_FILE).exists() and all(outcome.passed for outcome in outcomes):
            result.points.update(lines.read_points(folder / build.COVERAGE_FILE, sources, bench.name))
    result.outcomes += outcomes


def _lost(case: Case, death: str, log: Path, timeout: float) -> Outcome:
    """The outcome of the case that was running when its simulator ended."""
    text = log.read_text(errors="replace")
    # The first is how Python's watchdog thread announces itself.
    if "\nTimeout (" in f"\n{text}" or "did not finish in" in death:
        return Outcome(case, "the test timed out", f"no verdict after {timeout:g} s; see {log}")
    tail = "\n  ".join(["the simulator ended without a verdict; its log ends:", *text.splitlines()[-15:]])
    return Outcome(case, "the simulator died", death or tail)


def _read_outcomes(path: Path) -> Iterator[Outcome]:
    if not path.exists():
        return
    with path.open("rb") as file:
        while True:
            try:
                yield pickle.load(file)
            except (EOFError, pickle.UnpicklingError):
                return


def _environment(top: str, simulator: str) -> dict[str, str]:
    library = os.environ.get("LIBPYTHON_LOC") or find_libpython()
    if library is None:
        raise RunError("cocotb needs a Python with a shared library (libpython), and this one has none")
    env = tool_env("iverilog" if simulator == "icarus" else "verilator")
    # Settings left from the user's own cocotb work would filter or steer these tests.
    env = {name: value for name, value in env.items() if not name.startswith(("COCOTB_", "GPI_", "PYTEST_"))}
    libraries = [str(cocotb_config.libs_dir), *filter(None, [env.get("LD_LIBRARY_PATH")])]
    if env.pop("PYTHONDONTWRITEBYTECODE", None):
        # Each simulator would compile every module again. The cache keeps the user's folders clean.
        env.setdefault("PYTHONPYCACHEPREFIX", str(cache_root() / "bytecode"))
    return env | {
        "GPI_USERS": f"{library};{cocotb_config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(os.path.abspath(folder) for folder in sys.path),
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "COCOTB_TOPLEVEL": top,
        "TOPLEVEL_LANG": "verilog",
        "COCOTB_TEST_MODULES": "upn512.verif.regression.entry",
        "COCOTB_TRUST_INERTIAL_WRITES": str(int(simulator == "verilator")),
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "COCOTB_ANSI_OUTPUT": "0",
        "COCOTB_LOG_PREFIX": "{record.levelname:<8}",
        "OPENBLAS_NUM_THREADS": "1",
    }
