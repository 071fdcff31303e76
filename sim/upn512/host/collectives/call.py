"""What a rank asks for: the arguments on which all ranks of a collective must agree."""

import struct
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

import numpy as np

from upn512.protocol import DType, InputError, Op

MAX_BYTES = (1 << 32) - 1
"""The most that the header's `total_length` can say."""
NOTE = struct.Struct(">IHBB")
"""What stands before the data in a segment: the call's bytes, tag and arithmetic, and then a phase."""

_NAMED_RANKS = 8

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

    @property
    def in_switch(self) -> bool:
        return self in (Algo.SWITCH, Algo.PULL)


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
    def type_name(self) -> str:
        return self.dtype.label if self.opaque is None else self.opaque.name

    @property
    def arithmetic(self) -> int:
        """The type and operation in one byte. An opaque type is known by its family and its size."""
        if self.opaque is None:
            return self.dtype << 3 | self.op << 1 | self.saturate
        return 1 << 7 | ("biufc".find(self.opaque.kind) + 1) << 4 | self.opaque.itemsize.bit_length() % 16

    @property
    def tag(self) -> int:
        """What the header has no field for, in its 16 free bits, so that the slots compare it too."""
        return _KIND_CODES[self.kind] << 12 | _ALGO_CODES[self.algo] << 10 | self.root

    def note(self, phase: int) -> bytes:
        """The start of a segment. The receiver compares all but the last byte with its own call's."""
        return NOTE.pack(self.nbytes, self.tag, self.arithmetic, phase)

    def check(self, ranks: int) -> None:
        """Refuse a call that a group of this size cannot make."""
        if not 0 <= self.root < ranks:
            raise InputError(f"the root must be a rank from 0 to {ranks - 1}, not {self.root}")
        if self.kind.splits and self.elements % ranks:
            raise InputError(
                f"{self.kind} needs a number of elements that {ranks} divides, not {self.elements}"
            )
        if self.algo is Algo.PULL and not self.kind.reduces:
            raise InputError(f"{self.kind} reduces nothing, so it has no pull algorithm")
        if max(self.elements, self.kind.output_count(self.elements, ranks)) * self.itemsize > MAX_BYTES:
            raise InputError("a rank's buffer must be under 4 GiB")

    def __str__(self) -> str:
        words = [str(self.kind)]
        if self.kind is Collective.DISPATCH:
            words.append(f"of {self.nbytes}-byte tokens")
        elif self.kind is not Collective.BARRIER:
            words.append(f"of {self.elements} {self.type_name}")
        if self.kind.reduces:
            words.append(f"({'saturating ' * self.saturate}{self.op.name.lower()})")
        if self.kind.rooted:
            words.append(f"with root {self.root}")
        return " ".join([*words, f"by {self.algo}"])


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
    more = f" and {len(names) - _NAMED_RANKS} more" if len(names) > _NAMED_RANKS else ""
    return f"rank{'s' * (len(names) > 1)} {', '.join(names[:_NAMED_RANKS])}{more}"


def block_start(count: int, blocks: int, block: int) -> int:
    """The first element of one of the near-equal `blocks` of `count` elements."""
    return count * block // blocks
