"""What the parts of one xPU share: its number, its clock, its counters and its line to the manager."""

from collections.abc import Callable
from functools import partial
from itertools import count

from upn512.protocol.routes import Route
from upn512.protocol.transport import Segment

from ..interface.endpoint import Counters
from ..interface.hardware import LinkControl
from ..interface.messages import QUESTION_STEPS, ToManager, Verdict
from ..interface.setup import Setup
from ..runtime.loop import Loop

STOPPED = "has stopped, or cannot reach the manager"


class Node:
    """`tell` sends a message to the manager."""

    def __init__(
        self, number: int, setup: Setup, loop: Loop, links: LinkControl, tell: Callable[[ToManager], object]
    ) -> None:
        self.number = number
        self.port = setup.topology.ports[number]
        self.setup = setup
        self.config = setup.config
        self.timing = setup.timing
        self.planes = range(setup.topology.planes)
        self.loop = loop
        self.links = links
        self.tell = tell
        self.counters = Counters()
        self.progressed = 0
        """The cycle in which new data, an acknowledgement or a result last arrived."""
        self.running = 0
        """The open work that moves data, as opposed to waiting for some."""
        self._tickets = count()
        self._questions: dict[int, Callable[[str | None], object]] = {}

    @property
    def shared(self) -> bool:
        """Whether several pieces of work compete for this xPU's links."""
        return self.running > 1

    def frame(self, route: Route, priority: int, segment: Segment) -> bytes:
        """The frame that takes a segment from this xPU along a route."""
        return route.frame(self.config, self.setup.topology, self.number, priority, segment)

    def progress(self) -> None:
        """Note that some work came nearer to its end."""
        self.progressed = self.loop.now
        self.loop.progress()

    def recovered(self) -> None:
        """Note that work which an outage had caught has got through."""
        if self.counters.recoveries[-1:] != [self.loop.now]:
            self.counters.recoveries.append(self.loop.now)

    def ask(
        self, question: Callable[[int], ToManager], then: Callable[[str | None], object], timeout: int
    ) -> None:
        """Ask the manager, given a ticket, about work that has been silent for half of `timeout` or more.

        `then` gets the cause of a failure, or None to go on waiting.
        """
        ticket = next(self._tickets)
        self._questions[ticket] = then
        self.tell(question(ticket))
        unanswered = Verdict(ticket, f"xPU {self.number} {STOPPED}")
        deadline = self.timing.deadline(timeout, QUESTION_STEPS)
        self.loop.call_in_steps(deadline, partial(self.answer, unanswered))

    def answer(self, verdict: Verdict) -> None:
        """Take the first verdict on a question."""
        if verdict.ticket in self._questions:
            self._questions.pop(verdict.ticket)(verdict.cause)
