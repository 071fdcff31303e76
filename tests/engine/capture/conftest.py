"""A noisy run on each engine, recorded once."""

from types import SimpleNamespace

import numpy as np
import pytest

from upn512.engine import Cluster
from upn512.engine.faults import Burst
from upn512.engine.tap import FrameSeen


@pytest.fixture(scope="module", params=["model", "rtl"])
def recorded(request, tmp_path_factory):
    """The two files, and the frames that a tap of our own saw."""
    folder, events = tmp_path_factory.mktemp("capture"), []
    pcap, trace = folder / "run.pcap", folder / "run.json"
    data = np.arange(4 * 2048, dtype=np.int32).reshape(4, -1)
    options = {"engine": request.param, "planes": 2, "ber": 2e-5, "faults": {Burst(1, 20): 100}}
    with Cluster(ports=4, pcap=pcap, trace=trace, **options) as cluster:
        cluster.fabric.tap(events.append)
        group = cluster.group()
        for algo in ("switch", "pull", "ring"):
            assert (group.all_reduce(data, algo=algo).wait() == data.sum(0)).all()
        cluster.run(3000)
        completed = sum(
            cluster.manager.read("reduce_completed", port, plane) for plane in range(2) for port in range(4)
        )
        assert not pcap.exists() and not trace.exists()
    frames = sorted((event for event in events if isinstance(event, FrameSeen)), key=lambda seen: seen.cycle)
    assert any(seen.replay for seen in frames) and any(seen.damaged for seen in frames)
    return SimpleNamespace(pcap=pcap, trace=trace, frames=frames, completed=completed)
