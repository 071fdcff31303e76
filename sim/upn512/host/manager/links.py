"""The manager's care of the links: it grades each, holds bad ones down, and tells the xPUs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ..interface.messages import (
    CheckLink,
    Grade,
    LinkChecked,
    LinkCounts,
    LinkGrades,
    LinkReport,
    StartLink,
)
from .dampening import Dampener
from .domain import Domain
from .plane import Plane
from .trunks import Trunks

_TOLERATED_TEST_ERRORS = 1


class Outage(NamedTuple):
    """Links of a plane that stopped being good together."""

    plane: int
    planned: bool
    noticed: int


@dataclass(eq=False)
class Link:
    """One xPU's link to one plane."""

    plane: Plane
    xpu: int
    port: int
    dampener: Dampener
    reported: Grade = Grade.DOWN
    """What its xPU last said."""
    counts: LinkCounts | None = None
    confirmed: bool = False
    """Whether the switch's end was ready when last read."""
    hold: Grade | None = None
    quiet_from: int = 0
    """A held link must not have flapped since this cycle."""
    up: bool = False
    changed: int = 0
    """When `up` last changed."""
    grade: Grade = field(default=Grade.DOWN)
    """What the xPUs were told."""


class Links:
    """A link is as good as its worse end. The xPU reports its own; the switch's is read only in doubt."""

    def __init__(self, domain: Domain, settings: Mapping[str, int], trunks: Trunks) -> None:
        self._domain = domain
        self._loop = domain.loop
        self.settings = settings
        self.trunks = trunks
        dampener = partial(Dampener, domain.timing, self.settings["replay_timer_max"])
        self.of_plane = [
            [Link(plane, xpu, port, dampener()) for xpu, port in enumerate(domain.topology.ports)]
            for plane in domain.planes
        ]
        self.grades = [bytes(domain.topology.xpus) for _ in domain.planes]
        """By plane and xPU, as the xPUs were told."""
        self.outages: list[Outage] = []
        self.on_change: list[Callable[[bool], object]] = []
        """Called after new grades have gone out, with whether some link got worse."""
        self._starts = [0 for _ in domain.planes]
        self._doubtful: dict[Link, None] = {}
        domain.on_lost.append(lambda _: self._loop.call_last(self.publish))
        trunks.on_change.append(self._routes_changed)

    @property
    def all_up(self) -> bool:
        """Whether both ends of every link are ready, and none is held down."""
        links = (link for links in self.of_plane for link in links)
        return self.trunks.all_up and all(self._grade(link) is Grade.GOOD for link in links)

    def of_xpu(self, xpu: int) -> list[Link]:
        """An xPU's link to each plane."""
        return [links[xpu] for links in self.of_plane]

    def start(self, plane: Plane) -> None:
        """The switch has been set up: have the xPUs start their ends."""
        self._starts[plane.number] += 1
        for link in self.of_plane[plane.number]:
            link.reported, link.counts, link.confirmed = Grade.DOWN, None, False
        message = StartLink(plane.number, self._starts[plane.number], self.settings)
        self._domain.send(self._domain.xpus, message)

    def take_report(self, xpu: int, report: LinkReport) -> None:
        """Take an xPU's word on its end."""
        if report.start != self._starts[report.plane]:
            return
        link = self.of_plane[report.plane][xpu]
        rise = report.counts.since(link.counts or report.counts)
        fell = link.reported is Grade.GOOD and report.grade is not Grade.GOOD
        link.counts = report.counts
        if report.grade is not link.reported:
            link.reported = report.grade
            link.confirmed &= report.grade is not Grade.DOWN
            self._doubtful[link] = None
            self._loop.call_last(self.look)
        if link.plane.working and link.port not in link.plane.out_of_service:
            self._dampen(link, rise, fell=fell)

    def take_flush(self, plane: Plane, ports: Iterable[int]) -> None:
        """The switch's ends of these links have flushed."""
        xpu_on = self._domain.topology.xpu_on
        for link in (self.of_plane[plane.number][xpu_on[port]] for port in ports if port in xpu_on):
            link.confirmed = False
            self._doubtful[link] = None
        self.look()

    def set_service(self, plane: Plane, xpu: int, *, in_service: bool) -> None:
        """Take a link out of service, or put it back."""
        link = self.of_plane[plane.number][xpu]
        if in_service:
            plane.out_of_service.discard(link.port)
            self._doubtful[link] = None
        else:
            plane.out_of_service.add(link.port)
            link.confirmed = False
            self.publish(planned=True)
        self._enable(link, on=in_service)

    def look(self) -> None:
        """Read the switch's end of each link that its xPU reports ready, and publish what has changed."""
        if self._doubtful:
            self._domain.each_plane(self._confirm)
            self.publish()

    def publish(self, *, planned: bool = False) -> None:
        """Tell all xPUs of the grades that have changed."""
        domain, worse, changed = self._domain, False, False
        for plane, links in enumerate(self.of_plane):
            fallen = [link for link in links if self._regrade(link)]
            if (grades := bytes(link.grade for link in links)) != self.grades[plane]:
                self.grades[plane], changed = grades, True
                domain.send(domain.xpus, LinkGrades(plane, grades))
            if fallen:
                self.outages.append(Outage(plane, planned, self._loop.now))
                worse = True
        for listener in list(self.on_change) if changed else ():
            listener(worse)

    def _routes_changed(self, plane: Plane, worse: bool) -> None:
        if worse:
            self.outages.append(Outage(plane.number, False, self._loop.now))
        self._loop.call_last(self.publish)

    def _confirm(self, plane: Plane) -> None:
        confirmed = []
        for link in [link for link in self._doubtful if link.plane is plane]:
            if link.confirmed or link.reported is not Grade.GOOD or link.port in plane.out_of_service:
                del self._doubtful[link]
            elif plane.read("ready", link.port):
                confirmed.append(link)
        # A switch that was reset is ready as a plain Ethernet switch.
        if confirmed and plane.was_reset():
            self._domain.lose(plane)
            return
        for link in confirmed:
            link.confirmed = True
            del self._doubtful[link]

    def _grade(self, link: Link) -> Grade:
        if not link.plane.working or not link.confirmed:
            return Grade.DOWN
        if self.trunks.is_split(link.plane.number):
            # Traffic moves to a whole plane. If there is none, this one still serves what it can.
            return min(link.reported, Grade.NOISY)
        return link.reported if link.hold is None else min(link.reported, link.hold)

    def _regrade(self, link: Link) -> bool:
        """Returns whether the link has just stopped being good."""
        was_good, link.grade = link.grade is Grade.GOOD, self._grade(link)
        if link.up != (link.grade is not Grade.DOWN and link.reported is Grade.GOOD):
            link.up, link.changed = not link.up, self._loop.now
        return was_good and link.grade is not Grade.GOOD

    # Holding a bad link down

    def _dampen(self, link: Link, rise: LinkCounts, *, fell: bool) -> None:
        tripped = link.dampener.note(self._loop.now, rise, fell=fell)
        if tripped is None or link.hold is not None:
            return
        if any(self._grade(other) is Grade.GOOD for other in self.of_xpu(link.xpu) if other is not link):
            link.hold = tripped
            self._loop.call_last(self.publish)
            # Frames that are stuck behind the link would keep their senders' buffers full.
            self._enable(link, on=False)
            self._loop.call_later(self._domain.timing.round_trip, partial(self._enable, link, on=True))
            self._test_later(link, again=False)

    def _enable(self, link: Link, *, on: bool) -> None:
        value = int(on and link.port not in link.plane.out_of_service)
        self._domain.each_plane(
            lambda plane: plane.set_ports([link.port], {"port_enable": value}), [link.plane]
        )

    def _test_later(self, link: Link, *, again: bool) -> None:
        pause = link.dampener.next_pause(self._loop.now, again=again)
        link.quiet_from = self._loop.now + pause // 2
        self._loop.call_later(pause, lambda: self._domain.send([link.xpu], CheckLink(link.plane.number)))

    def take_test(self, xpu: int, test: LinkChecked) -> None:
        """Bring a held link back if its test went well, or else hold it for longer."""
        link = self.of_plane[test.plane][xpu]
        errors = test.counts.replays + test.counts.damaged
        if (
            test.cycles is None
            or errors > _TOLERATED_TEST_ERRORS
            or link.dampener.last_flap >= link.quiet_from
        ):
            self._test_later(link, again=True)
        else:
            link.hold = None
            link.dampener.release(self._loop.now)
            self._loop.call_last(self.publish)
