"""The messages between the manager and an xPU. They arrive in order, and each takes `Timing.management`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from upn512.protocol.transport import KEY_BITS

from ..collectives.call import Call


class Grade(IntEnum):
    """How good a link is. Traffic takes the planes whose worst link on its way has the best grade."""

    DOWN = 0
    NOISY = 1
    """Held down by the manager, because replays took most of its time."""
    FLAPPING = 2
    """Held down by the manager, because it lost its signal again and again."""
    NO_SIGNAL = 3
    """The signal is lost, but link retry still holds the frames for its return."""
    GOOD = 4


def best_planes(grades: Sequence[Sequence[int]], xpus: Iterable[int]) -> list[int]:
    """The best planes that join `xpus`, given each plane's grades by xPU. Empty if none does."""
    ends = tuple(xpus)
    worst = [min(map(plane.__getitem__, ends)) for plane in grades]
    best = max(*worst, Grade.DOWN + 1)
    return [plane for plane, grade in enumerate(worst) if grade == best]


FEC_SYMBOL_STEP = 16


class LinkCounts(NamedTuple):
    """What an xPU's end of a link has counted since power-on."""

    replays: int = 0
    replay_timeouts: int = 0
    damaged: int = 0
    """Frames and control words that arrived damaged."""
    signal_losses: int = 0
    fec_symbols: int = 0
    """Symbols that FEC corrected, rounded down to `FEC_SYMBOL_STEP` so that they cause few reports."""

    def since(self, earlier: "LinkCounts") -> "LinkCounts":
        """The rise of each count."""
        return LinkCounts(*(new - old for new, old in zip(self, earlier, strict=True)))


@dataclass(frozen=True, eq=False)
class GroupInfo:
    """A group as its members know it. Rank i is the xPU `members[i]`, which is on port `ports[i]`."""

    number: int
    space: int
    """Names this life of the group. It rises from group to group, and is never used again."""
    members: tuple[int, ...]
    ports: tuple[int, ...]
    slots: int
    """The slots on each member that the group's chunks are sized for."""
    elastic: bool
    """Whether the manager gives and takes its slots by need."""

    @cached_property
    def rank_of(self) -> dict[int, int]:
        """The rank of each member."""
        return {xpu: rank for rank, xpu in enumerate(self.members)}

    @cached_property
    def rank_on(self) -> dict[int, int]:
        """The rank on each port."""
        return {port: rank for rank, port in enumerate(self.ports)}

    def key(self, number: int) -> int:
        """A collective's transport key. It lives as long as the group, whose number hardware finds in it."""
        return self.space << KEY_BITS | (self.number << 32 | number % (1 << 32)) % (1 << KEY_BITS)


# From the manager


class StartLink(NamedTuple):
    """The plane's switch has been set up: start the link afresh, with these settings."""

    plane: int
    start: int
    """Counts the starts, so that the manager can tell the reports of an earlier one."""
    settings: Mapping[str, int]


class LinkGrades(NamedTuple):
    """The grade of every xPU's link to a plane."""

    plane: int
    grades: bytes


class CheckLink(NamedTuple):
    """Send frames to yourself over a link that is held down, and answer with `LinkChecked`."""

    plane: int


class Survey(NamedTuple):
    """Answer with a `Status`, which covers the group of this `space` if there is one."""

    ticket: int
    space: int | None = None


class Verdict(NamedTuple):
    """The answer to a question: why the work has failed, or None if it should go on waiting."""

    ticket: int
    cause: str | None


class Join(NamedTuple):
    """The xPU is a member of a new group. A `Bind` follows."""

    group: GroupInfo


class Quiesce(NamedTuple):
    """Fail these collectives, stop using the group's slots, and answer with `Lacking`."""

    space: int
    binding: int
    """Counts the group's bindings."""
    errors: Mapping[int, str]
    outage: bool
    """Whether a lost link is the reason."""


class Bind(NamedTuple):
    """The slots are bound afresh. Go on with the chunks that any member lacks (H2)."""

    space: int
    binding: int
    slots: Sequence[tuple[int, ...]]
    """By rank, and the same on every plane. All ranks have as many, which may be none."""
    epochs: Mapping[int, int]
    """For each plane that the group is to use."""
    generation: int
    lacking: Mapping[int, Sequence[int]]


class Leave(NamedTuple):
    """The group has been freed."""

    space: int


# To the manager


class LinkReport(NamedTuple):
    """Sent when a link's grade at the xPU's end has changed, or its errors have risen."""

    plane: int
    start: int
    grade: Grade
    counts: LinkCounts


class LinkChecked(NamedTuple):
    """How long the frames of a `CheckLink` took, or None if some never came back, and their errors."""

    plane: int
    cycles: int | None
    counts: LinkCounts


class GroupStatus(NamedTuple):
    """One member's view of its group."""

    calls: Mapping[int, Call]
    """The open collectives, by number."""
    called: int
    """The number of the next collective."""
    progressed: int
    """The cycle in which one of them last came nearer to its end."""
    missing: tuple[int, frozenset[int]]
    """The cycle of the latest MISSING report from a slot, and the ranks that it names."""
    undelivered: Mapping[int, str]
    """By collective, why the transport gave up a segment."""
    pauses: Mapping[int, int] = {}
    """For the latest collectives that found no other open, the cycles from the end of the one before."""


class Status(NamedTuple):
    """The answer to a `Survey`."""

    ticket: int
    progressed: int
    """The cycle in which new data, an acknowledgement or a result last arrived."""
    backlog: bool
    """Whether frames wait for one of the xPU's links."""
    group: GroupStatus | None


class PeerSilent(NamedTuple):
    """A question: work for `peer` has not moved for `silence` cycles. Has it failed?"""

    ticket: int
    peer: int
    silence: int


class GroupSilent(NamedTuple):
    """A question: no collective of the group has moved here for half its timeout."""

    ticket: int
    space: int


class SlotsSilent(NamedTuple):
    """Repeats have brought no reply from the slots, so they may have lost their binding."""

    space: int
    binding: int


class Mismatch(NamedTuple):
    """A slot has frozen, or a segment came from another call (H5)."""

    space: int
    binding: int
    collective: int


class GaveUp(NamedTuple):
    """The member has failed these collectives by itself, because the manager did not answer."""

    space: int
    errors: Mapping[int, str]


class Demand(NamedTuple):
    """From rank 0 of an elastic group: the slots that it has a use for on each member; 0 when idle."""

    space: int
    slots: int


class Lacking(NamedTuple):
    """The answer to a `Quiesce`: by collective, the chunks whose result or notice has not come."""

    space: int
    binding: int
    chunks: Mapping[int, frozenset[int]]


ToXpu = StartLink | LinkGrades | CheckLink | Survey | Verdict | Join | Quiesce | Bind | Leave
AboutGroup = GroupSilent | SlotsSilent | Mismatch | GaveUp | Demand | Lacking
ToManager = LinkReport | LinkChecked | Status | PeerSilent | AboutGroup

SURVEY_STEPS = 3
"""A `Survey` and its `Status`, with one message to spare."""
QUESTION_STEPS = SURVEY_STEPS + 3
"""A question, the survey that it causes and the `Verdict`, with one more to spare."""
