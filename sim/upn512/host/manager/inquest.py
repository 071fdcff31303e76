"""Reads a survey of a group: which of its collectives have failed, and why."""

from collections import Counter
from collections.abc import Iterable
from itertools import product

from ..collectives.call import Call, name_ranks
from ..interface.messages import GroupInfo, GroupStatus
from .diagnosis import Diagnosis
from .survey import Answers


class Inquest:
    """`failed` are the collectives that the ranks have been told to give up."""

    def __init__(self, group: GroupInfo, answers: Answers, failed: set[int]) -> None:
        self._group = group
        self._answers = answers
        self._views: dict[int, GroupStatus] = {
            group.rank_of[xpu]: status.group for xpu, status in answers.statuses.items() if status.group
        }
        self.calls: dict[int, Call] = {
            number: call
            for view in self._views.values()
            for number, call in view.calls.items()
            if number not in failed
        }
        """The open collectives."""
        self.progressed = max((view.progressed for view in self._views.values()), default=0)

    def disagreements(self) -> dict[int, str]:
        """An error for each collective that the ranks have called differently."""
        errors = {}
        for number in self.calls:
            calls = {
                rank: view.calls[number] for rank, view in sorted(self._views.items()) if number in view.calls
            }
            if difference := self._odd_call(calls) or self._odd_count(calls):
                errors[number] = f"the ranks disagree: {difference}"
        return errors

    def _odd_call(self, calls: dict[int, Call]) -> str | None:
        usual = Counter(call.shared for call in calls.values()).most_common(1)[0][0]
        others = [rank for rank, call in calls.items() if call.shared == usual]
        if len(others) == len(calls):
            return None
        odd = min(calls.keys() - others)
        return f"{self._name([odd])} called {calls[odd]}, but {self._name(others)} called {calls[others[0]]}"

    def _odd_count(self, calls: dict[int, Call]) -> str | None:
        """In an uneven all-to-all, a block whose receiver expects another length."""
        sent = {rank: call.counts for rank, call in calls.items() if call.counts and call.out_counts}
        expected = {rank: call.out_counts for rank, call in calls.items() if call.out_counts}
        return next(
            (
                f"in an all-to-all {self._name([sender])} sends {sent[sender][receiver]} elements "
                f"to {self._name([receiver])}, which expects {expected[receiver][sender]}"
                for sender, receiver in product(sent, expected)
                if sent[sender][receiver] != expected[receiver][sender]
            ),
            None,
        )

    def silences(self, diagnosis: Diagnosis, timeout: int, *, starved: bool) -> dict[int, str]:
        """An error for every open collective, unless the oldest may yet move. It is `starved` of slots."""
        silence = self._answers.taken - self.progressed
        if not self.calls or silence < timeout:
            return {}
        oldest = min(self.calls)
        first = self._cause(oldest, diagnosis, silence, timeout)
        if first is None:
            members = self._group.members
            if (starved and self.calls[oldest].uses_slots) or diagnosis.may_yet_move(
                members, self._answers, timeout
            ):
                return {}
            outage = diagnosis.last_outage(members, silence)
            first = f"frames between {self._name(self._views)} were lost{f': {outage}' if outage else ''}"
        return {
            number: f"{call} made no progress for {silence} cycles: {first}"
            for number, call in self.calls.items()
        }

    def _cause(self, number: int, diagnosis: Diagnosis, silence: int, timeout: int) -> str | None:
        members, views = self._group.members, self._views
        silent = set(range(len(members))) - set(views)
        absent = {rank for rank, view in views.items() if view.called <= number}
        if diagnosis.at_work([members[rank] for rank in absent], self._answers, timeout):
            absent = set()
        cuts = {rank: cut for rank, xpu in enumerate(members) if (cut := diagnosis.cut([xpu], timeout))}
        link = next(iter(cuts.values()), None) or diagnosis.trouble(members, self._answers, silence, timeout)
        reported, missing = max((view.missing for view in views.values()), key=lambda report: report[0])
        if reported >= self.progressed and (named := missing & {*silent, *absent, *cuts}):
            cause = f"the switch reports {self._name(named)} missing"
        elif absent:
            cause = f"{self._name(absent)} never called it"
        elif silent:
            cause = f"no rank hears from {self._name(silent)}"
        elif cuts and len(cuts) < len(members):
            cause = f"no rank can reach {self._name(cuts)}"
        elif link:
            return link
        elif self.calls[number].uses_slots and (cut := diagnosis.cut(members, timeout)):
            return f"no plane joins all the ranks: {cut}"
        else:
            lost = (view.undelivered[number] for view in views.values() if number in view.undelivered)
            return next(
                (f"frames were lost for longer than the transport retries: {why}" for why in lost), None
            )
        return f"{cause}; {link}" if link else cause

    def _name(self, ranks: Iterable[int]) -> str:
        return name_ranks(ranks, self._group.members)
