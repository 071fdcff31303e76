"""The manager's care of one group: new bindings, and verdicts on collectives that have stopped."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from upn512.protocol.shim import SHIM_FIELDS

from ..interface import messages
from ..interface.messages import best_planes
from .diagnosis import Diagnosis
from .domain import Domain
from .inquest import Inquest
from .ledger import Binding
from .links import Links
from .plane import Plane
from .survey import Answers, Surveys

_EPOCHS = 1 << SHIM_FIELDS["epoch"].bits
_EPOCH_STRIDE = 257
"""Between the first epochs of two groups, so that one that takes over a number also differs in epoch."""


class Supervisor:
    """A new binding takes three messages: `Quiesce`, each member's `Lacking`, and `Bind` (H2)."""

    def __init__(self, domain: Domain, links: Links, surveys: Surveys, binding: Binding) -> None:
        self.binding = binding
        self._domain = domain
        self._links = links
        self._surveys = surveys
        self._diagnosis = Diagnosis(domain, links)
        self._group = binding.info
        self._timeout = domain.setup.group_timeout(binding.info)
        self._planes = [0]
        self._cut_off: set[int] = set()
        """The planes in which no spine joins the group's leaves."""
        self._bindings = 0
        self._lacking: dict[int, Mapping[int, frozenset[int]]] | None = None
        """By xPU, while a binding waits for the members' answers."""
        self._bound = 0
        """When the members were last told to go on."""
        self._failed: set[int] = set()
        self._progressed = 0
        self._questions: list[tuple[int, int]] = []
        """The xPUs and tickets that the running survey will answer."""
        self._mismatches: list[messages.Mismatch] = []
        self._surveying_mismatches = False

    def start(self) -> None:
        """Bind the group for the first time."""
        self.binding.epoch = self._group.space * _EPOCH_STRIDE % _EPOCHS
        self._domain.each_plane(partial(Plane.bind, group=self.binding))
        self._domain.send(self._group.members, messages.Join(self._group))
        self._bind({})

    # New bindings

    def rebind(self, errors: Mapping[int, str] | None = None, *, outage: bool = False) -> None:
        """Fail the collectives in `errors`, and let the others go on under a new epoch."""
        self._bindings += 1
        self._lacking = {}
        self._failed.update(errors or ())
        quiesce = messages.Quiesce(self._group.space, self._bindings, errors or {}, outage)
        self._domain.send(self._group.members, quiesce)
        self.binding.epoch = (self.binding.epoch + 1) % _EPOCHS
        self._domain.each_plane(partial(Plane.bind, group=self.binding))

    def links_changed(self, worse: bool) -> None:
        """Move to the best planes that join all members. With none, wait where the group is."""
        if self._lacking is None and self._best_planes() != self._planes:
            self.rebind(outage=worse)

    def routes_changed(self, plane: Plane, worse: bool) -> None:
        """A new binding has the ranks send at once what a trunk has lost, or what no trunk could take."""
        cut_off, trunks = plane.number in self._cut_off, self._links.trunks
        joined = bool(trunks.spines_between(plane.number, self.binding.leaves))
        (self._cut_off.discard if joined else self._cut_off.add)(plane.number)
        if self.binding.leaves and plane.number in self._planes and (worse or cut_off):
            self.rebind(outage=True)

    def restore(self, plane: Plane) -> None:
        """Enter the group in a switch that was reset."""
        if plane.number in self._planes:
            self.rebind(outage=True)
        else:
            plane.bind(self.binding)

    def _best_planes(self) -> list[int]:
        return best_planes(self._links.grades, self._group.members) or self._planes

    def _take_lacking(self, xpu: int, message: messages.Lacking) -> None:
        if self._lacking is not None and message.binding == self._bindings:
            self._lacking[xpu] = message.chunks
            if len(self._lacking) == len(self._group.members):
                union: defaultdict[int, set[int]] = defaultdict(set)
                for chunks in self._lacking.values():
                    for number in chunks:
                        union[number] |= chunks[number]
                self._bind({number: sorted(chunks) for number, chunks in union.items()})

    def _bind(self, lacking: Mapping[int, list[int]]) -> None:
        binding = self.binding
        self._lacking, self._planes, self._bound = None, self._best_planes(), self._domain.loop.now
        slots = [binding.slots[port] for port in binding.ports]
        epochs = dict.fromkeys(self._planes, binding.epoch)
        message = messages.Bind(self._group.space, self._bindings, slots, epochs, binding.generation, lacking)
        self._domain.send(self._group.members, message)

    # The members' word

    def take(self, xpu: int, message: messages.AboutGroup, check_switches: Callable[[], object]) -> None:
        """Take a member's message."""
        match message:
            case messages.Lacking():
                self._take_lacking(xpu, message)
            case messages.GaveUp():
                self.rebind(message.errors)
            case messages.SlotsSilent() if message.binding == self._bindings:
                check_switches()
                if message.binding == self._bindings:
                    self.rebind()
            case messages.Mismatch():
                self._mismatches.append(message)
                self._survey_mismatches()
            case messages.GroupSilent(ticket):
                self._ask(xpu, ticket)

    def _survey(self, then: Callable[[Inquest], None]) -> None:
        def read(answers: Answers) -> None:
            if not self.binding.freed:
                then(Inquest(self._group, answers, self._failed))

        self._surveys.start(self._group.members, self._group.space, self._timeout, read)

    def _ask(self, xpu: int, ticket: int) -> None:
        if 2 * (self._domain.loop.now - self._progressed) < self._timeout:
            self._domain.send([xpu], messages.Verdict(ticket, None))
            return
        self._questions.append((xpu, ticket))
        if len(self._questions) == 1:
            self._survey(self._judge)

    def _judge(self, inquest: Inquest) -> None:
        self._progressed = inquest.progressed
        starved = not self.binding.held or 2 * (self._domain.loop.now - self._bound) < self._timeout // 2
        errors = inquest.silences(self._diagnosis, self._timeout, starved=starved and self._group.elastic)
        if errors := errors | inquest.disagreements():
            self.rebind(errors)
        questions, self._questions = self._questions, []
        for xpu, ticket in questions:
            self._domain.send([xpu], messages.Verdict(ticket, None))

    def _survey_mismatches(self) -> None:
        """A survey that is under way may have missed the odd call, so later reports wait for the next."""
        if not self._surveying_mismatches:
            reports = [each for each in self._mismatches if each.collective not in self._failed]
            self._mismatches = []
            if reports:
                self._surveying_mismatches = True
                self._survey(partial(self._judge_mismatches, reports))

    def _judge_mismatches(self, reports: list[messages.Mismatch], inquest: Inquest) -> None:
        # With several collectives in flight, the slot that froze may speak of a later one.
        frozen = {report.collective for report in reports if report.binding == self._bindings}
        if errors := inquest.disagreements():
            self.rebind(errors)
        elif frozen:
            cause = f"a slot of group {self._group.number} froze on a frame that no rank sent"
            self.rebind(dict.fromkeys(frozen & inquest.calls.keys(), cause))
        self._surveying_mismatches = False
        self._survey_mismatches()
