"""One scenario: operations and faults, the verdict on each operation, then repair and an audit."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import product
from random import Random
from typing import Any

import numpy as np

from upn512.engine import Cluster
from upn512.engine.faults import ErrorRate
from upn512.host.api import Group
from upn512.host.manager.bus import Bus
from upn512.host.runtime.loop import Handle
from upn512.protocol import RunError

from .operations import Operation, draw_operations
from .plan import REPLAY_LIMIT, Incident, Setting, draw_incident, draw_setting

_SILENT_TIMEOUTS = 6
"""An operation hangs if no data has moved anywhere for this long."""
_MOST_TIMEOUTS = 400
"""It also hangs if data moves for this long and it still has not ended."""
_HELD_TIMEOUTS = 10
"""A link that is held down fails the test of one longest hold, and passes the next."""
_STEPS_IN_A_TIMEOUT = 50
_CAUSE = re.compile(r"(xPU|plane) \d+ (has|is|was|damages|keeps|takes)|\branks? \d+|no plane joins")


class BrokenRule(RunError):
    """`cause` is the rule, in words that no seed changes, so that a regression groups failures by it."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def run_scenario(
    seed: int, engine: str = "rtl", *, tiers: bool = False, rtl_xpus: bool = False
) -> dict[str, int]:
    """Returns figures, or raises `RunError` with the rule that was broken."""
    rng = Random(seed)
    setting = draw_setting(rng, tiers=tiers, rtl_xpus=rtl_xpus)
    incidents = [draw_incident(rng, setting) for _ in range(rng.choice((0, 1, 1, 2, 2, 3)))]
    xpus = range(setting.config.xpus)
    with setting.cluster(engine, seed) as cluster:
        sizes = [len(xpus), *(rng.randint(2, len(xpus)) for _ in range(rng.randint(1, 3)))]
        groups = [cluster.group(rng.sample(xpus, size)) for size in sizes]
        _strike(cluster, incidents)
        start, operations = cluster.now, []
        starts = sorted(rng.randrange(setting.busy_cycles) for _ in range(rng.randint(2, 6)))
        for pause in np.diff([0, 0, *starts]):
            cluster.run(pause)
            operations += draw_operations(rng, cluster, groups)
        _run_to_the_end(cluster, operations)
        figures = _judge(operations, _must_succeed(incidents, setting), setting.timeout)
        _repair(cluster, incidents, start)
        _audit(cluster, groups, operations)
        figures.update(f"{incident.kind}_faults" for incident in incidents)
        if tiers:
            figures.update(
                spine_or_trunk_faults=sum(each.spine(cluster.topology) is not None for each in incidents)
            )
        figures.update(scenarios=1, faultless_scenarios=int(not incidents), cycles=cluster.now)
        figures.update(e2e_retries=cluster.statistics().e2e_retries)
        return dict(figures)


def _strike(cluster: Cluster, incidents: Sequence[Incident]) -> None:
    for plane in {incident.plane for incident in incidents if incident.kind == "flush"} - {None}:
        limit = {"replay_count_max": REPLAY_LIMIT}
        for switch in range(cluster.topology.switches):
            bus = Bus(cluster.fabric, cluster.config, plane or 0, switch)
            bus.select(range(cluster.config.ports))
            bus.write_selected(limit)
        for xpu in cluster.hosts.xpus:
            xpu.node.links.configure(plane or 0, limit)
    for incident in incidents:
        cluster.inject(incident.fault, incident.cycle)
        if incident.repair is not None and incident.lasts is not None:
            cluster.inject(incident.repair, incident.cycle + incident.lasts)


