"""Which transfers of different ranks are one and the same, where a job has several ranks' traces."""

from collections import defaultdict

from upn512.workloads.jobs import Group, Job

Place = tuple[int, int]
"""A program's number in its job, and a task's in that program."""


def find_meetings(job: Job) -> tuple[list[list[Place]], list[str]]:
    """The tasks that must all be ready before any of them starts, and notes on calls that do not match."""
    calls: dict[Group, dict[int, list[tuple[int, str]]]] = defaultdict(lambda: defaultdict(list))
    for number, program in enumerate(job.programs if len(job.programs) > 1 else ()):
        for index, task in enumerate(program.tasks):
            # A group of several instances stands for ranks that keep step by assumption.
            if not (transfer := task.transfer) or len(transfer.group.instances) > 1:
                continue
            if not transfer.is_message or transfer.peer is not None:
                calls[transfer.group][number].append((index, "" if transfer.is_message else transfer.name))
    meetings, notes = list[list[Place]](), []
    for group, programs in calls.items():
        if len({tuple(name for _, name in made) for made in programs.values()}) > 1:
            notes.append(f"The ranks make different calls in {group.name}, so there none waits for another.")
        elif len(programs) > 1:
            places = ([(number, index) for index, _ in made] for number, made in programs.items())
            meetings += map(list, zip(*places, strict=True))
    return meetings, notes
