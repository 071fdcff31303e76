"""`hierarchical`: a reduction as three collectives of smaller groups, so that less crosses the spines."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from upn512.numerics import convert, numpy_dtype
from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError, Op, RunError
from upn512.protocol.config import ceil_div

from ..collectives.call import Algo, Call, Collective, block_start
from ..collectives.hierarchy import Leaves, finished, stage
from ..interface.endpoint import Endpoint
from ..interface.setup import Setup
from ..interface.work import SymmetricWork
from ..manager import Binding, Manager
from ..runtime.loop import Handle, Loop
from ..runtime.memory import Bytes, as_bytes
from .caller import Caller
from .choice import choose

_SLICE_CHUNKS = 8
"""The stages overlap slice by slice. A slice gives each rail this many of a slot's chunks."""
_CAUSES_NAMED = 8
_SLICES_ACROSS = 2
"""The slices that cross the spines at a time. The leaves do not run further ahead."""


class _Stages:
    """Two groups on each leaf, to scatter and to gather, and a group across the leaves for each *rail*.

    Rail k is the k-th rank of every leaf. Any further ranks of a leaf get no block.
    """

    def __init__(self, leaves: Leaves, rails: int, make: Callable[[Sequence[int]], list[Caller]]) -> None:
        self.rails = rails
        self.failures: dict[str, None] = {}

        def by_rank(sets: Sequence[Sequence[int]]) -> dict[int, Caller]:
            return {rank: caller for ranks in sets for rank, caller in zip(ranks, make(ranks), strict=True)}

        self.scatter, self.gather = by_rank(leaves), by_rank(leaves)
        self.across = by_rank([[ranks[rail] for ranks in leaves] for rail in range(rails)])


