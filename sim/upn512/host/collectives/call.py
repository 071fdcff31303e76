"""What a rank asks for: the arguments on which all ranks of a collective must agree."""

import struct
from enum import StrEnum
from typing import NamedTuple, TypeVar

from upn512.protocol import DType, InputError, Op

MAX_BYTES = (1 << 32) - 1
"""The most that the header's `total_length` can say."""
NOTE = struct.Struct(">IHBB")
"""What stands before the data in a segment: the call's bytes, tag and arithmetic, and then a phase."""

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

    @property
    def nbytes(self) -> int:
        return self.elements * self.dtype.itemsize

    @property
    def tag(self) -> int:
        """What the header has no field for, in its 16 free bits, so that the slots compare it too."""
        return _KIND_CODES[self.kind] << 12 | _ALGO_CODES[self.algo] << 10 | self.root

    def note(self, phase: int) -> bytes:
        """The start of a segment. The receiver compares all but the last byte with its own call's."""
        return NOTE.pack(self.nbytes, self.tag, self.dtype << 3 | self.op << 1 | self.saturate, phase)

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
        if max(self.elements, self.kind.output_count(self.elements, ranks)) * self.dtype.itemsize > MAX_BYTES:
            raise InputError("a rank's buffer must be under 4 GiB")

    def __str__(self) -> str:
        words = [str(self.kind)]
        if self.kind is Collective.DISPATCH:
            words.append(f"of {self.nbytes}-byte tokens")
        elif self.kind is not Collective.BARRIER:
            words.append(f"of {self.elements} {self.dtype.label}")
        if self.kind.reduces:
            words.append(f"({'saturating ' * self.saturate}{self.op.name.lower()})")
        if self.kind.rooted:
            words.append(f"with root {self.root}")
        return " ".join([*words, f"by {self.algo}"])


def named(choices: type[_Name], name: str) -> _Name:
    """The member of `choices` with this name."""
    try:
        return choices(name)
    except ValueError:
        raise InputError(f"{name!r} is not one of {', '.join(choices)}") from None


def block_start(count: int, blocks: int, block: int) -> int:
    """The first element of one of the near-equal `blocks` of `count` elements."""
    return count * block // blocks
