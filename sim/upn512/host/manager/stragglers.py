"""Names the ranks that are slow at computing, from the pauses that they take between collectives."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from statistics import median

from ..collectives.call import name_ranks
from ..interface.messages import GroupInfo
from .domain import Domain
from .health import Finding
from .survey import Answers, Surveys

_LEAST_COLLECTIVES = 4
_LATE_SHARE = 0.75
_MARGIN = 0.2
"""A pause is long if it passes the other ranks' median by this share, and by a largest frame's time."""


class Stragglers:
    """A slow link makes a rank end late, and so call late. The pause between the two is the rank's own."""

    def __init__(self, domain: Domain, surveys: Surveys) -> None:
        self._domain = domain
        self._surveys = surveys
        self._judged: dict[int, int] = {}
        """By the space of each group, the last collective that a report has covered."""

    def examine(self) -> list[Finding]:
        """Ask every group. One whose ranks do not all answer at once is left for the next report."""
        domain, answered = self._domain, dict[GroupInfo, Answers]()
        groups = [group.info for group in domain.ledger.groups if len(group.ports) > 1]
        self._judged = {group.space: self._judged.get(group.space, -1) for group in groups}
        for group in groups:
            self._surveys.start(
                group.members, group.space, domain.timing.timeout, partial(answered.__setitem__, group)
            )
        # One message to spare each way, since a register access holds them up.
        for _ in range(4):
            if len(answered) < len(groups):
                domain.loop.pass_time(domain.timing.management)
        findings = {each.port: each for group in answered for each in self._judge(group, answered[group])}
        return list(findings.values())

    def _judge(self, group: GroupInfo, answers: Answers) -> Iterator[Finding]:
        views = [answers.statuses[xpu].group if xpu in answers.statuses else None for xpu in group.members]
        pauses = [view.pauses if view else {} for view in views]
        numbers = [n for n in set(pauses[0]).intersection(*pauses) if n > self._judged[group.space]]
        if len(numbers) < _LEAST_COLLECTIVES:
            return
        self._judged[group.space] = max(numbers)
        late: Counter[int] = Counter()
        excess: Counter[int] = Counter()
        for number in numbers:
            own = [each[number] for each in pauses]
            # For a rank above it, the median without the longest pause is that of the others.
            usual = median(sorted(own)[:-1])
            for rank, pause in enumerate(own):
                if pause - usual > max(_MARGIN * usual, self._domain.timing.frame):
                    late[rank] += 1
                    excess[rank] += round(pause - usual)
        for rank, count in sorted(late.items()):
            if count >= _LATE_SHARE * len(numbers):
                text = (
                    f"{name_ranks([rank], group.members)} of group {group.number} is slow: before {count} of "
                    f"{len(numbers)} collectives it paused about {excess[rank] // count} cycles "
                    "longer than the others"
                )
                yield Finding("slow_rank", 0, group.ports[rank], text)
