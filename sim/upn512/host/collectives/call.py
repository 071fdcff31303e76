"""What a rank asks for: the arguments on which all ranks of a collective must agree."""

import struct
import zlib
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from upn512.protocol import DType, InputError, Op, SwitchConfig
from upn512.protocol.operands import check_reduction

MAX_BYTES = (1 << 32) - 1
"""The most that the header's `total_length` can say."""
NOTE = struct.Struct(">IHBB")
"""What stands before the data in a segment: the call's extent, tag and arithmetic, and then a phase."""

_NAMED_RANKS = 8
_TYPE_CODES = {
    pair: code
    for code, pair in enumerate([*((d, None) for d in DType), *((d, w) for d in DType for w in d.wider)])
}
"""For each type of the operands and wider type of the result."""

_Name = TypeVar("_Name", bound=StrEnum)


class Collective(StrEnum):
    """The operations of a group."""

    ALL_REDUCE = "all-reduce"
    REDUCE = "reduce"
    REDUCE_SCATTER = "reduce-scatter"
    ALL_GATHER = "all-gather"
    BROADCAST = "broadcast"
    ALL_TO_ALL = "all-to-all"
    BARRIER = "barrier"
    DISPATCH = "dispatch"
    COMBINE = "combine"

    @property
    def reduces(self) -> bool:
        return self in (Collective.ALL_REDUCE, Collective.REDUCE, Collective.REDUCE_SCATTER)

    @property
    def rooted(self) -> bool:
        return self in (Collective.REDUCE, Collective.BROADCAST)

    @property
    def splits(self) -> bool:
        """Whether each rank's input is one block for every rank."""
        return self in (Collective.REDUCE_SCATTER, Collective.ALL_TO_ALL)

    def output_count(self, count: int, ranks: int) -> int:
        """Elements that a rank gets for `count` that it gives."""
        if self is Collective.REDUCE_SCATTER:
            return count // ranks
        return count * ranks if self is Collective.ALL_GATHER else count


SYMMETRIC = tuple(kind for kind in Collective if kind not in (Collective.DISPATCH, Collective.COMBINE))


class Algo(StrEnum):
    """How a collective moves its data."""

    SWITCH = "switch"
    """The switch replicates and reduces. Ranks push their operands."""
    PULL = "pull"
    """The same, but the owner of each block pulls the operands."""
    RING = "ring"
    DIRECT = "direct"
    AUTO = "auto"
    """Stands for the fastest exact one. It is replaced before the call reaches an xPU."""
    HIERARCHICAL = "hierarchical"
    """Reduces within each leaf and then across them, so it is not exact. xPUs get only its stages."""

    @property
    def in_switch(self) -> bool:
        return self in (Algo.SWITCH, Algo.PULL)

    @property
    def inexact(self) -> bool:
        """Whether its reductions may round more than once."""
        return self in (Algo.RING, Algo.HIERARCHICAL)


_KIND_CODES = {kind: code for code, kind in enumerate(Collective)}
_ALGO_CODES = {algo: code for code, algo in enumerate(Algo)}


