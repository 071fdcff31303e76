"""Tells work that has failed from work that waits its turn, and names the link or xPU at fault."""

from collections.abc import Sequence

from ..interface.messages import Grade, best_planes
from .domain import Domain
from .links import Link, Links
from .plane import Plane
from .survey import Answers

TROUBLE = {Grade.NOISY: "damages too many frames", Grade.FLAPPING: "keeps losing its signal"}
_PATIENT_TIMEOUTS = 4
"""How long work may wait at a troubled link while other work gets through it."""


class Diagnosis:
    """Each question is about work that needs all of `xpus`, and has not moved for `timeout` or longer."""

    def __init__(self, domain: Domain, links: Links) -> None:
        self._domain = domain
        self._links = links

    def between(self, asker: int, peer: int, answers: Answers, silence: int) -> str | None:
        """Why a transfer has failed, or None if it should go on waiting."""
        tenant_of, timeout, ends = self._domain.ledger.tenant_of, self._domain.timing.timeout, (peer, asker)
        if silence < timeout:
            return None
        if tenant_of[peer] is not tenant_of[asker]:
            return f"xPU {peer} belongs to another tenant"
        unanswered = f"xPU {peer} has not answered for {timeout} cycles"
        if cause := self.cut(ends, timeout):
            return cause
        if peer not in answers.statuses:
            return unanswered
        if cause := self.trouble(ends, answers, silence, timeout):
            return cause
        return (
            None
            if self.may_yet_move(ends, answers, timeout)
            else self.last_outage(ends, silence) or unanswered
        )

    def cut(self, xpus: Sequence[int], timeout: int) -> str | None:
        """What is down, if no plane has joined the xPUs for half of `timeout`."""
        since, causes = self._domain.loop.now - timeout // 2, []
        for links in self._links.of_plane:
            down = next(
                (links[xpu] for xpu in xpus if not links[xpu].up and links[xpu].changed <= since), None
            )
            cause = self._split(links[0].plane, xpus, since) if down is None else self._down(down)
            if cause is None:
                return None
            causes.append(cause)
        return " and ".join(causes)

    def trouble(self, xpus: Sequence[int], answers: Answers, silence: int, timeout: int) -> str | None:
        """A link that is up but gets nothing through: noisy, flapping, or stalled by its xPU."""
        # The plane of an xPU's best link is of no use if another xPU's link to it is worse.
        shared = best_planes(self._links.grades, xpus)
        for xpu in xpus:
            if silence >= _PATIENT_TIMEOUTS * timeout or not self._moved(xpu, answers, timeout):
                links = self._links.of_xpu(xpu)
                causes = [
                    self._trouble(link, timeout) if link.up else self._unsteady(link, timeout)
                    for link in links
                ]
                in_use = {*shared, *best_planes(self._links.grades, [xpu])} or range(len(links))
                if any(causes[plane] for plane in in_use):
                    return " and ".join(
                        cause or self._down(link)
                        for link, cause in zip(links, causes, strict=True)
                        if cause or not link.up
                    )
        return None

    def may_yet_move(self, xpus: Sequence[int], answers: Answers, timeout: int) -> bool:
        """Whether the xPUs are busy with other work, or one of their links has only just come or gone."""
        since = self._domain.loop.now - timeout // 2
        return any(lost > since for each in self._links.trunks.blocked for lost in each.values()) or any(
            self._moved(xpu, answers, timeout)
            or (xpu in answers.statuses and answers.statuses[xpu].backlog)
            or any(link.changed > since for link in self._links.of_xpu(xpu))
            for xpu in xpus
        )

    def at_work(self, xpus: Sequence[int], answers: Answers, timeout: int) -> bool:
        """Whether all the xPUs have moved other work within `timeout`."""
        return all(self._moved(xpu, answers, timeout) for xpu in xpus)

    def last_outage(self, xpus: Sequence[int], silence: int) -> str | None:
        """The link that last came back during the silence, if one did."""
        link = max((link for xpu in xpus for link in self._links.of_xpu(xpu)), key=lambda each: each.changed)
        recent = link.changed and self._domain.loop.now - link.changed <= silence
        return f"{_name(link)} was down" if recent else None

    def _split(self, plane: Plane, xpus: Sequence[int], since: int) -> str | None:
        """The lost trunks and spines, if they have left the xPUs' leaves no spine in common since then."""
        topology, trunks = self._domain.topology, self._links.trunks
        leaves = set(map(topology.leaf_of, xpus))
        if len(leaves) < 2 or trunks.spines_between(plane.number, leaves):
            return None
        lost = {t: at for t, at in trunks.blocked[plane.number].items() if topology.joined_by(t)[0] in leaves}
        if max(lost.values()) > since:
            return None
        names = dict.fromkeys(
            topology.link_name(trunk) if spine in plane.working_spines else f"spine {spine}"
            for trunk in sorted(lost)
            for _, spine in [topology.joined_by(trunk)]
        )
        return f"plane {plane.number} has no spine that joins their leaves (down: {', '.join(names)})"

    @staticmethod
    def _moved(xpu: int, answers: Answers, timeout: int) -> bool:
        return xpu in answers.statuses and answers.taken - answers.statuses[xpu].progressed < timeout

    @staticmethod
    def _down(link: Link) -> str:
        if not link.plane.working:
            return f"plane {link.plane.number} is down"
        return f"{_name(link)} is {'out of service' if link.port in link.plane.out_of_service else 'down'}"

    def _unsteady(self, link: Link, timeout: int) -> str | None:
        tripped = link.dampener.trouble
        if link.hold is not None:
            return f"{_name(link)} {TROUBLE[link.hold]}"
        if tripped is not None and self._domain.loop.now - tripped[0] < timeout:
            return f"{_name(link)} {TROUBLE[tripped[1]]}"
        return None

    def _trouble(self, link: Link, timeout: int) -> str | None:
        found = [self._unsteady(link, timeout)]

        def look_for_a_stall(plane: Plane) -> None:
            if plane.read("tx_stall_timeout", link.port):
                credits = min(plane.read(f"tx_credits_vc{vc}", link.port) for vc in (0, 1))
                if credits < self._domain.config.reserve_cells:
                    found.append(f"xPU {link.xpu} takes no frames from plane {plane.number}")

        if found[0] is None:
            self._domain.each_plane(look_for_a_stall, [link.plane])
        return found[-1]


def _name(link: Link) -> str:
    return f"the link of xPU {link.xpu} to plane {link.plane.number}"
