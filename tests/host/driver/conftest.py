import pytest

from upn512.engine import Cluster

KINDS = {"python": ["python"] * 8, "rtl": ["rtl"] * 8, "mixed": ["rtl", "python"] * 4}
ACROSS_LEAVES = {"ports": 4, "leaves": 3, "spines": 2, "planes": 1}


@pytest.fixture
def open_cluster():
    """Opens clusters of two planes. xPUs 0 and 2 are RTL in a mixed one, and 1 and 3 are Python.

    In a kind that ends in "across leaves", xPUs 0, 1 and 2 are each on a leaf of their own, in one plane.
    """
    opened = []

    def start(kind="rtl", xpus=4, **options):
        if kind != (kind := kind.removesuffix(" across leaves")):
            options = ACROSS_LEAVES | {"xpu_ports": [0, 2, 4, 5][:xpus]} | options
        engine = "model" if kind == "python" else "rtl"
        options = {
            "planes": 2,
            "xpu_ports": range(xpus),
            "xpu": KINDS[kind][:xpus],
            "engine": engine,
        } | options
        opened.append(Cluster(**options))
        return opened[-1]

    yield start
    for cluster in opened:
        cluster.close()


@pytest.fixture
def counted():
    """Reads one of the hardware's counters."""

    def read(cluster, xpu, name):
        values, registers = {}, cluster.hosts.xpus[xpu].registers
        registers.read([name], values.update)
        registers.flush()
        return values[name]

    return read