def _step(cluster: Cluster) -> None:
    cluster.run(cluster.timing.timeout // _STEPS_IN_A_TIMEOUT)


def _run_to_the_end(cluster: Cluster, operations: Sequence[Operation]) -> None:
    start, timeout = cluster.now, cluster.timing.timeout
    while not all(map(_has_ended, operations)):
        moved = max(start, *(xpu.node.progressed for xpu in cluster.hosts.xpus))
        if cluster.now > min(moved + _SILENT_TIMEOUTS * timeout, start + _MOST_TIMEOUTS * timeout):
            return
        _step(cluster)


def _must_succeed(incidents: Sequence[Incident], setting: Setting) -> bool:
    """Whether some plane is free of lasting faults, but for some of its spines and their trunks.

    A short fault on every plane excuses nothing.
    """
    lasting = {
        (each.plane, each.spine(setting.topology))
        for each in incidents
        if each.duration is None or each.duration > setting.brief_cycles
    }

    def is_whole(plane: int) -> bool:
        struck = {spine for where, spine in lasting if where in (plane, None)}
        return None not in struck and len(struck) < max(1, setting.config.spines)

    return any(map(is_whole, range(setting.planes)))


def _is_excused(operation: Operation) -> bool:
    return operation.needs is not None and operation.needs.error is not None


def _has_ended(operation: Operation) -> bool:
    return operation.handle.done or _is_excused(operation)


def _judge(operations: Sequence[Operation], must_succeed: bool, timeout: int) -> Counter[str]:
    figures: Counter[str] = Counter()
    for operation in operations:
        name, handle = operation.name, operation.handle
        if not _has_ended(operation):
            raise BrokenRule("an operation hangs", f"{name} hangs: {handle.what}")
        if handle.error is not None:
            if must_succeed:
                message = f"{name} failed although the fabric could carry it: {handle.error}"
                raise BrokenRule("an operation failed needlessly", message)
            if not _CAUSE.search(str(handle.error)):
                message = f"{name} failed without naming a cause: {handle.error}"
                raise BrokenRule("an error names no cause", message)
            figures["named_errors"] += 1
        elif _is_excused(operation):
            figures["named_errors"] += 1
        else:
            actual, expected = operation.outcome(handle.wait())
            if actual != expected:
                raise BrokenRule("an operation gave wrong bytes", f"{name} gave wrong bytes: {handle.what}")
            figures["right_results"] += 1
            figures["results_after_the_timeout"] += handle.cycles > timeout
    figures["comparisons"] = len(operations)
    return figures


def _repair(cluster: Cluster, incidents: Sequence[Incident], start: int) -> None:
    over = start + max((incident.cycle + (incident.duration or 0) for incident in incidents), default=0)
    cluster.run(max(0, over + 1 - cluster.now))
    for incident in incidents:
        if incident.repair is not None:
            cluster.inject(incident.repair)
    # Even slight noise can fail a held link's test any number of times, so no deadline holds until it ends.
    for plane, port in product(range(cluster.topology.planes), range(cluster.topology.links)):
        cluster.inject(ErrorRate(port, 0, plane))
    cluster.manager.check()
    deadline = cluster.now + _HELD_TIMEOUTS * cluster.timing.timeout
    while not cluster.manager.links.all_up:
        if cluster.now > deadline:
            report = cluster.manager.health()
            raise BrokenRule("links stay down", f"links stay down after their repair: {report}")
        _step(cluster)


def _audit(cluster: Cluster, groups: Sequence[Group], operations: Sequence[Operation]) -> None:
    """Every group works again, and then nothing is left anywhere."""
    for group in groups:
        data = np.arange(len(group) * 64, dtype=np.int32).reshape(len(group), -1)
        if (group.all_reduce(data).wait() != data.sum(axis=0)).any():
            raise BrokenRule("a wrong sum after the repair", f"{group} gives a wrong sum after the repair")
    unmatched = {operation.handle for operation in operations if _is_excused(operation)}
    deadline = cluster.now + _SILENT_TIMEOUTS * cluster.timing.timeout
    while leftovers := _leftovers(cluster, unmatched):
        if cluster.now > deadline:
            raise BrokenRule("work is left after the repair", f"after the repair, {'; '.join(leftovers)}")
        _step(cluster)
    for group in groups:
        group.free()
    for plane, port in product(range(cluster.topology.planes), cluster.topology.ports):
        if bound := cluster.manager.read("slots_bound", port, plane):
            message = f"slots {bound:#b} of port {port} on plane {plane} stay bound"
            raise BrokenRule("slots stay bound", message)


def _leftovers(cluster: Cluster, unmatched: set[Handle[Any]]) -> list[str]:
    found = [f"{handle.what} is pending" for handle in cluster.loop.pending if handle not in unmatched]
    found += [f"xPU {x.number} is still sending" for x in cluster.hosts.xpus if not x.transport.outbox.idle]
    if found:
        return found
    at_rest = dict.fromkeys(("tx_credits_vc0", "tx_credits_vc1"), cluster.config.credits)
    at_rest |= {"rx_held_vc0": 0, "rx_held_vc1": 0, "tx_empty": 1}
    for plane, port in product(range(cluster.topology.planes), cluster.topology.ports):
        status = cluster.fabric.link_status(plane, port)
        found += [
            f"xPU {port} has {n} {status[n]} on plane {plane}" for n in at_rest if status[n] != at_rest[n]
        ]
    for plane, port in product(range(cluster.topology.planes), range(cluster.topology.links)):
        for name, wanted in (at_rest | {"slots_busy": 0, "buffer_cells": 0}).items():
            if (value := cluster.manager.read(name, port, plane)) != wanted:
                found.append(f"port {port} of plane {plane} has {name} {value}")
    return found
