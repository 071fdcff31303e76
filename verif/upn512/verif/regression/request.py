"""Turning what a user asks for into cases and options, or a refusal before anything runs."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from upn512.protocol import InputError
from upn512.tools.libpython import require_libpython
from upn512.workloads.access import check_writable

from . import catalog, commercial
from .filelist import FileList, read_file_list
from .job import Case, Options
from .survey import Survey

MAX_JOBS = 1024
MAX_TIMEOUT = 1e6


def select(
    selection: catalog.Selection, verilog: Path | None = None, top: str | None = None
) -> tuple[list[Case], FileList | None]:
    """The cases, and the files to run them on if `verilog` names a file list.

    Generated Verilog states its configuration, which then stands under the selection's own settings.
    """
    if verilog is None:
        if top is not None:
            raise InputError("--top names the top module of --verilog, so it needs that too")
        return catalog.select(selection), None
    files = read_file_list(verilog)
    survey = Survey.of(replace(files, top=top or files.top))
    cases = catalog.select(selection._replace(settings={**survey.settings(), **selection.settings}))
    if checks := [case.test for case in cases if not case.simulator]:
        raise InputError(f"--verilog applies only to benches, and {checks[0]} has none")
    if len({(case.bench, case.config) for case in cases}) > 1:
        raise InputError("--verilog holds one design: choose one bench with --test, and one --variant")
    if not cases:
        return cases, None
    return cases, survey.with_top(catalog.find(cases[0].test, selection.modules).bench.top)


def prepare(options: Options, simulators: Collection[str], scheduler: str | None) -> None:
    """Make the output folder. A local run must also find its simulators, and a Python they can load."""
    if not 0 < options.timeout <= MAX_TIMEOUT:
        raise InputError(f"--timeout must be above 0 and at most a million seconds, not {options.timeout:g}")
    if scheduler is None and simulators:
        for simulator in commercial.PRODUCTS.keys() & set(simulators):
            commercial.require(simulator)
        require_libpython()
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {options.out}: {error.strerror}") from error
    check_writable(options.out / "report.html")


def processes(jobs: int | None, tasks: int) -> int:
    """How many local processes to use. By default there is one for each core."""
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"--jobs must be from 1 to {MAX_JOBS:,}, not {jobs}")
    return min(jobs or len(os.sched_getaffinity(0)), tasks)
