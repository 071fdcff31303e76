"""Asking some xPUs how they are, and noting who does not answer."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from ..interface.messages import SURVEY_STEPS, Status, Survey
from .domain import Domain


class Answers(NamedTuple):
    """The outcome of a survey."""

    statuses: Mapping[int, Status]
    """By xPU. One that is absent has said nothing for half a timeout."""
    taken: int
    """The cycle up to which the answers hold."""


class _Open(NamedTuple):
    xpus: int
    statuses: dict[int, Status]
    began: int
    then: Callable[[Answers], object]


class Surveys:
    """A survey ends when all have answered, or when the rest are overdue."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._tickets = count()
        self._open: dict[int, _Open] = {}

    def start(
        self, xpus: Sequence[int], space: int | None, timeout: int, then: Callable[[Answers], object]
    ) -> None:
        """Survey different xPUs, about the group of `space` if there is one, for work with this `timeout`."""
        domain, ticket = self._domain, next(self._tickets)
        self._open[ticket] = _Open(len(xpus), {}, domain.loop.now, then)
        domain.send(xpus, Survey(ticket, space))
        domain.loop.call_in_steps(domain.timing.deadline(timeout, SURVEY_STEPS), partial(self._end, ticket))

    def take(self, xpu: int, status: Status) -> None:
        """Take one answer."""
        if (survey := self._open.get(status.ticket)) is not None:
            survey.statuses[xpu] = status
            if len(survey.statuses) == survey.xpus:
                self._end(status.ticket)

    def _end(self, ticket: int) -> None:
        if (survey := self._open.pop(ticket, None)) is not None:
            domain = self._domain
            # While one xPU says nothing, the silence counts as going on.
            whole = len(survey.statuses) == survey.xpus
            taken = survey.began + domain.timing.management if whole else domain.loop.now
            survey.then(Answers(survey.statuses, taken))
