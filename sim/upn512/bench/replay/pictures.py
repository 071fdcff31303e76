"""A replay as a bar chart, and as a timeline in the Trace Event format, which Perfetto opens."""

import json
from collections.abc import Iterator
from pathlib import Path

from upn512.tools import write_atomically

from ..plot import save_bars
from .result import Replay, Step

_MOST_KINDS = 7
"""The chart joins the kinds of transfer beyond these."""


def save_chart(path: Path, result: Replay) -> None:
    """For each side a bar of its step: compute, exposed communication by collective, and the rest."""
    steps = list(result.sides.values())
    exposed = result.sides["unicast"].exposed_us
    kinds = sorted(result.sides["unicast"].in_flight_us, key=lambda kind: -exposed[kind])
    parts = {"compute": [step.compute_us for step in steps]}
    for kind in kinds[:_MOST_KINDS]:
        parts["{}, {} of {}".format(*kind)] = [step.exposed_us[kind] for step in steps]
    parts["other transfers"] = [sum(step.exposed_us[kind] for kind in kinds[_MOST_KINDS:]) for step in steps]
    parts["pipeline bubble and idle"] = [step.bubble_us + step.idle_us for step in steps]
    save_bars(
        path,
        ["with the switch", "best unicast"],
        {name: [us / 1000 for us in times] for name, times in parts.items() if any(times)},
        title=f"Compute and exposed communication on {result.job.xpus:,} xPUs\n{result.testbed}",
        xlabel="a step, ms",
    )


def save_timeline(path: Path, result: Replay) -> None:
    """The first rank's tasks. Each side is a process, with a thread for each stream."""
    events = [
        event for process, side in enumerate(result.sides.items(), 1) for event in _events(process, *side)
    ]
    write_atomically(path, json.dumps({"traceEvents": events}, separators=(",", ":")))


def _events(process: int, side: str, step: Step) -> Iterator[dict[str, object]]:
    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": side}}
    bubble = step.bubble_us * step.program.steps
    slices: list[tuple[str, str, float, float, dict[str, object]]] = [("pipeline", "bubble", 0, bubble, {})]
    for task, start, end in zip(step.program.tasks, *step.times, strict=True):
        name, facts = task.name, dict[str, object]()
        if transfer := task.transfer:
            cost, name = step.plan[transfer], transfer.name
            facts = {"for": task.name, "bytes": transfer.size, "ranks": transfer.group.size}
            facts |= {"algo": cost.algo, "alone_us": cost.us}
        slices.append((task.stream, name, bubble + start, bubble + end, facts))
    threads: dict[str, int] = {}
    for stream, name, start, end, facts in slices:
        # Perfetto drops slices that overlap once it has rounded them to nanoseconds.
        first, last = round(start * 1000), round(end * 1000)
        if last == first:
            continue
        place = {"pid": process, "tid": threads.get(stream, len(threads) + 1)}
        if stream not in threads:
            threads[stream] = place["tid"]
            yield {"ph": "M", "name": "thread_name", **place, "args": {"name": stream}}
        yield {
            "ph": "X",
            "name": name,
            "ts": first / 1000,
            "dur": (last - first) / 1000,
            **place,
            "args": facts,
        }
