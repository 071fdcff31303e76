"""Which xPUs of a cluster are RTL, and putting them on their links."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from upn512.host.interface.setup import Setup
from upn512.host.runtime.checks import items_of, one_of, whole_number
from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.topology import Topology
from upn512.protocol.xpu.config import MOST_GROUPS, XpuConfig

from .base import Engine
from .rtl import RtlEngine
from .rtl.accelerator import RtlAccelerator

XPUS = ("python", "rtl")
MEMORY_LATENCY = 100
MOST_MEMORY_LATENCY = 1000


def hardware_xpus(
    xpu: str | Iterable[str], config: SwitchConfig, topology: Topology, engine: str
) -> frozenset[int]:
    """The numbers of the xPUs in RTL, given one kind for all or a kind for each."""
    kinds = [xpu] * topology.xpus if isinstance(xpu, str) else items_of("xpu", xpu, topology.xpus)
    numbers = frozenset(number for number, kind in enumerate(kinds) if one_of("xpu", kind, XPUS) == "rtl")
    if numbers:
        XpuConfig(config, topology.planes)
        if engine != "rtl":
            raise InputError("an xPU in RTL needs the rtl engine: the model has no pins for it")
        if config.phy is not None:
            raise InputError("xPUs in RTL are simulated without a PHY: leave out one of the two")
        if config.groups > MOST_GROUPS:
            raise InputError(
                f"an xPU in RTL serves at most {MOST_GROUPS} groups, so groups cannot be {config.groups}"
            )
    return numbers


def check_memory_latency(cycles: int) -> int:
    """The cycles from a request to an xPU's memory to its answer, if they are within the limits."""
    return whole_number("memory_latency", cycles, 1, MOST_MEMORY_LATENCY)


def attach_xpus(
    fabric: Engine, setup: Setup, memory_latency: int, waves: str | PathLike[str] | None
) -> dict[int, RtlAccelerator]:
    """Put the xPUs in RTL on their links. Returns them by number. The first one's waves go beside `waves`."""
    if not isinstance(fabric, RtlEngine):
        return {}
    numbers = sorted(setup.hardware)
    traces = {} if waves is None else {number: Path(waves).with_suffix(".xpu.fst") for number in numbers[:1]}
    ports = setup.topology.ports
    return {number: fabric.attach(ports[number], memory_latency, traces.get(number)) for number in numbers}
