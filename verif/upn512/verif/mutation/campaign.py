"""Runs a bench's tests on each of its mutants, until one fails."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field, replace

from upn512.protocol import RunError
from upn512.verif.regression import catalog, worker
from upn512.verif.regression.filelist import FileList
from upn512.verif.regression.job import Case, Job, Options, Outcome
from upn512.verif.regression.runner import open_executor

from .equivalence import is_equivalent
from .mutants import SELECT, Mutant, Mutated, mutate
from .targets import Target

GOAL = 0.95
GOAL_MUTANTS = 200
"""A run of at least this many fails if it kills less than `GOAL`. A smaller sample says too little."""

KILLED, EQUIVALENT, SURVIVED = "killed", "equivalent", "survived"


@dataclass(frozen=True)
class Verdict:
    """What became of a mutant."""

    target: Target
    mutant: Mutant
    fate: str
    test: str = ""
    cause: str = ""


@dataclass
class Tally:
    """Verdicts, and the runs of the same tests on the unchanged design."""

    verdicts: list[Verdict] = field(default_factory=list)
    unchanged: list[Outcome] = field(default_factory=list)

    def count(self, fate: str) -> int:
        return sum(verdict.fate == fate for verdict in self.verdicts)

    @property
    def killed(self) -> float:
        """The fraction killed, of those not shown equivalent."""
        judged = len(self.verdicts) - self.count(EQUIVALENT)
        return self.count(KILLED) / judged if judged else 1.0

    def shortfall(self) -> str | None:
        """Why the run fails, if it does."""
        if len(self.verdicts) >= GOAL_MUTANTS and self.killed < GOAL:
            return f"the tests killed {self.killed:.1%} of the mutants; the goal is {GOAL:.0%}"
        return None


def run_campaign(
    plan: Mapping[Target, int],
    seed: int,
    options: Options,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    notify: Callable[[Tally], None] = lambda tally: None,
) -> Tally:
    """Judge so many mutants of each target. `notify` hears of each target's part as it ends."""
    parts = {}
    with open_executor(jobs, scheduler) as executor:
        finished: Iterable[Tally]
        if executor is None:
            finished = (judge(target, count, seed, options) for target, count in plan.items())
        else:
            futures = [executor.submit(judge, target, count, seed, options) for target, count in plan.items()]
            finished = (future.result() for future in as_completed(futures))
        for part in finished:
            parts[part.verdicts[0].target] = part
            notify(part)
    return Tally(
        [verdict for target in plan for verdict in parts[target].verdicts],
        [outcome for target in plan for outcome in parts[target].unchanged],
    )


def judge(target: Target, count: int, seed: int, options: Options) -> Tally:
    """Judge `count` mutants of one bench's design, in its first variant."""
    tests = [test for test in catalog.tests(options.modules).values() if test.bench.name == target.bench]
    bench = tests[0].bench
    config, mutated = target.config, mutate(target.design(), count, seed, target.spared)
    cases = [Case(t.name, seed, bench.variants[0], "verilator", config) for t in tests if not t.needs(config)]
    return judge_mutants(target, mutated, mutated.mutants, cases, options)


def judge_mutants(
    target: Target, mutated: Mutated, mutants: Sequence[Mutant], cases: Sequence[Case], options: Options
) -> Tally:
    """Each case runs, in one start of the simulator, on the mutants that the cases before it left."""
    tally, alive = Tally(), list(mutants)
    options = replace(options, verilog=FileList(mutated.sources))
    for case in cases:
        if not alive:
            break
        numbers = [*(mutant.number for mutant in alive), 0]
        job = Job(tuple(replace(case, ties=((SELECT, number),)) for number in numbers), options)
        *outcomes, unchanged = worker.execute(job).outcomes
        if not unchanged.passed:
            raise RunError(f"{case.test} fails without a mutant, so it can judge none: {unchanged.message}")
        tally.unchanged.append(unchanged)
        results = list(zip(alive, outcomes, strict=True))
        tally.verdicts += [Verdict(target, m, KILLED, case.test, o.cause) for m, o in results if not o.passed]
        alive = [mutant for mutant, outcome in results if outcome.passed]
        # By now most of those left are equivalent, and induction costs less than the other tests.
        if case is cases[len(cases) // 3]:
            proved = [mutant for mutant in alive if is_equivalent(mutated, mutant.number, thorough=False)]
            tally.verdicts += [Verdict(target, mutant, EQUIVALENT) for mutant in proved]
            alive = [mutant for mutant in alive if mutant not in proved]
    for mutant in alive:
        fate = EQUIVALENT if is_equivalent(mutated, mutant.number) else SURVIVED
        tally.verdicts.append(Verdict(target, mutant, fate))
    tally.verdicts.sort(key=lambda verdict: verdict.mutant.number)
    return tally
