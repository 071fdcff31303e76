"""A job's step under each choice of algorithms, and where its time goes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from upn512.host.collectives.call import Algo
from upn512.workloads.jobs import Group, Job, Transfer
from upn512.workloads.jobs.job import COMPUTE

from ..comparison import BASELINES, Row
from ..testbed import ESTIMATE, Testbed
from .costs import ALGOS, Cost, Costs, Work, Xpu, memory_us, total
from .meetings import find_meetings
from .schedule import Plan, Times, schedule

Kind = tuple[str, str, int]
"""A transfer's name, with its group's name and size."""


class Step:
    """A job under one plan. Times are for one step, and all but `us` are the first rank's."""

    def __init__(self, job: Job, plan: Plan, times: Sequence[Times]) -> None:
        self.plan, self.program, self.times = plan, job.programs[0], times[0]
        bubbles, lengths = [], []
        for program, (_, ends) in zip(job.programs, times, strict=True):
            bubbles.append(program.bubble and program.bubble * ends[program.last_pipelined] / program.steps)
            lengths.append(bubbles[-1] + max(ends, default=0.0) / program.steps)
        self.us, self.bubble_us = max(lengths), bubbles[0]
        self.compute_us = sum(task.us for task in self.program.tasks if task.stream == COMPUTE)
        self.compute_us /= self.program.steps

    @cached_property
    def transfers(self) -> Counter[Transfer]:
        """How often each runs, over all steps."""
        return Counter(task.transfer for task in self.program.tasks if task.transfer)

    @cached_property
    def work(self) -> Work:
        """What the xPU does for its transfers."""
        return total(
            [
                Work(*(amount * count / self.program.steps for amount in self.plan[transfer].work))
                for transfer, count in self.transfers.items()
            ]
        )

    @cached_property
    def in_flight_us(self) -> dict[Kind, float]:
        """The durations of each kind's transfers, summed."""
        spent: dict[Kind, float] = defaultdict(float)
        for task, start, end in zip(self.program.tasks, *self.times, strict=True):
            if task.transfer:
                spent[_kind(task.transfer)] += (end - start) / self.program.steps
        return spent

    @cached_property
    def exposed_us(self) -> dict[Kind, float]:
        """The time without compute, shared equally among the transfers that are in flight meanwhile."""
        tasks, edges = self.program.tasks, []
        for index, (start, end) in enumerate(zip(*self.times, strict=True)):
            if end > start and (tasks[index].transfer or tasks[index].stream == COMPUTE):
                edges += [(start, True, index), (end, False, index)]
        exposed: dict[Kind, float] = defaultdict(float)
        flying: dict[int, Kind] = {}
        computing, last = False, 0.0
        for time, starts, index in sorted(edges):
            for kind in () if computing else flying.values():
                exposed[kind] += (time - last) / len(flying) / self.program.steps
            last = time
            if (transfer := tasks[index].transfer) is None:
                computing = starts
            elif starts:
                flying[index] = _kind(transfer)
            else:
                del flying[index]
        return exposed

    @property
    def idle_us(self) -> float:
        """The rest of the step: waiting for other ranks, or for the host."""
        return max(0.0, round(self.us - self.compute_us - self.bubble_us - sum(self.exposed_us.values()), 6))


