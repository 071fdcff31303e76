"""A training job, whatever file it came from: for each rank, a graph of compute and communication."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, Self

from upn512.host.collectives.call import SYMMETRIC
from upn512.protocol import DType, InputError

from ..values import parse_size, squash

MAX_XPUS = 1 << 18
MAX_TASKS = 1 << 20
"""For one rank."""
MAX_AMOUNT = 10**15
"""Of bytes, or of time in the file's unit."""

COMPUTE = "compute"
"""The stream of the xPU's own work. Communication is exposed while this one is idle."""
SEND, RECEIVE = "send", "receive"
GATHER, SCATTER = "gather", "scatter"

_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'\s]\d{3})+")
_SPELLINGS = {squash(name): str(name) for name in (*SYMMETRIC, GATHER, SCATTER, SEND)} | {
    "recv": RECEIVE,
    "isend": SEND,
    "irecv": RECEIVE,
}


@dataclass(frozen=True, eq=False)
class Group:
    """The xPUs that communicate. Its `instances` all make the same calls at the same time."""

    name: str
    instances: tuple[Sequence[int], ...]

    @classmethod
    def strided(cls, name: str, size: int, stride: int, xpus: int) -> Self:
        """All `xpus` in groups of `size`, whose members are `stride` apart."""
        span = size * stride
        if xpus % span:
            raise InputError(f"{xpus} xPUs cannot form {name} groups of {size}, with members {stride} apart")
        firsts = (block + offset for block in range(0, xpus, span) for offset in range(stride))
        return cls(name, tuple(range(first, first + span, stride) for first in firsts))

    @property
    def size(self) -> int:
        return len(self.instances[0])


class Transfer(NamedTuple):
    """A collective, or one end of a message between two xPUs."""

    name: str
    """As in `upn run`, or `gather`, `scatter`, `send` or `receive`."""
    size: int
    """The bytes of a rank's larger buffer."""
    group: Group
    listed: int
    """The bytes as the file gives them."""
    dtype: DType | None = DType.BF16
    """None for a type that no switch reduces."""
    peer: int | None = None
    """The other end of a message, if the file names it."""

    @classmethod
    def of_input(cls, name: str, nbytes: int, group: Group, dtype: DType | None = DType.BF16) -> Self:
        """For a file that lists each rank's input."""
        return cls(name, nbytes * (group.size if name in ("all-gather", GATHER) else 1), group, nbytes, dtype)

    @property
    def is_message(self) -> bool:
        return self.name in (SEND, RECEIVE)


class Task(NamedTuple):
    """A `transfer`, or else work of `us` microseconds. It starts once the tasks in `after` have ended."""

    name: str
    stream: str
    """A stream runs one task at a time, in the order in which they become ready."""
    after: tuple[int, ...]
    us: float = 0.0
    transfer: Transfer | None = None


@dataclass
class Program:
    """What one rank does in `steps` training steps."""

    rank: int = 0
    tasks: list[Task] = field(default_factory=list)
    listed: list[Transfer] = field(default_factory=list)
    """The transfers that the file lists. The tasks may repeat some, and leave out those of start-up."""
    steps: int = 1
    bubble: float = 0.0
    """What a pipeline takes to fill and drain, as a share of the time until task `last_pipelined` ends."""
    last_pipelined: int = 0
    measured_us: float | None = None
    """A step's time where the trace was taken."""

    def add(self, task: Task) -> int:
        """Append a task, and return its number."""
        check_tasks(len(self.tasks) + 1)
        self.tasks.append(task)
        return len(self.tasks) - 1

    def compute(self, name: str, us: float, after: Iterable[int]) -> int:
        """Append work of the xPU's own."""
        return self.add(Task(name, COMPUTE, tuple(after), us))

    def communicate(self, name: str, transfer: Transfer, after: Iterable[int]) -> int:
        """Append a transfer, on its group's stream. Each direction of messages has a stream of its own."""
        stream = f"{transfer.group.name} {transfer.name}" if transfer.is_message else transfer.group.name
        return self.add(Task(name, stream, tuple(after), transfer=transfer))


@dataclass
class Job:
    """The programs of the ranks that the files describe, lowest first. The other ranks keep step."""

    format: str
    xpus: int
    programs: list[Program]
    notes: list[str] = field(default_factory=list)
    """What had to be assumed or left out."""

    @property
    def collectives(self) -> dict[str, dict[str, int]]:
        """The count and bytes of each collective that the files list for the first rank."""
        totals: dict[str, dict[str, int]] = {}
        for transfer in self.programs[0].listed:
            if not transfer.is_message:
                total = totals.setdefault(transfer.name, {"count": 0, "bytes": 0})
                total["count"] += 1
                total["bytes"] += transfer.listed
        return totals


class Scale(NamedTuple):
    """What the user says of the job's size."""

    xpus: int | None
    default: int
    """Serves if neither the user nor the file gives a size."""

    def fixed_at(self, xpus: int) -> int:
        """The size of a job whose file fixes its groups."""
        if self.xpus not in (None, xpus):
            raise InputError(f"its groups are those of {xpus} xPUs, so it cannot be replayed on {self.xpus}")
        return checked_xpus(xpus)

    def assumed(self, least: int, notes: list[str]) -> int:
        """The size of a job whose file gives none, and needs at least `least` xPUs."""
        xpus = checked_xpus(self.xpus or max(self.default, least))
        if xpus < least:
            raise InputError(f"it needs at least {least} xPUs, not {xpus}")
        if self.xpus is None:
            notes.append(f"The file does not give the job's size, so it runs on {xpus} xPUs; see --xpus.")
        return xpus


def checked_xpus(xpus: int) -> int:
    """A job's size, if it is within the limit."""
    if not 1 <= xpus <= MAX_XPUS:
        raise InputError(f"a job must have from 1 to {MAX_XPUS:,} xPUs, not {xpus:,}")
    return xpus


def check_tasks(count: int) -> None:
    """Refuse a rank with this many tasks, if that is past the limit."""
    if count > MAX_TASKS:
        raise InputError(f"a rank may have at most {MAX_TASKS:,} operations")


@lru_cache(maxsize=256)
def transfer_name(spelling: str) -> str | None:
    """Our name for `ALLREDUCE`, `_allgather_base` or `reduce_scatter_tensor_coalesced`; None for no such."""
    word = squash(spelling)
    return _SPELLINGS.get(max(filter(word.startswith, _SPELLINGS), key=len, default=""))


def amount(value: object, what: str) -> float:
    """A time or a size from a file, as a number or as text."""
    try:
        number = float(value) if isinstance(value, str | int | float) else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not 0 <= number <= MAX_AMOUNT:
        raise InputError(f"{what} must be a number from 0 to {MAX_AMOUNT:.0e}, not {value!r:.40}")
    return number


def whole_amount(value: object, what: str) -> int:
    """The same, rounded up. Generators that divide by a group's size leave fractions of a byte."""
    if isinstance(value, str) and _GROUPED.fullmatch(value):
        with within(what):
            value = parse_size(value)
    return math.ceil(amount(value, what))


@contextmanager
def within(place: str) -> Iterator[None]:
    """Put a file's name, or a place in it, before the message of a refusal."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