class Call(NamedTuple):
    """One rank's arguments. `elements` counts those of its input, or of a token."""

    kind: Collective
    algo: Algo = Algo.SWITCH
    dtype: DType = DType.INT32
    elements: int = 0
    op: Op = Op.SUM
    saturate: bool = False
    root: int = 0
    opaque: np.dtype[Any] | None = None
    """In place of `dtype`, a type that is no operand type. Only a collective that copies has one."""
    priority: int = 0
    """The one argument on which the ranks need not agree."""
    out_dtype: DType | None = None
    """A wider type for the result of a reduction."""
    counts: tuple[int, ...] | None = None
    """Of an uneven collective: the elements in each rank's block. In an all-to-all, what this rank sends."""
    out_counts: tuple[int, ...] | None = None
    """Of an uneven all-to-all: the elements that this rank receives from each."""

    @property
    def shared(self) -> "Call":
        """What must be the same in every rank's call."""
        call = self._replace(priority=0)
        if self.counts is None or self.kind is Collective.REDUCE_SCATTER:
            return call
        return call._replace(
            elements=0, counts=self.counts if self.out_counts is None else (), out_counts=None
        )

    @property
    def reduces(self) -> bool:
        return self.kind.reduces or self.kind is Collective.COMBINE

    @property
    def needs_mixed_precision(self) -> bool:
        """Whether only a switch with that option can reduce it."""
        return self.op is Op.AVG or self.out_dtype is not None

    @property
    def result_dtype(self) -> DType:
        return self.dtype if self.out_dtype is None else self.out_dtype

    @property
    def growth(self) -> int:
        """The bytes of a result for each byte of an operand."""
        return 1 if self.out_dtype is None else 2

    @property
    def uses_slots(self) -> bool:
        """Whether it reduces in the switch, or at least agrees there."""
        return self.algo.in_switch and self.kind is not Collective.DISPATCH

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize if self.opaque is None else self.opaque.itemsize

    @property
    def nbytes(self) -> int:
        return self.elements * self.itemsize

    @property
    def extent(self) -> int:
        """What the ranks compare in place of their lengths: the bytes, or a checksum of uneven counts."""
        if self.counts is None:
            return self.nbytes
        return _checksum(self.counts) if self.out_counts is None else 0

    @property
    def type_name(self) -> str:
        return self.dtype.label if self.opaque is None else self.opaque.name

    @property
    def arithmetic(self) -> int:
        """The type and operation in one byte. An opaque type is known by its family and its size."""
        if self.opaque is None:
            return _TYPE_CODES[self.dtype, self.out_dtype] << 3 | self.op << 1 | self.saturate
        return 1 << 7 | ("biufc".find(self.opaque.kind) + 1) << 4 | self.opaque.itemsize.bit_length() % 16

    @property
    def tag(self) -> int:
        """What the header has no field for, in its 16 free bits, so that the slots compare it too."""
        # An uneven collective has no root.
        return (
            _KIND_CODES[self.kind] << 12
            | _ALGO_CODES[self.algo] << 10
            | self.root
            | (self.counts is not None)
        )

    def of(self, dtype: DType, elements: int) -> "Call":
        """This call on such operands. An `out_dtype` that is their own type stands for none."""
        out_dtype = None if self.out_dtype is dtype else self.out_dtype
        return self._replace(dtype=dtype, opaque=None, elements=elements, out_dtype=out_dtype)

    def output_count(self, rank: int, ranks: int) -> int:
        """The elements that `rank` gets."""
        if self.counts is None:
            return self.kind.output_count(self.elements, ranks)
        if self.kind is Collective.REDUCE_SCATTER:
            return self.counts[rank]
        return sum(self.out_counts or self.counts)

    def lacking(self, config: SwitchConfig) -> str | None:
        """What a switch was generated without, and would need to reduce this call."""
        if self.reduces and self.dtype not in config.dtypes:
            return self.dtype.label
        if self.needs_mixed_precision and not config.mixed_precision:
            return f"mixed_precision, which {'avg' if self.op is Op.AVG else 'a wider result'} needs"
        return None

    def note(self, phase: int) -> bytes:
        """The start of a segment. The receiver compares all but the last byte with its own call's."""
        return NOTE.pack(self.extent, self.tag, self.arithmetic, phase)

    def check(self, ranks: int) -> None:
        """Refuse a call that a group of this size cannot make."""
        if not 0 <= self.root < ranks:
            raise InputError(f"the root must be a rank from 0 to {ranks - 1}, not {self.root}")
        check_reduction(self.dtype, self.op, self.out_dtype)
        if self.kind.splits and self.counts is None and self.elements % ranks:
            raise InputError(
                f"{self.kind} needs a number of elements that {ranks} divides, not {self.elements}"
            )
        if self.algo is Algo.PULL and not self.kind.reduces:
            raise InputError(f"{self.kind} reduces nothing, so it has no pull algorithm")
        scatters = self.counts is not None and self.kind is Collective.REDUCE_SCATTER
        most = max(self.output_count(rank, ranks) for rank in range(ranks if scatters else 1))
        if max(self.elements, most * self.growth) * self.itemsize > MAX_BYTES:
            raise InputError("a rank's buffer must be under 4 GiB")

    def __str__(self) -> str:
        words = [str(self.kind)]
        if self.kind is Collective.DISPATCH:
            words.append(f"of {self.nbytes}-byte tokens")
        elif self.kind is not Collective.BARRIER:
            words.append(f"of {self.elements} {self.type_name}")
        if self.counts is not None:
            words.append(f"in blocks of {_listed([str(count) for count in self.counts])}")
        if self.out_dtype is not None:
            words.append(f"to {self.out_dtype.label}")
        if self.kind.reduces or self.op is not Op.SUM or self.saturate:
            words.append(f"({'saturating ' * self.saturate}{self.op.name.lower()})")
        if self.kind.rooted:
            words.append(f"with root {self.root}")
        return " ".join([*words, f"by {self.algo}"])


@lru_cache(maxsize=64)
def _checksum(counts: tuple[int, ...]) -> int:
    return zlib.crc32(struct.pack(f">{len(counts)}I", *counts))


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED_RANKS} more" if len(names) > _NAMED_RANKS else ""
    return ", ".join(names[:_NAMED_RANKS]) + more


def named(choices: type[_Name], name: str) -> _Name:
    """The member of `choices` with this name."""
    if not isinstance(name, str) or name not in list(choices):
        raise InputError(f"{name!r} is not one of {', '.join(choices)}")
    return choices(name)


def moe_algo(name: str) -> Algo:
    """Dispatch and combine go through the switch's replication and slots, or by unicast."""
    algo = named(Algo, name)
    if algo not in (Algo.SWITCH, Algo.DIRECT, Algo.AUTO):
        raise InputError(f"dispatch and combine have the algorithms switch, direct and auto, not {algo}")
    return algo


def name_ranks(ranks: Iterable[int], xpus: Sequence[int]) -> str:
    """Ranks in words, each with its xPU where the two numbers differ."""
    names = [str(rank) if xpus[rank] == rank else f"{rank} (xPU {xpus[rank]})" for rank in sorted(ranks)]
    return f"rank{'s' * (len(names) > 1)} {_listed(names)}"


def block_start(count: int, blocks: int, block: int) -> int:
    """The first element of one of the near-equal `blocks` of `count` elements."""
    return count * block // blocks