@dataclass(frozen=True)
class Replay:
    """`sides` has the best step with the `switch` and by `unicast`; `algorithms` one for each alone."""

    job: Job
    testbed: Testbed
    xpu: Xpu
    sides: dict[str, Step]
    algorithms: dict[Algo, Step]
    domains: dict[Group, int]
    """The scale-up domains that each group spans."""
    notes: list[str]

    @property
    def speedup(self) -> float:
        """The unicast step's time over that with the switch."""
        return _ratio(self.sides["unicast"].us, self.sides["switch"].us)

    def by_collective(self) -> list[Row]:
        """A row for each kind of transfer in each group, for one step."""
        switch, steps = self.sides["switch"], self.job.programs[0].steps
        kinds: dict[Kind, dict[Transfer, int]] = defaultdict(dict)
        for transfer, count in switch.transfers.items():
            kinds[_kind(transfer)][transfer] = count
        rows = []
        for kind, counts in kinds.items():
            row: Row = dict(zip(("collective", "group", "ranks"), kind, strict=True))
            row["domains"] = max(self.domains[transfer.group] for transfer in counts)
            row["count"] = _each(sum(counts.values()), steps)
            row["bytes"] = _each(sum(transfer.size * count for transfer, count in counts.items()), steps)
            leaving = sum(switch.plan[transfer].scale_out_bytes * count for transfer, count in counts.items())
            row["scale_out_bytes"] = round(leaving / steps)
            for side, step in self.sides.items():
                algo = step.plan[max(counts, key=lambda each: each.size * counts[each])].algo
                row[f"{side}_algo"] = algo and str(algo)
                row[f"{side}_us"] = step.in_flight_us[kind]
                row[f"{side}_exposed_us"] = step.exposed_us[kind]
            rows.append(row | {"speedup": _ratio(row["unicast_us"], row["switch_us"])})
        return rows

    def by_algorithm(self) -> list[Row]:
        """A row for each algorithm, used wherever it applies: the step, and the xPU's own work in it."""
        return [
            {
                "algo": str(algo),
                "step_us": step.us,
                **{f"{name}_bytes": round(amount) for name, amount in step.work._asdict().items()},
                "memory_us": memory_us(step.work, self.xpu),
            }
            for algo, step in self.algorithms.items()
        ]

    def summary(self) -> dict[str, Any]:
        """All results and their conditions, as `upn replay --json` gives them."""
        job, first, sides = self.job, self.job.programs[0], self.sides.items()
        return {
            **self.testbed.summary(),
            **asdict(self.xpu),
            "format": job.format,
            "xpus": job.xpus,
            "rank": first.rank,
            "steps": first.steps,
            "collectives": job.collectives,
            "listed_by_rank": {each.rank: len(each.listed) for each in job.programs},
            "step_us": {side: step.us for side, step in sides},
            "speedup": self.speedup,
            "measured_us": first.measured_us,
            "compute_us": self.sides["switch"].compute_us,
            "exposed_us": {side: sum(step.exposed_us.values()) for side, step in sides},
            "bubble_us": {side: step.bubble_us for side, step in sides},
            "idle_us": {side: step.idle_us for side, step in sides},
            "by_collective": self.by_collective(),
            "by_algorithm": self.by_algorithm(),
            "notes": self.notes,
        }


def replay(job: Job, testbed: Testbed, xpu: Xpu | None = None) -> Replay:
    """Time `job` on as many scale-up domains as it needs, each of them a `testbed`."""
    xpu = xpu or Xpu()
    costs = Costs(testbed, xpu)
    meetings, notes = find_meetings(job)
    transfers = dict.fromkeys(task.transfer for each in job.programs for task in each.tasks if task.transfer)
    options = {transfer: costs.options(transfer, testbed.slots) for transfer in transfers if transfer}
    if lonely := sorted({transfer.group.name for transfer in options if transfer.group.size == 1}):
        notes.append(f"Collectives take no time in groups of one xPU: {', '.join(lonely)}.")
    steps: dict[tuple[Cost, ...], Step] = {}

    def step_with(algos: Iterable[Algo]) -> Step:
        """With the one of `algos` for each transfer that is fastest when that is alone."""
        plan = {
            transfer: min((known[algo] for algo in algos), key=lambda cost: cost.us)
            for transfer, known in options.items()
        }
        slots = costs.slot_share(len(groups_in_switch(plan)))
        for transfer, cost in plan.items():
            if cost.algo is Algo.SWITCH:
                plan[transfer] = costs.options(transfer, slots)[Algo.SWITCH]
        if (key := tuple(plan.values())) not in steps:
            steps[key] = Step(job, plan, schedule(job, plan, meetings))
        return steps[key]

    algorithms = {algo: step_with([algo]) for algo in ALGOS}
    # What is fastest alone need not be fastest beside other transfers, so each side takes its best plan.
    unicast = min(step_with(BASELINES), *(algorithms[algo] for algo in BASELINES), key=lambda step: step.us)
    switch = min(algorithms[Algo.SWITCH], step_with(ALGOS), unicast, key=lambda step: step.us)
    domains = {transfer.group: costs.spread(transfer.group).domains for transfer in options}
    sides = {"switch": switch, "unicast": unicast}
    return Replay(job, testbed.on(ESTIMATE), xpu, sides, algorithms, domains, [*job.notes, *notes])


def groups_in_switch(plan: Plan) -> set[Group]:
    """The groups that share each engine's slots."""
    return {transfer.group for transfer, cost in plan.items() if cost.algo is Algo.SWITCH}


def _kind(transfer: Transfer) -> Kind:
    return transfer.name, transfer.group.name, transfer.group.size


def _each(amount: int, steps: int) -> float:
    return amount / steps if amount % steps else amount // steps


def _ratio(slow: float, fast: float) -> float:
    return slow / fast if fast else 1.0