class Hierarchy:
    """One group's. Its stages' groups are made by the first call, and afresh after one of them has failed."""

    def __init__(
        self, binding: Binding, xpus: Sequence[Endpoint], manager: Manager, setup: Setup, loop: Loop
    ) -> None:
        self._members = binding.info.members
        self._xpus, self._manager, self._setup, self._loop = xpus, manager, setup, loop
        by_leaf = defaultdict(list)
        for rank, xpu in enumerate(self._members):
            by_leaf[setup.topology.leaf_of(xpu)].append(rank)
        self.leaves: Leaves = tuple(map(tuple, by_leaf.values()))
        self._bindings: list[Binding] = []
        self._stages: _Stages | None = None
        self._used_by: dict[int, _Stages] = {}
        """By the number of each collective, so that a rank that calls late shares the others' fate."""
        self._latest: dict[int, Handle[Any]] = {}

    def prepare(self, call: Call) -> None:
        """Refuse a call that the switches cannot reduce, or whose groups do not fit."""
        if lacking := stage(call).lacking(self._setup.config):
            raise InputError(f"this switch was generated without {lacking}, in which hierarchical reduces")
        if self._stages is None:
            # Each rail takes an entry in the trunks' tables.
            rails = min(*map(len, self.leaves), ceil_div(self._setup.config.groups, 2))
            try:
                self._stages = _Stages(self.leaves, rails, self._make)
            except InputError as error:
                self.free()
                raise InputError(f"hierarchical needs groups of its own, and {error}") from error

    def free(self) -> None:
        """Give back the stages' groups. What is open in them fails."""
        bindings, self._bindings, self._stages = self._bindings, [], None
        for binding in [binding for binding in bindings if not binding.freed]:
            self._manager.free_group(binding)

    def start(self, caller: Caller, call: Call, source: Bytes, target: Bytes) -> Handle[None]:
        """One rank's part. It follows that rank's earlier ones."""
        assert self._stages is not None
        self._used_by = {n: each for n, each in self._used_by.items() if each.failures or n >= caller.called}
        stages = self._used_by.setdefault(caller.called, self._stages)
        program = self._run(stages, caller.rank, call, source, target, _agree(caller, call))
        self._latest[caller.rank] = handle = self._loop.spawn(program, f"{call} on rank {caller.rank}")
        return handle

    def _make(self, ranks: Sequence[int]) -> list[Caller]:
        self._bindings.append(binding := self._manager.create_group(self._members[rank] for rank in ranks))
        failed: set[int] = set()
        return [Caller(self._xpus[xpu], self._setup, binding, failed) for xpu in binding.info.members]

    async def _run(
        self, stages: _Stages, rank: int, call: Call, source: Bytes, target: Bytes, agreed: Handle[bool]
    ) -> None:
        earlier = self._latest.get(rank)
        if not await agreed:
            raise RunError(f"the ranks disagree: rank {rank} called {call}, and another rank did not")
        try:
            if earlier is not None and not earlier.done:
                await earlier
            total = await self._all_reduce(stages, rank, call, source.view(numpy_dtype(call.dtype)))
        except RunError as error:
            if stages is self._stages:
                # The stage that fails first may only have waited for another, whose verdict is yet to come.
                stages.failures[str(error)] = None
                await self._loop.sleep(self._setup.timing.suspicion)
            if stages is self._stages:
                self.free()
            causes = "; ".join(list(stages.failures)[:_CAUSES_NAMED]) or error
            raise RunError(f"{call} failed in its stages: {causes}") from error
        if call.kind is Collective.REDUCE_SCATTER:
            counts = call.counts or [len(total) // len(self._members)] * len(self._members)
            total = total[sum(counts[:rank]) :][: counts[rank]]
        if call.kind is not Collective.REDUCE or rank == call.root:
            target[:] = as_bytes(total)

    async def _all_reduce(self, stages: _Stages, rank: int, call: Call, data: Array) -> Array:
        each, config, scatter = stage(call), self._setup.config, stages.scatter[rank]
        widens = each.dtype in config.wider(call.dtype) and call.dtype in config.dtypes
        first = each._replace(dtype=call.dtype, out_dtype=each.dtype) if widens else each
        data = data if first.dtype is call.dtype else convert(data, first.dtype)
        total = np.empty(len(data), numpy_dtype(call.result_dtype))
        size = _SLICE_CHUNKS * stages.rails * config.slot_bytes // each.itemsize
        slices = [slice(start, start + size) for start in range(0, len(data), size)]
        counts = [_counts(len(data[span]), stages.rails, scatter.sizing.ranks) for span in slices]
        scattering = first._replace(kind=Collective.REDUCE_SCATTER)
        gathering = Call(Collective.ALL_GATHER, dtype=call.result_dtype, priority=call.priority)
        crossing = each._replace(kind=Collective.ALL_REDUCE)
        blocks: list[Handle[Array]] = []
        gathers = []
        for step in range(len(slices) + 1 + _SLICES_ACROSS):
            if step < len(slices):
                blocks.append(_post(scatter, scattering._replace(counts=counts[step]), data[slices[step]]))
            if 0 <= (index := step - 1) < len(slices):
                partial = await blocks[index]
                if rank in stages.across:
                    blocks[index] = _post(stages.across[rank], crossing, partial)
            if (index := step - 1 - _SLICES_ACROSS) >= 0:
                block = finished(call, await blocks[index], len(self._members))
                gather = gathering._replace(counts=counts[index])
                gathers.append(_post(stages.gather[rank], gather, block, total[slices[index]]))
        await self._loop.gather(gathers)
        return total


def _counts(elements: int, rails: int, ranks: int) -> tuple[int, ...]:
    starts = [block_start(elements, rails, min(rank, rails)) for rank in range(ranks + 1)]
    return tuple(np.diff(starts).tolist())


def _post(caller: Caller, call: Call, data: Array, out: Array | None = None) -> Handle[Array]:
    call = call._replace(elements=len(data))
    if caller.freed:
        raise RunError(f"group {caller.group.number} was freed during a collective")
    if out is None:
        out = np.empty(call.output_count(caller.rank, caller.sizing.ranks), numpy_dtype(call.result_dtype))
    work = SymmetricWork(caller.group, caller.called, call, as_bytes(data), as_bytes(out))
    return caller.post(work).map(lambda _: out)


def _agree(caller: Caller, call: Call) -> Handle[bool]:
    """Whether all ranks made this call: the largest checksum is then also the smallest."""
    checksum = zlib.crc32(repr(call.shared).encode()) >> 1
    both = Call(Collective.ALL_REDUCE, Algo.AUTO, DType.INT32, 2, Op.MAX, priority=call.priority)
    largest = _post(caller, choose(both, caller.sizing), np.array([checksum, -checksum], np.int32))
    return largest.map(lambda pair: bool(pair[0] == -pair[1]))
