"""One scenario: operations and faults, the verdict on each operation, then repair and an audit."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import product
from random import Random
from typing import Any

import numpy as np

from upn512.engine import Cluster
from upn512.host.collectives import Group
from upn512.host.loop import Handle
from upn512.host.manager.bus import Bus
from upn512.protocol import RunError

from .operations import Operation, draw_operations
from .plan import BUSY_CYCLES, REPLAY_LIMIT, TIMEOUT, Incident, draw_incident, duration

PORTS = 4
DEADLINE = 6 * TIMEOUT
"""An operation that has not ended by then hangs."""
_STEP = 250
_CAUSE = re.compile(r"(xPU|plane) \d+ (has|is)|\branks? \d+|no plane joins")


def run_scenario(seed: int, engine: str = "rtl") -> dict[str, int]:
    """Returns figures, or raises `RunError` with the rule that was broken."""
    rng = Random(seed)
    planes = rng.choice((1, 2, 2, 2))
    incidents = [draw_incident(rng, PORTS, planes) for _ in range(rng.randint(1, 3))]
    with Cluster(
        ports=PORTS,
        engine=engine,
        planes=planes,
        seed=seed,
        timeout=TIMEOUT,
        ber=rng.choice((0, 0, 1e-6)),
        balance=rng.choice(("packet", "packet", "flowlet")),
        cut_through=rng.random() < 0.3,
    ) as cluster:
        groups = [cluster.group(rng.sample(range(PORTS), size)) for size in (PORTS, rng.randint(2, PORTS))]
        _strike(cluster, incidents)
        start, operations = cluster.now, []
        for pause in np.diff([0, 0, *sorted(rng.randrange(BUSY_CYCLES) for _ in range(rng.randint(2, 6)))]):
            cluster.run(pause)
            operations += draw_operations(rng, cluster, groups)
        while not all(map(_has_ended, operations)) and cluster.now < start + DEADLINE:
            cluster.run(_STEP)
        figures = _judge(operations, _must_succeed(incidents, planes))
        _repair(cluster, incidents, start)
        _audit(cluster, groups, operations)
        figures.update(f"{incident.kind}_faults" for incident in incidents)
        figures.update(scenarios=1, cycles=cluster.now, e2e_retries=cluster.network.stats.e2e_retries)
        return dict(figures)


def _strike(cluster: Cluster, incidents: Sequence[Incident]) -> None:
    for plane in {incident.plane for incident in incidents if incident.kind == "flush"} - {None}:
        bus, limit = Bus(cluster.fabric, plane or 0), {"replay_count_max": REPLAY_LIMIT}
        bus.select(range(PORTS))
        bus.write_selected(limit)
        for port in range(PORTS):
            cluster.fabric.configure_link(plane or 0, port, limit)
    for incident in incidents:
        cluster.inject(incident.fault, incident.cycle)
        if incident.repair is not None and incident.lasts is not None:
            cluster.inject(incident.repair, incident.cycle + incident.lasts)


def _must_succeed(incidents: Sequence[Incident], planes: int) -> bool:
    """Whether some plane is free of lasting faults. A short fault on every plane excuses nothing."""
    lasting = {
        each.plane for each in incidents if (cycles := duration(each)) is None or cycles > TIMEOUT // 3
    }
    return None not in lasting and len(lasting) < planes


def _is_excused(operation: Operation) -> bool:
    return operation.needs is not None and operation.needs.error is not None


def _has_ended(operation: Operation) -> bool:
    return operation.handle.done or _is_excused(operation)


def _judge(operations: Sequence[Operation], must_succeed: bool) -> Counter[str]:
    figures: Counter[str] = Counter()
    for operation in operations:
        name, handle = operation.name, operation.handle
        if not _has_ended(operation):
            raise RunError(f"{name} hangs: {handle.what}")
        if handle.error is not None:
            if must_succeed:
                raise RunError(f"{name} failed although the fabric could carry it: {handle.error}")
            if not _CAUSE.search(str(handle.error)):
                raise RunError(f"{name} failed without naming a cause: {handle.error}")
            figures["named_errors"] += 1
        elif _is_excused(operation):
            figures["named_errors"] += 1
        else:
            actual, expected = operation.outcome(handle.wait())
            if actual != expected:
                raise RunError(f"{name} gave wrong bytes: {handle.what}")
            figures["right_results"] += 1
    figures["comparisons"] = len(operations)
    return figures


def _repair(cluster: Cluster, incidents: Sequence[Incident], start: int) -> None:
    over = start + max(incident.cycle + (duration(incident) or 0) for incident in incidents)
    cluster.run(max(0, over + 1 - cluster.now))
    for incident in incidents:
        if incident.repair is not None:
            cluster.inject(incident.repair)
    cluster.manager.check()
    deadline = cluster.now + TIMEOUT
    while not all(map(all, cluster.network.up)):
        if cluster.now > deadline:
            raise RunError(f"links stay down after their repair: {cluster.network.up}")
        cluster.run(_STEP)


def _audit(cluster: Cluster, groups: Sequence[Group], operations: Sequence[Operation]) -> None:
    """Every group works again, and then nothing is left anywhere."""
    for group in groups:
        data = np.arange(len(group) * 64, dtype=np.int32).reshape(len(group), -1)
        if (group.all_reduce(data).wait() != data.sum(axis=0)).any():
            raise RunError(f"{group} gives a wrong sum after the repair")
    unmatched = {operation.handle for operation in operations if _is_excused(operation)}
    deadline = cluster.now + DEADLINE
    while leftovers := _leftovers(cluster, unmatched):
        if cluster.now > deadline:
            raise RunError(f"after the repair, {'; '.join(leftovers)}")
        cluster.run(_STEP)
    for group in groups:
        group.free()
    for plane, port in product(range(cluster.fabric.planes), range(PORTS)):
        if bound := cluster.manager.read("slots_bound", port, plane):
            raise RunError(f"slots {bound:#b} of port {port} on plane {plane} stay bound")


def _leftovers(cluster: Cluster, unmatched: set[Handle[Any]]) -> list[str]:
    network = cluster.network
    found = [f"{handle.what} is pending" for handle in network.loop.pending if handle not in unmatched]
    found += [f"xPU {xpu.port} is still sending" for xpu in network.xpus if not xpu.transport.outbox.idle]
    if found:
        return found
    at_rest = dict.fromkeys(("tx_credits_vc0", "tx_credits_vc1"), cluster.config.credits)
    at_rest |= {"rx_held_vc0": 0, "rx_held_vc1": 0, "tx_empty": 1}
    for plane, port in product(range(cluster.fabric.planes), range(PORTS)):
        status = cluster.fabric.link_status(plane, port)
        found += [
            f"xPU {port} has {n} {status[n]} on plane {plane}" for n in at_rest if status[n] != at_rest[n]
        ]
        for name, wanted in (at_rest | {"slots_busy": 0, "buffer_cells": 0}).items():
            if (value := cluster.manager.read(name, port, plane)) != wanted:
                found.append(f"port {port} of plane {plane} has {name} {value}")
    return found
