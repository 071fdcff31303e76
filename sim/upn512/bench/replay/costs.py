"""What one transfer asks of an xPU's links and memory under each algorithm, and how long it takes alone."""

import math
from collections import Counter
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import NamedTuple

from upn512.host.collectives.call import Algo, Call, Collective
from upn512.host.collectives.estimate import estimate
from upn512.protocol import DType, InputError
from upn512.protocol.config import ceil_div, plain
from upn512.workloads.jobs import Group, Transfer
from upn512.workloads.jobs.job import GATHER, RECEIVE, SCATTER, SEND

from ..collectives import link_load
from ..testbed import Testbed

ALGOS = (Algo.SWITCH, Algo.RING, Algo.DIRECT)

_TIMED_AS = {
    GATHER: Collective.ALL_GATHER,
    SCATTER: Collective.ALL_TO_ALL,
    SEND: Collective.BROADCAST,
    RECEIVE: Collective.BROADCAST,
}
"""By unicast, these load their busiest link as that collective does."""
_LONG = 1 << 30
"""A transfer of this size shows the rate that an algorithm sustains."""
_RATES = 1e-6, 1e12


@dataclass(frozen=True)
class Xpu:
    """What an xPU has besides its links to the switches."""

    memory_bandwidth: float = 2000.0
    """In 10^9 bytes a second, for reads and writes together."""
    scale_out_gbps: float = 400.0
    """Its payload each way to other scale-up domains, in 10^9 bits a second."""
    scale_out_us: float = 5.0
    """The latency of a step between domains."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, least = plain(getattr(self, field.name)), _RATES[0] * (field.name != "scale_out_us")
            if type(value) not in (int, float) or not least <= value <= _RATES[1]:
                raise InputError(f"{field.name} must be from {least:g} to {_RATES[1]:g}, not {value!r}")


class Work(NamedTuple):
    """Bytes that an xPU handles itself, on average over the group."""

    read: float = 0.0
    written: float = 0.0
    added: float = 0.0


class Cost(NamedTuple):
    """A transfer streams for `busy_us` if it is alone, and then takes `latency_us` without any resource."""

    algo: Algo | None = None
    """None if no two of its ranks share a switch."""
    busy_us: float = 0.0
    latency_us: float = 0.0
    uses: tuple[float, ...] = ()
    """While it streams: its share of the uplinks, the downlinks, scale-out each way, and memory."""
    work: Work = Work()
    scale_out_bytes: float = 0.0

    @property
    def us(self) -> float:
        return self.busy_us + self.latency_us


class Spread(NamedTuple):
    """How a group lies over scale-up domains: in how many, and its fewest and most members in one."""

    domains: int
    fewest: int
    most: int
    leaves: int
    """The most leaves that it has in one domain."""


class Costs:
    """For a job whose xPUs fill one scale-up domain after the other, each a `testbed`."""

    def __init__(self, testbed: Testbed, xpu: Xpu) -> None:
        self._testbed, self._xpu = testbed, xpu
        self.spread = cache(self._spread)
        self.options = cache(self._options)
        self._cycles = cache(self._estimate)

    def slot_share(self, groups: int) -> int | None:
        """The slots that each of so many groups holds in an engine, or None for all that it needs."""
        testbed = self._testbed
        return testbed.slots or (max(1, testbed.config.slots // groups) if groups > 1 else None)

    def _spread(self, group: Group) -> Spread:
        """That of its worst instance, since the step waits for that one."""
        config, spreads = self._testbed.config, []
        for members in group.instances:
            counts = Counter(xpu // config.xpus for xpu in members).values()
            leaves = Counter(
                leaf // max(1, config.leaves) for leaf in {xpu // config.edge_ports for xpu in members}
            )
            spreads.append(Spread(len(counts), min(counts), max(counts), max(leaves.values())))
        return max(spreads, key=lambda spread: (spread.domains, -spread.fewest, spread.leaves))

    def _options(self, transfer: Transfer, slots: int | None) -> dict[Algo, Cost]:
        """Its cost under each of `ALGOS`. Where one does not apply, the faster unicast stands in."""
        kind = _TIMED_AS.get(transfer.name) or Collective(transfer.name)
        costs = {algo: self._cost(transfer, kind, algo, None) for algo in (Algo.DIRECT, Algo.RING)}
        in_switch = transfer.name not in _TIMED_AS and kind is not Collective.ALL_TO_ALL
        if in_switch and (transfer.dtype in self._testbed.config.dtypes or not kind.reduces):
            return {Algo.SWITCH: self._cost(transfer, kind, Algo.SWITCH, slots), **costs}
        return {Algo.SWITCH: min(costs.values(), key=lambda cost: cost.us), **costs}

    def _cost(self, transfer: Transfer, kind: Collective, algo: Algo, slots: int | None) -> Cost:
        """The collective among the members in each domain, pipelined with a unicast one across domains."""
        testbed, xpu, ranks = self._testbed, self._xpu, transfer.group.size
        domains, fewest, most, leaves = self.spread(transfer.group)
        if ranks == 1:
            return Cost()
        size = 0 if kind is Collective.BARRIER else transfer.size
        local_size = size * most // ranks if kind is Collective.ALL_TO_ALL else size
        up = down = streaming = latency = 0.0
        works = []
        if most > 1:
            call = call_for(kind, algo, local_size, most)
            within = self._within(call, most, leaves, slots)
            up, down, streaming, latency = (cycles / testbed.clock_mhz for cycles in within)
            whole = algo is Algo.DIRECT and testbed.sizing(most).one_shot(call.nbytes)
            works.append(_work(kind, local_size, most, in_switch=algo.in_switch, one_shot=whole))
        out = 0.0
        if domains > 1:
            if kind is Collective.ALL_TO_ALL:
                out = size * (ranks - fewest) / ranks
                works.append(Work(out, out))
            else:
                share = size if kind.rooted else ceil_div(size, fewest)
                out = link_load(call_for(kind, Algo.RING, share, domains), domains)
                works.append(_work(kind, size / most, domains, in_switch=False))
            passes = 2 if kind is Collective.ALL_REDUCE else 1
            latency += passes * math.ceil(math.log2(domains)) * xpu.scale_out_us
        sends, receives = transfer.name != RECEIVE, transfer.name != SEND
        work = Work(size * sends, size * receives) if transfer.is_message else total(works)
        across = out * 8 / xpu.scale_out_gbps / 1000
        times = up * sends, down * receives, across * sends, across * receives, memory_us(work, xpu)
        busy = max(*times, streaming)
        uses = tuple(time / busy for time in times) if busy else ()
        return Cost(algo if most > 1 else None, busy, latency, uses, work, out * sends)

    def _within(
        self, call: Call, ranks: int, leaves: int, slots: int | None
    ) -> tuple[float, float, float, float]:
        """In cycles: what a call needs of the uplinks and of the downlinks, its streaming, and the rest.

        With too few slots it streams for longer than it needs the links.
        """
        busy = self._streaming(call, ranks, leaves, slots)
        up = down = min(busy, self._streaming(call, ranks, leaves, None))
        if call.algo.in_switch and call.kind is Collective.REDUCE_SCATTER:
            down /= ranks
        elif call.algo.in_switch and call.kind is Collective.ALL_GATHER:
            up /= ranks - 1
        return up, down, busy, self._cycles(call, ranks, leaves, slots) - busy

    def _streaming(self, call: Call, ranks: int, leaves: int, slots: int | None) -> float:
        load, long = link_load(call, ranks), call_for(call.kind, call.algo, _LONG, ranks)
        sustained = load and load * self._cycles(long, ranks, leaves, slots) / link_load(long, ranks)
        return min(self._cycles(call, ranks, leaves, slots), sustained)

    def _estimate(self, call: Call, ranks: int, leaves: int, slots: int | None) -> int:
        return estimate(call, replace(self._testbed, slots=slots).sizing(ranks, leaves)).cycles


def call_for(kind: Collective, algo: Algo, size: int, ranks: int, dtype: DType = DType.BF16) -> Call:
    """The smallest call whose larger buffer holds `size` bytes. Its time is the same for every type."""
    blocks = ranks if kind.splits or kind is Collective.ALL_GATHER else 1
    count = ceil_div(size, dtype.itemsize * blocks)
    return Call(kind, algo, dtype, count * ranks if kind.splits else count)


def _work(kind: Collective, size: float, ranks: int, *, in_switch: bool, one_shot: bool = False) -> Work:
    """An operand that arrives by unicast is written, read back and added. A sum is sent as it is made."""
    own = size / ranks
    others = size - own
    if kind is Collective.ALL_REDUCE and in_switch:
        return Work(size, size)
    if kind is Collective.ALL_REDUCE and one_shot:
        return Work((2 * ranks - 1) * size, ranks * size, (ranks - 1) * size)
    reducing = Work(size, own) if in_switch else Work(size + others, size, others)
    copying = Work(own if in_switch else others, others)
    if kind is Collective.ALL_REDUCE:
        return total([reducing, copying])
    return reducing if kind.reduces else copying


def total(works: list[Work]) -> Work:
    """Their sum."""
    return Work(*map(sum, zip(*works, strict=True)))


def memory_us(work: Work, xpu: Xpu) -> float:
    """The time for which that takes all of the memory's bandwidth."""
    return (work.read + work.written) / xpu.memory_bandwidth / 1000
