"""Spreading cases over local processes or a Dask cluster, and collecting their outcomes."""

import multiprocessing
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from . import lines
from .cluster import open_cluster
from .job import Case, Job, Options, Outcome
from .worker import JobResult, execute


@dataclass
class Results:
    """Everything that a run found."""

    options: Options
    outcomes: list[Outcome] = field(default_factory=list)
    points: lines.Points = field(default_factory=lines.Points)

    @property
    def failures(self) -> dict[str, list[Outcome]]:
        """The failed cases by cause, the most common first."""
        groups = defaultdict(list)
        for outcome in self.outcomes:
            if not outcome.passed:
                groups[outcome.cause].append(outcome)
        return dict(sorted(groups.items(), key=lambda group: -len(group[1])))

    @property
    def passed(self) -> int:
        return sum(outcome.passed for outcome in self.outcomes)

    @property
    def failed(self) -> int:
        return len(self.outcomes) - self.passed

    @property
    def bins(self) -> Counter[str]:
        """Hits in each coverage bin. A test that failed covers nothing."""
        return sum((outcome.bins for outcome in self.outcomes if outcome.passed), Counter())


def run_cases(
    cases: Sequence[Case],
    options: Options,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    notify: Callable[[Outcome], None] = lambda outcome: None,
) -> Results:
    """Run `cases` in `jobs` processes, or on the Dask cluster at `scheduler`. `notify` hears of each."""
    results = Results(options)
    with open_executor(jobs, scheduler) as executor:
        for result in _completed(batch(cases, options), executor):
            results.outcomes += result.outcomes
            results.points.update(result.points)
            for outcome in result.outcomes:
                notify(outcome)
            if options.fail_fast and results.failed:
                break
    order = {case: index for index, case in enumerate(cases)}
    results.outcomes.sort(key=lambda outcome: order[outcome.case])
    return results


def batch(cases: Sequence[Case], options: Options) -> list[Job]:
    """Join cases of one build and seed, since a simulator takes seconds to start. Waves need one each."""
    groups: dict[object, list[Case]] = defaultdict(list)
    for case in cases:
        alone = options.waves or not case.simulator
        groups[case if alone else (case.bench, case.config, case.simulator, case.seed)].append(case)
    uncounted = replace(options, line_coverage=False)
    return [Job(tuple(group), options if lines.counts(group[0]) else uncounted) for group in groups.values()]


def _completed(jobs: Sequence[Job], executor: Executor | None) -> Iterator[JobResult]:
    if executor is None:
        yield from map(execute, jobs)
        return
    futures = {executor.submit(execute, job): job for job in jobs}
    try:
        for future in as_completed(futures):
            try:
                yield future.result()
            except Exception as error:
                message = f"{type(error).__name__}: {error}"
                yield JobResult(
                    [
                        Outcome(case, "its worker was lost", message, error=True)
                        for case in futures[future].cases
                    ]
                )
    finally:
        for future in futures:
            future.cancel()


@contextmanager
def open_executor(jobs: int, scheduler: str | None) -> Iterator[Executor | None]:
    """A cluster, a pool of processes, or None for this process."""
    if scheduler is not None:
        with open_cluster(scheduler) as executor:
            yield executor
    elif jobs > 1:
        with ProcessPoolExecutor(jobs, mp_context=multiprocessing.get_context("spawn")) as pool:
            yield pool
    else:
        yield None
