import pytest


@pytest.fixture
def overhear():
    """Every frame that reaches an xPU of a cluster from then on, as (port, frame)."""

    def start(cluster):
        heard = []
        for xpu in cluster.hosts.xpus:
            xpu.take = lambda arrival, take=xpu.take: (
                heard.append((arrival.port, arrival.frame)) or take(arrival)
            )
        return heard

    return start
