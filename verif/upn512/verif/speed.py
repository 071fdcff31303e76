"""The same traffic through the whole switch under cocotb and in the `rtl` engine."""

import random
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from upn512.engine import Cluster
from upn512.host.interface.hardware import REQUESTS
from upn512.protocol import RunError, SwitchConfig

from .agents.ports import LINK_DELAY
from .benches.switch.line_rate import CPU_SECONDS, ring_traffic
from .regression.job import Case, Job, Options
from .regression.worker import execute


class Race(NamedTuple):
    """CPU seconds from the first frame sent to the last one checked, with LLR and credits on."""

    frames: int
    cocotb_seconds: float
    engine_seconds: float


def race(config: SwitchConfig, seed: int) -> Race:
    """Run both, one after the other."""
    case = Case("switch.line_rate", seed, "default", "verilator", config)
    with tempfile.TemporaryDirectory(prefix="upn-speed-") as out:
        (outcome,) = execute(Job((case,), Options(Path(out)))).outcomes
    if not outcome.passed:
        raise RunError(f"the cocotb run failed: {outcome.message}")

    traffic = ring_traffic(config, random.Random(0))
    with Cluster(config, link_delay=LINK_DELAY, seed=seed) as cluster:
        fabric, began = cluster.fabric, time.process_time()
        for item in traffic:
            fabric.send(0, item.port, REQUESTS, item.data)
        arrived: list[bytes] = []
        deadline = fabric.now + outcome.cycles
        while len(arrived) < len(traffic) and fabric.now < deadline:
            arrived += [arrival.frame for arrival in fabric.run(deadline)]
        if sorted(arrived) != sorted(item.data for item in traffic):
            raise RunError("the rtl engine did not deliver the frames that it was given")
        seconds = time.process_time() - began
    return Race(len(traffic), float(str(outcome.figures[CPU_SECONDS])), seconds)
